"""The gate: the one place that decides whether an action runs, is retried, waits or is blocked."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from agentguard.errors import InputError
from agentguard.messages import Action
from agentguard.risk.config import GateConfig
from agentguard.risk.decision import Decision, Outcome
from agentguard.risk.signals import OBJECTS_FROM, Signal

EFFECTS: dict[str, Outcome] = {
    "confidence": "run",  # It is compared with a threshold instead.
    "risk_model": "run",  # It is compared with the common threshold, in place of the confidence.
    "missing_lookup": "run",  # It informs the reviewer, and the risk model weighs it.
    "wording": "run",  # It only explains a low confidence.
    "no_tool": "run",  # The chance of a reply has already lowered the confidence.
    "cut_off": "run",  # A reply that ends early is still delivered, and marked as cut.
    "invalid": "retry",
    "judge": "retry",
    "rejected": "block",
}
"""The outcome for each signal name. A rule sets its own outcome, and unlisted names give "ask"."""

_SCORE_NAMES = {"confidence": "Confidence", "risk_model": "The risk model's score"}


class Ruling(NamedTuple):
    """What the gate decided. `Decision` describes each field."""

    outcome: Outcome
    reason: str
    feedback: str | None = None
    calls_to_review: Sequence[int] = ()
    blocked_calls: Sequence[int] = ()
    pinned: bool = True
    objections: Mapping[str, list[int]] = {}

    def applied_to(self, decision: Decision) -> Decision:
        """Return a copy of the decision that carries this ruling."""
        calls = {
            "calls_to_review": list(self.calls_to_review),
            "blocked_calls": list(self.blocked_calls),
            "objections": dict(self.objections),
        }
        return decision.model_copy(update=self._asdict() | calls)


OBSERVING = Ruling("run", "The guard only observes.")


class _Objection(NamedTuple):
    signal: str
    effect: Outcome
    reason: str
    calls: Sequence[int]
    pins: bool = True


def gate(
    action: Action,
    signals: Sequence[Signal],
    config: GateConfig,
    *,
    is_reply: bool = False,
    may_retry: bool = False,
) -> Ruling:
    """Decide what happens to an action. The result depends on nothing but the arguments.

    Args:
        action: The action that the model wants to take.
        signals: The evidence about it.
        config: The thresholds, and the rules' effects.
        is_reply: Whether the action is plain text for the user.
        may_retry: Whether the model has a try left. If not, "retry" becomes "ask".
    """
    guarded = config.guards(action, is_reply)
    objections = list(_objections(action, signals, config))
    objections += _shortfalls(action, signals, config) if guarded else ()
    if not objections:
        writes = [action.tool_calls[index].name for index in config.writes(action)]
        own_thresholds = bool(writes) and all(name in config.per_tool for name in writes)
        return Ruling("run", _clearance(action, signals, config, guarded), pinned=own_thresholds)
    named: dict[str, list[int]] = {}
    for objection in objections:
        named[objection.signal] = sorted({*named.get(objection.signal, ()), *objection.calls})
    pinned = any(objection.pins for objection in objections)
    blocks = [objection for objection in objections if objection.effect == "block"]
    told = [objection.reason for objection in objections if objection.effect in ("retry", "block")]
    feedback = " ".join(dict.fromkeys(told)) or None
    retries = [objection for objection in objections if objection.effect == "retry"]
    if retries and may_retry and not blocks:
        return Ruling("retry", retries[0].reason, feedback, objections=named)
    blocked = sorted({index for objection in blocks for index in objection.calls})
    open_calls = {index for objection in objections for index in objection.calls} - {*blocked}
    if blocks and not open_calls:
        return Ruling("block", blocks[0].reason, feedback, blocked_calls=blocked, objections=named)
    first = next(o for o in objections if not blocks or open_calls.intersection(o.calls))
    return Ruling("ask", first.reason, feedback, sorted(open_calls), blocked, pinned, named)


def after_review(
    decision: Decision, allowed: Action | None, why_not: str | None, feedback: str | None
) -> Decision:
    """Return the decision once a reviewer has allowed an action, a part of it, or nothing."""
    if allowed is None:
        calls = range(len(decision.action.tool_calls))
        return Ruling("block", str(why_not), feedback, blocked_calls=calls).applied_to(decision)
    ruling = Ruling("run", "A reviewer allowed this action.", feedback)
    return ruling.applied_to(decision.model_copy(update={"action": allowed}))


def refuse_unreachable(action: Action, ceiling: float, config: GateConfig) -> None:
    """Raise an error if the action's threshold is above `ceiling`, the most that votes can give."""
    for _, tool, threshold in _thresholds(action, config):
        if threshold != math.inf and is_below(ceiling, threshold):
            setting = f"per_tool[{tool!r}]" if tool in config.per_tool else "escalate_below"
            cure = 'Use per_tool "always" to have a person see every call.'
            if threshold < 1:
                needed = math.ceil(threshold / (1 - threshold) - 1e-9)
                cure = f"Set both min_votes and k to at least {needed}, or lower the threshold."
            raise InputError(
                f"{setting} is {threshold:g}, which no action can reach: this model gives no "
                f"log-probabilities, and its votes give at most {ceiling:.2f}. {cure}"
            )


