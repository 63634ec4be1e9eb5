"""The signals that come from a calibration: its risk model's score, and a missing look-up."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from agentguard.risk.calibration import Calibration
from agentguard.risk.config import GateConfig
from agentguard.risk.decision import Decision
from agentguard.risk.evidence import Evidence, gather_evidence
from agentguard.risk.risk_model import RISK_MODEL
from agentguard.risk.signals import Case, Signal

logger = logging.getLogger("agentguard")


def evidence_for(
    decision: Decision, case: Case, signals: Sequence[Signal], config: GateConfig
) -> list[Evidence] | None:
    """Return the evidence to keep with a decision, or None if it could not be worked out.

    Most guards only keep the evidence for later, so a failure here must not end their step. A
    guard with a risk model holds a write that has no evidence.
    """

    def is_write(tool: str) -> bool:
        return config.threshold_of(tool) is not None

    try:
        return gather_evidence(case, signals, is_write, decision.argument_confidence)
    except Exception as error:
        logger.warning("A step has no evidence for a risk model, after a %s.", type(error).__name__)
        return None


def calibration_signals(
    calibration: Calibration, decision: Decision, case: Case, config: GateConfig
) -> list[Signal]:
    """Return a guarded decision's signals for missing look-ups and from the risk model."""
    evidence, model = decision.evidence, calibration.risk_model
    missing = (
        calibration.usual_lookups.signal(write.tool, write.lookups, index)
        for index, write in zip(case.writes, evidence or (), strict=False)
    )
    signals = [signal for signal in missing if signal]
    if model is None or not case.writes:
        return signals
    if evidence is None:
        return case.about_writes("calibration", "The risk model could not read this step.")
    score = model.score(evidence)
    message = f"The risk model puts the chance that this action is right at {score:.2f}."
    signals.append(Signal(name=RISK_MODEL, value=score, message=message))
    # The user's own threshold for a tool outranks the calibration.
    is_calibrated = any(write.tool not in config.per_tool for write in evidence)
    if is_calibrated and (reason := model.not_covered(evidence)):
        signals += case.about_writes("calibration", reason)
    return signals
