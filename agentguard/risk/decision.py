"""The result of one guarded step."""

from __future__ import annotations

import os
import time
from typing import Any, Literal

from pydantic import Field, computed_field, model_validator

from agentguard._internal.terminal import printable
from agentguard.messages import Action, Record
from agentguard.models import Meter
from agentguard.models.charges import Charge, merged
from agentguard.risk.evidence import Evidence
from agentguard.risk.signals import Signal
from agentguard.selection.sampler import Basis
from agentguard.uncertainty.tree import ResponseTree

Outcome = Literal["run", "retry", "ask", "block"]

_SHOWN_AS = {"run": "go ahead", "ask": "escalate", "retry": "retry", "block": "blocked"}


class Candidate(Record):
    """One of the distinct actions that the model proposed in a step.

    Attributes:
        action: The action.
        count: How many samples proposed it. It is 0 for an action found in the response tree.
        score: The selection policy's score for it.
        confidence: How likely the model is to take it, or None if there is no evidence.
        problem: Why the action is not valid, if it is not.
    """

    action: Action
    count: int
    score: float
    confidence: float | None = None
    problem: str | None = None


class Usage(Record):
    """What one step spent, over all of its samples, retries and checks.

    Attributes:
        cached_tokens: The prompt tokens that the provider read from its cache.
        reasoning_tokens: The completion tokens that were hidden reasoning.
        guard_tokens: The tokens that the guard added to what the agent would have spent alone. It
            is None for a model that the guard decodes itself, whose samples share their work.
        cost: The price, if the provider states one in its answers.
        charges: What each model billed, divided between the agent and the guard.
    """

    requests: int = 0
    samples: int = 0
    tokens: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    guard_tokens: int | None = None
    cost: float | None = None
    charges: list[Charge] = []
    seconds: float = 0.0

    @classmethod
    def of(cls, meter: Meter, samples: int) -> Usage:
        """Return what a meter has counted so far."""
        return cls(
            requests=meter.requests,
            samples=samples,
            tokens=meter.tokens,
            prompt_tokens=meter.prompt_tokens,
            completion_tokens=meter.completion_tokens,
            cached_tokens=meter.cached_tokens,
            reasoning_tokens=meter.reasoning_tokens,
            guard_tokens=None if meter.agent_tokens is None else meter.tokens - meter.agent_tokens,
            cost=meter.cost,
            charges=merged(meter.charges),
            seconds=time.monotonic() - meter.started,
        )


class Attempt(Record):
    """An action that the guard sent back to the model, with the evidence against it."""

    action: Action
    reason: str
    signals: list[Signal]
    objections: dict[str, list[int]] = {}

    @classmethod
    def of(cls, decision: Decision) -> Attempt:
        """Return what is kept of a decision whose outcome was a retry."""
        return cls(**{name: getattr(decision, name) for name in cls.model_fields})

    def lines(self) -> list[str]:
        """Describe the attempt for a terminal."""
        values = (s.value for s in self.signals if s.name == "confidence" and s.value is not None)
        sure = "".join(f", with confidence {value:.2f}" for value in values)
        return [f"sent back   {self.action}{sure}", f"because     {self.reason}"]


