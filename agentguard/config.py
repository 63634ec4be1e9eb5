"""Every setting of a guard, with its default and its check."""

from __future__ import annotations

import inspect
import math
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from agentguard.errors import InputError
from agentguard.messages.extractors import Span
from agentguard.models import Budget
from agentguard.risk import Decision, Override
from agentguard.selection.meaning import SameMeaning
from agentguard.selection.policies import Policy, Score
from agentguard.uncertainty import ResponseTree

MAX_K = 1000
_A_YEAR = 365 * 86_400


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)
    secret: str | None = field(default=None, repr=False)
    """AGENTGUARD_WEBHOOK_SECRET by default. Slack's addresses are their own secret."""
    slack: bool = False

    def __post_init__(self) -> None:
        if not re.match(r"https?://[^\s/]+\S*$", self.url):
            raise InputError("The webhook is not an address: give one that begins with https://.")
        secret = self.secret or os.environ.get("AGENTGUARD_WEBHOOK_SECRET")
        slack = self.slack or self.url.startswith("https://hooks.slack.com/")
        if not (secret or slack):
            raise InputError(
                "A webhook is signed: give its secret, or set AGENTGUARD_WEBHOOK_SECRET."
            )
        object.__setattr__(self, "secret", secret)
        object.__setattr__(self, "slack", slack)


@dataclass(frozen=True, eq=False)
class Settings:
    model: Any = None
    """"hf:NAME", "openai:NAME", "vllm:NAME", a folder, or a model object."""
    _: KW_ONLY
    base_url: str | None = field(default=None, repr=False)
    policy: str | Policy | Score = "auto"
    k: int = 10
    """The most samples in a step."""
    alpha: float | None = 0.01
    """The least probability of a branch of the response tree. None builds no tree."""
    max_nodes: int = 2000
    scorer: Any = None
    """A local or vLLM model that scores the candidates when the model gives no probabilities."""
    scorer_url: str | None = field(default=None, repr=False)
    extract: str | re.Pattern[str] | Callable[[str], Span | None] | None = None
    read_only: Collection[str] = ()
    prose: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For each tool, the arguments whose wording does not matter."""
    guard_replies: bool | None = None
    """None guards plain text only when there are no tools."""
    same_meaning: str | SameMeaning | None = None
    """An NLI model's name, or a function, that tells whether two replies say the same."""
    escalate_below: float = 0.5
    per_tool: Mapping[str, Override] = field(default_factory=dict)
    """For each tool, "always", "never" or its own threshold."""
    escalate_if: Callable[[Decision], bool | str | None] | None = None
    """A further reason to escalate. A string that it returns becomes the reason."""
    calibration: Any = None
    """A file from `agentguard calibrate`, whose threshold replaces `escalate_below`."""
    verify: Any = None
    """"identifiers", a function, a model, or a list of these, to check each write."""
    mode: Literal["enforce", "observe"] = "enforce"
    observe_share: float = 1.0
    temperature: float | None = None
    max_tokens: int | None = None
    seed: int | None = None
    budget: Budget | None = None
    on_decision: Callable[[Decision], object] | None = None
    on_tree: Callable[[ResponseTree], object] | None = None
    store: Any = field(default=None, repr=False)
    """A path, a PostgreSQL URL or a Store. None reads AGENTGUARD_STORE, and False turns it off."""
    redact: str | Callable[[str], str] | None = None
    export_content: bool | None = None
    """Whether spans carry messages. None follows OpenTelemetry's own variable."""
    agent_version: str | None = None
    audit_rate: float = 0.0
    """The share of guarded steps that is drawn at random to be labelled."""
    review_deadline: float = 3600
    review_limit: int = 1000
    hold: float = 0
    """For how many seconds the wrapped client and the proxy wait for a verdict."""
    webhook: Webhook | None = None

    def __post_init__(self) -> None:
        share = "a number from 0 to 1"
        names = 'a list of names, such as ["search"]'
        self._expect("k", _within(self.k, 1, MAX_K, int), f"a whole number from 1 to {MAX_K}")
        self._expect(
            "alpha",
            self.alpha is None or (_within(self.alpha, 0, 1) and self.alpha > 0),
            "a probability above 0 and at most 1, or None for no tree",
        )
        self._expect("max_nodes", _within(self.max_nodes, 1, 10**6, int), "1 to 1,000,000")
        self._expect("escalate_below", _within(self.escalate_below, 0, 1), share)
        self._expect("observe_share", _within(self.observe_share, 0, 1), share)
        self._expect("audit_rate", _within(self.audit_rate, 0, 1), share)
        self._expect("hold", _within(self.hold, 0, _A_YEAR), "a number of seconds")
        self._expect("review_deadline", _within(self.review_deadline, 1e-3, _A_YEAR), "seconds")
        self._expect("review_limit", _within(self.review_limit, 1, math.inf, int), "1 or more")
        self._expect("store", self.store is not True, "a path or a PostgreSQL URL")
        if not isinstance(self.webhook, Webhook | None):
            raise InputError("webhook is not a Webhook: pass Webhook(url, secret).")
        self._expect("mode", self.mode in ("enforce", "observe"), '"enforce" or "observe"')
        self._expect(
            "temperature",
            self.temperature is None or _within(self.temperature, 0, 100),
            "a number from 0 to 100",
        )
        self._expect(
            "max_tokens",
            self.max_tokens is None or _within(self.max_tokens, 1, math.inf, int),
            "a whole number of at least 1",
        )
        self._expect("read_only", _are_names(self.read_only), names)
        self._expect(
            "prose",
            isinstance(self.prose, Mapping) and all(map(_are_names, self.prose.values())),
            'each tool\'s prose arguments, such as {"send_email": ["body"]}',
        )
        self._expect(
            "per_tool",
            isinstance(self.per_tool, Mapping)
            and all(v in ("always", "never") or _within(v, 0, 1) for v in self.per_tool.values()),
            f'"always", "never" or {share} for each tool',
        )
        self._expect("budget", isinstance(self.budget, Budget | None), "Budget(tokens=...)")
        functions = ["escalate_if", "on_decision", "on_tree"]
        for name in functions + ["same_meaning"] * (not isinstance(self.same_meaning, str)):
            value = getattr(self, name)
            is_plain = callable(value) and not inspect.iscoroutinefunction(value)
            self._expect(name, value is None or is_plain, "a plain function, not an async one")

    def _expect(self, name: str, holds: bool, cure: str) -> None:
        if not holds:
            raise InputError(f"{name} is {getattr(self, name)!r:.80}: use {cure}.")


def _within(value: Any, low: float, high: float, kind: Any = int | float) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and low <= value <= high


def _are_names(value: Any) -> bool:
    # A bare string would match by substring, and make the wrong tools read-only.
    is_collection = isinstance(value, Collection) and not isinstance(value, str)
    return is_collection and all(isinstance(name, str) for name in value)
