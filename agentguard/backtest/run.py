"""Putting logged calls through a guard's checks."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from agentguard._internal.parallel import spread
from agentguard.backtest.batch import Answers, judge_signals
from agentguard.backtest.labels import CallKey, CallLabels
from agentguard.backtest.report import Backtest, CheckedCall
from agentguard.backtest.steps import LoggedStep
from agentguard.config import UNRECORDED
from agentguard.errors import InputError
from agentguard.guard import Guard
from agentguard.messages import Toolbox, past_calls
from agentguard.risk import Decision
from agentguard.risk.config import GateConfig
from agentguard.risk.decision import Outcome
from agentguard.risk.gate import effect_of
from agentguard.risk.signals import Case, Signal
from agentguard.traces import Conversation
from agentguard.traces.conversation import digest

SILENT: Mapping[str, Any] = {
    **UNRECORDED,
    "mode": "enforce",
    "on_decision": None,
    "calibration": None,
}
"""The settings under which a guard decides as usual, but records nothing and tells nobody.

A calibration sets a threshold on confidence, which a logged call does not have.
"""

_STRICTEST_FIRST: tuple[Outcome, ...] = ("block", "retry", "ask")


def backtest(
    guard: Guard,
    steps: Sequence[LoggedStep],
    labels: CallLabels | None = None,
    *,
    context: Mapping[str, Any] | None = None,
    now: float | None = None,
    answers: Answers | None = None,
    threads: int = 1,
    progress: Callable[[int, int], object] | None = None,
) -> Backtest:
    """Report what a guard would have stopped among logged tool calls.

    Each step goes through `Guard.check` with the conversation as it was logged, whatever the guard
    would have done at earlier steps. No tool runs, and nothing is recorded or sent for review.

    Args:
        guard: The guard whose rules and checks are tested.
        steps: The steps, from `read_steps`. Those without a tool call are skipped.
        labels: Whether single calls were right, from `read_labels` or `with_reviews`.
        context: The facts that the application would pass in. A conversation's own `context`
            outranks them.
        now: The time of every step, in seconds since 1970. By default it is the time at which the
            step's conversation ended or, if the log has no times, the present.
        answers: The judge's answers to the requests of `judge_cases`, from `read_answers`.
        threads: How many steps are checked at once. More than one helps only with a judge.
        progress: Called with the number of steps done, and the number in all.
    """
    acting = [step for step in steps if step.action.tool_calls]
    if not acting:
        raise InputError("The traces hold no tool call, so there is nothing to check.")
    silent = guard.replace(**SILENT)

    config = silent.config.gate
    if answers is not None and answers.keys().isdisjoint(map(_request_id, acting)):
        raise InputError(
            "The batch answers none of these steps: give the traces that it came from."
        )

    def check(step: LoggedStep) -> Decision:
        own = step.conversation.extras.get("context")
        facts = {**(context or {}), **(own if isinstance(own, dict) else {})}
        case = _case(step, config, now)
        decision = silent.check(case.messages, case.action, step.tools, context=facts, now=case.now)
        if answers is not None and case.writes:
            decision.signals += judge_signals(answers.get(_request_id(step)), case)
        return decision

    decisions = spread(lambda: check, acting, threads=threads)
    calls: list[CheckedCall] = []
    conversations = {step.conversation.id: step.conversation for step in steps}
    failed = {key for logged in conversations.values() for key in _failed_calls(logged)}
    for done, (step, decision) in enumerate(zip(acting, decisions, strict=True), 1):
        calls += _checked_calls(step, decision, config, labels or {}, failed)
        if progress:
            progress(done, len(acting))
    unmatched = len(labels or ()) - sum(call.correct is not None for call in calls)
    return Backtest.of(calls, config.rules, len(conversations), unmatched)


def judge_cases(
    config: GateConfig, steps: Iterable[LoggedStep], now: float | None = None
) -> dict[str, Case]:
    """Return what the judge would be shown at each step with a write, by the request's id."""
    writing = (step for step in steps if config.writes(step.action))
    return {_request_id(step): _case(step, config, now) for step in writing}


def _case(step: LoggedStep, config: GateConfig, now: float | None) -> Case:
    now = (step.time or time.time()) if now is None else now
    return Case(
        step.messages, Toolbox(step.tools), step.action, config.writes(step.action), now=now
    )


def _request_id(step: LoggedStep) -> str:
    return digest([step.conversation.id, step.position, str(step.action)])


def _failed_calls(conversation: Conversation) -> Iterator[tuple[str, int, str]]:
    """Yield the conversation, message and text of each call whose tool returned an error."""
    for past in past_calls(conversation.messages):
        # "Not run" is the guard's own answer to a call that it or a reviewer stopped.
        if past.result and not past.succeeded and not past.result.startswith("Not run"):
            yield conversation.id, past.message, str(past.call)


def _checked_calls(
    step: LoggedStep,
    decision: Decision,
    config: GateConfig,
    labels: CallLabels,
    failed: set[tuple[str, int, str]],
) -> Iterator[CheckedCall]:
    for position, call in enumerate(step.action.tool_calls):
        key = CallKey(step.conversation.id, step.position, position)
        objections = [
            signal
            for signal in decision.signals
            if signal.call in (position, None) and effect_of(signal, config) != "run"
        ]
        if not objections and position in decision.calls_to_review:
            objections = [Signal(name="per_tool", message=decision.reason, call=position)]
        yield CheckedCall(
            conversation=key.conversation,
            message=key.message,
            position=position,
            call=call,
            outcome=_strictest(effect_of(signal, config) for signal in objections),
            objections=objections,
            correct=labels.get(key),
            failed=(key.conversation, key.message, str(call)) in failed,
        )


def _strictest(effects: Iterable[Outcome]) -> Outcome:
    return min(effects, key=_STRICTEST_FIRST.index, default="run")