def effect_of(signal: Signal, config: GateConfig) -> Outcome:
    """Return what a signal alone would lead to. "run" means that it is no objection."""
    if signal.name == "judge" and signal.value is not None and signal.value < OBJECTS_FROM:
        return "run"
    rules = (rule.effect for rule in config.rules if signal.name == rule.signal_name)
    return next(rules, EFFECTS.get(signal.name, "ask"))


def _objections(
    action: Action, signals: Sequence[Signal], config: GateConfig
) -> Iterator[_Objection]:
    for signal in signals:
        if (effect := effect_of(signal, config)) != "run":
            calls = range(len(action.tool_calls)) if signal.call is None else [signal.call]
            # A hold by the current calibration does not pin the outcome (see `Decision.pinned`),
            # so that the next calibration can still use this decision's score.
            yield _Objection(
                signal.name, effect, signal.message, calls, pins=signal.name != "calibration"
            )


def _shortfalls(
    action: Action, signals: Sequence[Signal], config: GateConfig
) -> Iterator[_Objection]:
    """Object to each guarded call, or to the guarded text, that does not reach its threshold."""
    for index, tool, threshold in _thresholds(action, config):
        calls, score = [] if index is None else [index], _score(tool, signals, config)
        if threshold == math.inf:
            yield _Objection("per_tool", "ask", f"Calls to {tool} always need approval.", calls)
        elif score and threshold and is_below(score.value or 0, threshold):
            reason = _explained(score, _named("wording", signals), threshold)
            yield _Objection(score.name, "ask", reason, calls, pins=tool in config.per_tool)


def _thresholds(action: Action, config: GateConfig) -> list[tuple[int | None, str, float]]:
    """Return each guarded call's position, tool and threshold, the strictest first."""
    if not action.tool_calls:
        return [(None, "", config.escalate_below)]
    tools = {index: action.tool_calls[index].name for index in config.writes(action)}
    found = [(index, tool, config.threshold_of(tool) or 0) for index, tool in tools.items()]
    return [*sorted(found, key=lambda entry: -entry[2])]


def _score(tool: str, signals: Sequence[Signal], config: GateConfig) -> Signal | None:
    """Return the signal that a tool's threshold applies to. `per_tool` is always on confidence."""
    from_model = None if tool in config.per_tool else _named("risk_model", signals)
    return from_model or _named("confidence", signals)


def _explained(score: Signal, wording: Signal | None, threshold: float) -> str:
    if score.value is None:
        return score.message
    below = f"{_SCORE_NAMES[score.name]} {_beside(score.value, threshold)} is below {threshold:g}"
    if score.name == "confidence" and wording and not is_below(wording.value or 0, threshold):
        return f"{below} only because {_as_clause(wording.message)}"
    return f"{below}, and {_as_clause(score.message)}" if score.argument else f"{below}."


def _clearance(action: Action, signals: Sequence[Signal], config: GateConfig, guarded: bool) -> str:
    if cut_off := _named("cut_off", signals):
        return cut_off.message
    if not guarded:
        return "The call is not guarded." if action.tool_calls else "Replies are not guarded."
    _, tool, threshold = _thresholds(action, config)[0]
    if (score := _score(tool, signals, config)) is None:
        return "No check objected."
    if not threshold:
        return "The threshold is 0."
    shown = _beside(score.value or 0, threshold)
    return f"{_SCORE_NAMES[score.name]} {shown} is at least {threshold:g}."


def is_below(confidence: float, threshold: float) -> bool:
    """Return whether the confidence is below the threshold, allowing for rounding errors."""
    return not confidence >= threshold - 1e-9  # In this form NaN counts as below.


def _named(name: str, signals: Sequence[Signal]) -> Signal | None:
    return next((signal for signal in signals if signal.name == name), None)


def _as_clause(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def _beside(confidence: float, threshold: float) -> str:
    """Write a confidence with enough digits to show on which side of the threshold it lies."""
    is_short = is_below(confidence, threshold)
    digits = next((n for n in range(2, 9) if (round(confidence, n) < threshold) == is_short), 9)
    return f"{confidence:.{digits}f}"