class Decision(Record):
    """What the guard chose in one step, and whether that action may run.

    Example:
        decision = guard.decide(messages, tools)
        if decision.escalate:
            print(decision.reason)
        else:
            run(decision.action)

    Attributes:
        action: The chosen action.
        outcome: "run", "ask" (a person must decide) or "block" (it must not run). `Guard.check`
            can also give "retry", which means that the model should see `feedback` and try again.
        reason: One sentence on why the outcome is what it is. If several things object, it gives
            the first, and `signals` has them all.
        feedback: What to tell the model about calls that do not run. Never show it to the user.
        signals: Every piece of evidence that the gate saw.
        objections: The name of each signal that stopped the action, with the positions of the calls
            that it objected to. "per_tool" stands for a tool that always needs approval.
        attempts: The earlier actions of this step, which the model was asked to correct.
        calls_to_review: The positions of the calls that wait for a person.
        blocked_calls: The positions of the calls that must not run, whatever a person says.
        candidates: The distinct actions that the model proposed, the chosen one first.
        confidence: How likely the model is to take the action, or None if there is no evidence.
            For an unguarded reply from a model with tools, the action is to call no tool.
        p_correct: The chance that the action is right, if the guard has a calibration.
        argument_confidence: For each call, how likely each argument's value was.
        basis: Where the confidence came from. It is "given" for `Guard.check`, which has none.
        guarded: False for a reply or a look-up, which needs no confidence to go ahead.
        pinned: True if the outcome would be the same at every common threshold.
        observed: In observe mode, what the agent really did.
        sampled: True if the step was drawn at random to be labelled.
        audit_rate: The chance that the step had of being drawn, if it was recorded.
        settings: The settings that a calibration made from this decision is valid for.
        settings_version: With `live_settings`, the version that the step ran under. Version 0 is
            the deployed settings, and None means that the store had not answered yet.
        schemas: A digest of each called tool's schema.
        evidence: For each write, the hashed facts that a risk model reads and is fitted on.
    """

    version: Literal[2] = 2
    id: str = Field(default_factory=lambda: os.urandom(16).hex())
    agent: str | None = None
    conversation_id: str | None = None
    model: str
    policy: str
    action: Action
    candidates: list[Candidate]
    confidence: float | None
    p_correct: float | None = None
    argument_confidence: list[dict[str, float]] = []
    basis: Basis | Literal["given"]
    tree: ResponseTree | None = None
    signals: list[Signal] = []
    objections: dict[str, list[int]] = {}
    attempts: list[Attempt] = []
    guarded: bool = False
    outcome: Outcome = "ask"
    pinned: bool = False
    reason: str = ""
    feedback: str | None = None
    calls_to_review: list[int] = []
    blocked_calls: list[int] = []
    observed: Action | None = None
    sampled: bool = False
    audit_rate: float | None = None
    settings: dict[str, int | float | str | None] = {}
    settings_version: int | None = None
    schemas: dict[str, str] = {}
    evidence: list[Evidence] | None = Field(default=None, repr=False)
    usage: Usage = Field(default_factory=Usage)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def escalate(self) -> bool:
        """Whether the action must not run unasked: true for every outcome except "run"."""
        return self.outcome != "run"

    @property
    def public_reason(self) -> str:
        """The reason in words that the end user may read. A rule's or a check's words are not."""
        private = ("rule:", "judge", "check")
        is_private = any(
            s.name.startswith(private) and s.message == self.reason for s in self.signals
        )
        return "A check objected to it." if is_private else self.reason

    def without_provider_fields(self) -> Decision:
        """Return a copy to record, which holds none of the provider's reasoning or signatures."""

        def plain(holder: Any) -> Any:
            return holder.model_copy(update={"action": holder.action.without_provider_fields()})

        changes = {
            "candidates": list(map(plain, self.candidates)),
            "attempts": list(map(plain, self.attempts)),
            "observed": self.observed and self.observed.without_provider_fields(),
        }
        copy: Decision = plain(self).model_copy(update=changes)
        return copy

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, stored: Any) -> Any:
        if not isinstance(stored, dict) or stored.get("version") != 1:
            return stored
        outcome = "ask" if stored.get("escalate") else "run"
        return stored | {"version": 2, "outcome": outcome, "settings": stored.get("sampling", {})}

    def __str__(self) -> str:
        confidence = "unknown" if self.confidence is None else f"{self.confidence:.2f}"
        lines = [
            *(line for attempt in self.attempts for line in attempt.lines()),
            f"action      {self.action}",
            *([f"observed    {self.observed}"] if self.observed else []),
            *[f"confidence  {confidence}, from {self.basis}"] * (self.basis != "given"),
            f"{_SHOWN_AS[self.outcome]:<12}{self.reason}",
            *(
                f"{number:>3}. {c.count:>2}x  score {c.score:.2f}  {c.action}"
                + (f"  (invalid: {c.problem})" if c.problem else "")
                for number, c in enumerate(self.candidates, 1)
                if self.basis != "given"
            ),
        ]
        return "\n".join(map(printable, lines))
