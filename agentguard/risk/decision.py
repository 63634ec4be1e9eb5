"""The result of one guarded step."""

from __future__ import annotations

import os
from typing import Literal

from pydantic import Field

from agentguard._internal.terminal import printable
from agentguard.messages import Action, Record
from agentguard.uncertainty.tree import ResponseTree

Basis = Literal["logprobs", "scorer", "votes"]


class Candidate(Record):
    action: Action
    count: int
    score: float
    """The policy's score."""
    confidence: float | None = None
    problem: str | None = None
    """Why the action is invalid, if it is."""


class Usage(Record):
    requests: int = 0
    samples: int = 0
    tokens: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0.0


class Decision(Record):
    version: Literal[1] = 1
    id: str = Field(default_factory=lambda: os.urandom(16).hex())
    conversation_id: str | None = None
    model: str
    policy: str
    action: Action
    candidates: list[Candidate]
    """The distinct actions, the chosen one first."""
    confidence: float | None
    p_correct: float | None = None
    """The chance that the action is right, if the guard has a calibration."""
    argument_confidence: list[dict[str, float]] = []
    """For each of the action's calls, how likely each argument's value was."""
    basis: Basis
    tree: ResponseTree | None = None
    guarded: bool = False
    """False for a reply or a look-up that goes ahead whatever its confidence."""
    escalate: bool = False
    pinned: bool = False
    """A rule other than the common threshold settled whether it escalates."""
    reason: str = ""
    calls_to_review: list[int] = []
    """Which of the action's calls must wait for a person."""
    observed: Action | None = None
    """In observe mode, what the agent really did."""
    sampled: bool = False
    """It was drawn at random, to be labelled."""
    sampling: dict[str, int | float | str | None] = {}
    """The settings that its confidence depends on."""
    schemas: dict[str, str] = {}
    """A digest of each called tool's schema."""
    usage: Usage = Field(default_factory=Usage)

    def __str__(self) -> str:
        confidence = "unknown" if self.confidence is None else f"{self.confidence:.2f}"
        lines = [
            f"action      {self.action}",
            *([f"observed    {self.observed}"] if self.observed else []),
            f"confidence  {confidence}, from {self.basis}",
            f"{'escalate' if self.escalate else 'go ahead'}    {self.reason}",
            *(
                f"{number:>3}. {c.count:>2}x  score {c.score:.2f}  {c.action}"
                + (f"  (invalid: {c.problem})" if c.problem else "")
                for number, c in enumerate(self.candidates, 1)
            ),
        ]
        return "\n".join(map(printable, lines))
