"""A label: whether one guarded action was right, with what the guard knew when it decided."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from pydantic import AliasChoices, Field

from agentguard.messages import Record
from agentguard.risk.decision import Decision
from agentguard.risk.evidence import EVIDENCE_VERSION, Evidence
from agentguard.risk.learn_then_test import Scored
from agentguard.risk.risk_model import RiskModel
from agentguard.selection.sampler import Basis


class Setup(Record):
    """The guard that a label or a calibration describes.

    A field is None, or a key of `settings` is missing, if the labels did not state it.
    """

    model: str | None = None
    basis: Basis | Literal["given"] | None = None
    policy: str | None = None
    # Version 1 of the calibration file calls this field "sampling".
    settings: dict[str, int | float | str | None] | None = Field(
        None, validation_alias=AliasChoices("settings", "sampling")
    )

    @classmethod
    def of(cls, decision: Decision) -> Setup:
        """Return the set-up that a decision was made under."""
        return cls(**{name: getattr(decision, name) for name in cls.model_fields})


class Label(Record):
    """Whether one guarded action was right.

    Attributes:
        confidence: The highest threshold on confidence at which the action would run unasked.
            That is its confidence, except that a pinned action has 0 if it was held and 1 if it
            ran, and an action from `Guard.check`, which needs no confidence, has 1.
        pinned: Whether something other than the common threshold settled the outcome.
        correct: Whether the action was right.
        conversation: Labels that share this id count as one piece of evidence, and are never
            divided between fitting a risk model and checking it.
        setup: The guard that made the decision.
        schemas: A digest of each called tool's schema.
        evidence: What a risk model reads, for each write. None if the decision kept none.
        time: When the decision was made, in seconds since 1970.
    """

    confidence: float
    pinned: bool = False
    correct: bool
    conversation: str
    setup: Setup
    schemas: dict[str, str] = {}
    evidence: list[Evidence] | None = None
    time: float | None = None

    @classmethod
    def of(
        cls,
        decision: Decision,
        correct: bool,
        conversation: str | None = None,
        time: float | None = None,
    ) -> Label:
        """Return the label for a decision whose action was right or wrong."""
        confidence = 1.0 if decision.basis == "given" else decision.confidence or 0.0
        return cls(
            confidence=float(not decision.escalate) if decision.pinned else confidence,
            pinned=decision.pinned,
            correct=correct,
            conversation=conversation or decision.conversation_id or decision.id,
            setup=Setup.of(decision),
            schemas=decision.schemas,
            evidence=decision.evidence,
            time=time,
        )

    @property
    def has_evidence(self) -> bool:
        """Whether the label has evidence of the current version. A reply's empty list counts."""
        versions = {write.version for write in self.evidence or ()}
        return self.evidence is not None and versions <= {EVIDENCE_VERSION}

    @property
    def tools(self) -> list[str]:
        """The names of the tools that the action writes with."""
        return sorted({write.tool for write in self.evidence or ()})

    @property
    def scored(self) -> Scored:
        """The label as a `Scored`, with its confidence as the score."""
        return Scored(self.confidence, self.correct, self.conversation)

    def under(self, model: RiskModel, tool_thresholds: Mapping[str, float]) -> Scored:
        """Return the label as a `Scored`, using the risk model and the tools' own thresholds."""
        if self.pinned or not self.evidence:
            return self.scored
        score = 0.0 if model.not_covered(self.evidence) else model.score(self.evidence)
        return self.at_score(score, tool_thresholds)

    def at_score(self, score: float, tool_thresholds: Mapping[str, float]) -> Scored:
        """Like `under`, for a model's score that is already known."""
        if self.pinned:
            return self.scored
        own = [tool_thresholds[tool] for tool in self.tools if tool in tool_thresholds]
        if own and score < max(own) - 1e-9:
            score = 0.0
        elif own and len(own) == len(self.tools):
            score = 1.0
        return self.scored._replace(score=score)
