"""The settings for drawing samples and choosing among them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field, InstanceOf

from agentguard._internal.settings import Count, Number, SettingsGroup, Share
from agentguard.messages.extractors import Span
from agentguard.models import Budget
from agentguard.selection.policy import Policy, Score

MAX_K = 1000

Extract = str | InstanceOf[re.Pattern[str]] | Callable[[str], Span | None]


class SamplingConfig(SettingsGroup):
    """How a step draws its samples and picks one."""

    policy: str | InstanceOf[Policy] | Score = Field(
        default="auto", description="a name or a function"
    )
    """How the guard picks one action among its samples: `"auto"`, `"greedy"`, `"sc"`,
    `"adaptive-sc"`, `"soft-sc"`, `"adaptive-soft-sc"` or a function of your own.
    """
    k: Count = Field(default=10, le=MAX_K, description=f"a whole number from 1 to {MAX_K}")
    """The most samples that the guard draws in one step."""
    min_votes: Count = Field(default=3, ge=2, description="a whole number of at least 2")
    """On a hosted model, `auto` stops sampling once this many samples agree and none disagrees."""
    early_votes: Literal["predicted", "seen", "never"] = Field(
        default="predicted", description='"predicted", "seen" or "never"'
    )
    """When a hosted model's votes on a write may start before the first sample has ended.

    With "seen" they start when the name of a write tool appears in that sample. With "predicted"
    they also start together with that sample when the guard expects a write, which is faster and
    costs a little more. A guard with a judge predicts nothing, since its writes wait for the judge
    anyway. The setting changes time and cost, but never a decision.
    """
    alpha: Annotated[Share, Field(gt=0)] | None = Field(
        default=0.01, description="a probability above 0 and at most 1, or None for no tree"
    )
    """The lowest probability that a branch of the response tree may have. None builds no tree."""
    max_nodes: Count = Field(default=2000, le=10**6, description="1 to 1,000,000")
    """The most tokens in the response tree."""
    extract: Extract | None = Field(
        default=None, description="a name, a compiled pattern or a function"
    )
    """Picks the action out of a longer text: `"code"` for the first code fence, `"action"` for a
    line that starts with `Action:`, a compiled regular expression, or a function from the text to
    `(start, end)`. In an expression, the action is the group named `action`, or else the first
    group. If a group named `end` matches, the reply is cut there.
    """
    prose: dict[str, frozenset[str]] = Field(
        default={}, description='each tool\'s prose arguments, such as {"send_email": ["body"]}'
    )
    """For each tool, the arguments whose wording does not matter, such as `{"send_email":
    ["body"]}`. Calls that differ only in these arguments count as the same action.
    """
    temperature: Annotated[Number, Field(ge=0, le=100)] | None = Field(
        default=None, description="a number from 0 to 100"
    )
    """The temperature of the samples. It overrides a client's own. If neither is set, it is 0.7."""
    max_tokens: Count | None = Field(default=None, description="a whole number of at least 1")
    """The most tokens in one sample. On `hf:` and `vllm:` models the default is 512, or 8,192 if
    the model may think. Other models keep their provider's limit.
    """
    seed: int | None = Field(default=None, description="a whole number")
    """Makes a run repeat, as far as the model's server allows."""
    budget: Budget | None = Field(default=None, description="Budget(tokens=...)")
    """Limits what one step may spend, as `Budget(tokens=, requests=, seconds=)`. When the budget is
    spent, the guard decides on the samples that it has. It always asks for the first sample, and
    raises `BudgetError` if the time runs out before that sample arrives.
    """
