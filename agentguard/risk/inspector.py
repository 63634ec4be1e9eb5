"""Collecting the signals about an action.

To add a signal, write a function from a `Case` to `Signal`s and call it in `Inspector.signals`.
The gate then asks a person whenever the signal is present, unless `gate.EFFECTS` says otherwise.
If a setting turns it on, add that to `Inspector.safeguards`, so that a calibration notices.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from pydantic import BaseModel

from agentguard._internal.flow import Flow
from agentguard.errors import InputError, StoreError
from agentguard.messages import Message, ToolCall
from agentguard.messages.history import is_from_user
from agentguard.models import Meter, Model, load_model
from agentguard.models.identity import name_of
from agentguard.models.protocol import CarriesRequest, stable_hash
from agentguard.risk import history_signals, tool_names
from agentguard.risk.checks import Check, failed_check, run_checks, unknown_identifiers
from agentguard.risk.config import GateConfig
from agentguard.risk.decision import Decision
from agentguard.risk.history_signals import HeldCall
from agentguard.risk.judge import judge
from agentguard.risk.rules import RuleSet
from agentguard.risk.signals import Case, Signal
from agentguard.selection.reader import CUT_OFF

logger = logging.getLogger("agentguard")

SELF = "self"
"""The `verify` entry that makes the agent's own model the judge."""


@dataclass
class Situation:
    """What an integration knows about a step, beyond the prompt that the model sees.

    Attributes:
        context: Facts from the application, which rules read as `context`.
        history: The whole conversation, if the prompt holds only a part of it.
        history_is_partial: True if the conversation's earlier messages are lost to the guard.
        held_calls: A flow that returns the calls that were held earlier in this turn. Its
            argument says whether it may wait for the store.
        answer_tools: Tools that only carry a structured answer, and so are no writes.
        plain_replies: True if text is only an answer, to be guarded only if the user asked for it.
        names_are_checked: True if the integration itself checks the tool names in the settings.
        now: The time of the step, if that is not the present.
    """

    context: Any = None
    history: Sequence[Message] | None = None
    history_is_partial: bool = False
    held_calls: Callable[[bool], Flow[Sequence[HeldCall]]] | None = None
    answer_tools: frozenset[str] = frozenset()
    plain_replies: bool = False
    names_are_checked: bool = False
    now: float | None = None


def as_context(value: Any) -> Mapping[str, Any] | None:
    """Return the fields of a framework's context object: a mapping, a dataclass or a model."""
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return dict(value) if isinstance(value, Mapping | BaseModel) else None


def load_checks(verify: object) -> list[Any]:
    """Turn the `verify` setting into a list of functions, models and `SELF`."""
    if verify is None:
        return []
    if isinstance(verify, list | tuple):
        return [check for entry in verify for check in load_checks(entry)]
    if verify == "identifiers":
        return [unknown_identifiers]
    is_function = callable(verify) and not isinstance(verify, Model)
    return [verify if is_function or verify == SELF else load_model(verify)]


