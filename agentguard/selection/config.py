"""The settings for drawing samples and choosing among them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import Field, InstanceOf

from agentguard._internal.settings import Count, Number, SettingsGroup, Share
from agentguard.messages.extractors import Span
from agentguard.models import Budget
from agentguard.selection.policy import Policy, Score

MAX_K = 1000

Extract = str | InstanceOf[re.Pattern[str]] | Callable[[str], Span | None]


class SamplingConfig(SettingsGroup):
    """How a step draws its samples and picks one. docs/guard.md describes each setting."""

    policy: str | InstanceOf[Policy] | Score = Field(
        default="auto", description="a name or a function"
    )
    k: Count = Field(default=10, le=MAX_K, description=f"a whole number from 1 to {MAX_K}")
    """The most samples in a step."""
    min_votes: Count = Field(default=3, ge=2, description="a whole number of at least 2")
    """On a hosted model, `auto` stops once this many samples agree and none disagrees."""
    alpha: Annotated[Share, Field(gt=0)] | None = Field(
        default=0.01, description="a probability above 0 and at most 1, or None for no tree"
    )
    """The least probability of a branch of the response tree."""
    max_nodes: Count = Field(default=2000, le=10**6, description="1 to 1,000,000")
    """The most tokens in the response tree."""
    extract: Extract | None = Field(
        default=None, description="a name, a compiled pattern or a function"
    )
    """Picks the action out of a longer text."""
    prose: dict[str, frozenset[str]] = Field(
        default={}, description='each tool\'s prose arguments, such as {"send_email": ["body"]}'
    )
    """For each tool, the arguments whose wording does not matter."""
    temperature: Annotated[Number, Field(ge=0, le=100)] | None = Field(
        default=None, description="a number from 0 to 100"
    )
    max_tokens: Count | None = Field(default=None, description="a whole number of at least 1")
    seed: int | None = Field(default=None, description="a whole number")
    budget: Budget | None = Field(default=None, description="Budget(tokens=...)")
    """Limits on what one step may spend."""