class Inspector:
    """A guard's rules, checks and judges, ready to be run on any action."""

    def __init__(
        self,
        config: GateConfig,
        verify: object,
        escalate_if: Callable[[Decision], bool | str | None] | None,
        rules: RuleSet | None = None,
        checks_arguments: bool = True,
    ) -> None:
        self.checks = load_checks(verify)
        self.rules = rules if rules and rules.rules == config.rules else RuleSet(config.rules)
        self.judges = [c for c in self.checks if c == SELF or isinstance(c, Model)]
        self._functions: list[Check] = [c for c in self.checks if c not in self.judges]
        self._config, self._escalate_if = config, escalate_if
        self._checks_arguments = checks_arguments
        self._checked_schemas: object = None

    @property
    def safeguards(self) -> dict[str, str]:
        """The settings besides the threshold that can hold a write. Calibrations record them."""
        config = self._config
        rules = [(r.name, r.tools, r.require, r.effect) for r in config.rules]
        return {
            "verify": " ".join(sorted(map(_name, self.checks))),
            "rules": " ".join(sorted(f"{r[0]}@{stable_hash(r) % 16**6:06x}" for r in rules)),
            "per_tool": " ".join(sorted(f"{t}={value}" for t, value in config.per_tool.items())),
            "repeatable": " ".join(sorted(config.repeatable)),
            "escalate_if": _name(self._escalate_if) if self._escalate_if else "",
        }

    def signals(
        self,
        decision: Decision,
        case: Case,
        config: GateConfig,
        situation: Situation,
        meaning: Callable[[ToolCall], Hashable],
        is_reply: bool,
    ) -> Flow[list[Signal]]:
        """Return the signals from checks other than the judges. The gate reports them in order."""
        problem = decision.candidates[0].problem
        found = [*_validity(case, problem, is_reply)] if problem and decision.guarded else []
        if problem == CUT_OFF and is_reply and not decision.guarded:
            found.append(Signal(name="cut_off", message=f"The reply is incomplete: {problem}."))
        found += yield from _earlier_reviews(case, situation, meaning)
        found += self._broken_rules(case) if not problem else ()
        found += history_signals.repeats(case, config, meaning)
        found += () if situation.names_are_checked else tool_names.near_misses(case, config)
        tool_names.warn_of_misspelt_look_ups(case, config)
        found += self._missing_history(case) if situation.history_is_partial else ()
        calls = case.action.tool_calls
        is_answer = calls and all(call.name in situation.answer_tools for call in calls)
        is_exempt = is_answer or (is_reply and self._config.guard_replies is False)
        if self._escalate_if and not is_exempt and (answer := self._escalate_if(decision)):
            message = answer if isinstance(answer, str) else "Your escalate_if rule matched."
            found.append(Signal(name="escalate_if", message=message))
        if is_checked(case) and not problem:
            found += yield from run_checks(self._functions, case)
        return found

    def judge(self, case: Case, own: Model | None, meter: Meter) -> Flow[list[Signal]]:
        """Return the judges' signals. `own` is the agent's model. A judge that fails objects."""
        found: list[Signal] = []
        for model in self.judges if is_checked(case) else ():
            try:
                found += yield from judge(
                    _judging_model(own) if model == SELF else model, case, meter
                )
            except Exception as error:
                found += failed_check(error, case)
        return found

    def _missing_history(self, case: Case) -> list[Signal]:
        """Object to the writes that could be checked only against messages that are lost."""
        if not any(map(is_from_user, case.messages)):
            message = "The calls since the user last spoke are unknown, so this may repeat one."
        elif self.checks or any(self.rules.reads_history(c.name) for c in case.action.tool_calls):
            message = "The start of the conversation is unknown, and a rule or a check needs it."
        else:
            return []
        return case.about_writes("history_missing", message) if case.writes else []

    def _broken_rules(self, case: Case) -> list[Signal]:
        if not (self.rules and case.action.tool_calls):
            return []
        if self._checks_arguments and case.tools.schemas != self._checked_schemas:
            self.rules.check(case.tools, complete=False)
            self._checked_schemas = case.tools.schemas
        return self.rules.signals(case)


def is_checked(case: Case) -> bool:
    """Return whether `verify` applies: the action has a write, or is a text that was extracted."""
    return bool(case.writes or case.action.source)


def _validity(case: Case, problem: str, is_reply: bool) -> Iterator[Signal]:
    # Only "invalid" leads to a retry: a model can fix its arguments, but would be cut off again.
    if case.action.tool_calls:
        name = "incomplete" if problem == CUT_OFF else "invalid"
    else:
        name = "incomplete" if is_reply else "unreadable"
    yield Signal(name=name, message=f"The action is not valid: {problem}.")


def _earlier_reviews(
    case: Case, situation: Situation, meaning: Callable[[ToolCall], Hashable]
) -> Flow[list[Signal]]:
    if situation.held_calls is None:
        return []
    try:
        held = yield from situation.held_calls(is_checked(case))
    except StoreError as error:
        logger.warning("%s So a write was held, since a reviewer may have turned it down.", error)
        message = "The store is down, so nobody knows whether a reviewer has turned this down."
        return case.about_writes("reviews_unknown", message)
    return list(history_signals.earlier_reviews(case, held, meaning))


def _judging_model(own: Model | None) -> Model:
    if own is None:
        raise InputError('verify="self" needs the guard to have a model')
    return own.without_request() if isinstance(own, CarriesRequest) else own


def _name(check: object) -> str:
    return (
        check if isinstance(check, str) else getattr(check, "__name__", None) or str(name_of(check))
    )
