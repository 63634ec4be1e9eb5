"""The `verify` functions: checks on a write that do not depend on the model's confidence."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from agentguard._internal.flow import Flow, perform
from agentguard.errors import GuardError, InputError
from agentguard.messages import Action, Message, past_calls, text_of
from agentguard.messages.history import GUARD_NOTE
from agentguard.risk.signals import Case, Signal

logger = logging.getLogger("agentguard")

_IDENTIFIER = re.compile(r"(?=.*(?:\d|@))[\w#@.:/+-]{3,100}|[A-Z]{6}")
_NOT_AN_IDENTIFIER = re.compile(
    r"[-+]?\d{1,4}|[-+]?\d+\.\d+|\d{1,4}[-/.:]\d\d?([-/.:T].*)?|\d+[a-z]{1,3}"
)
_ID_NAME = re.compile(r"(?:^|_)ids?$|[a-z]Ids?$")


def unknown_identifiers(messages: Sequence[Message], action: Action) -> str | None:
    """Object to an identifier that neither the instructions, the user nor a tool has given."""
    wanted = [pair for call in action.tool_calls for pair in _identifiers("", call.arguments)]
    if not wanted:
        return None
    given = [text_of(m) for m in messages if m["role"] != "assistant"]
    given = [text for text in given if not text.startswith(GUARD_NOTE)]
    failed = [past for past in past_calls(messages) if not past.succeeded]
    for name, value in wanted:
        # People type an order number with other spaces, dashes or capitals than the system does.
        pattern = r"[\W_]?".join(re.findall(r"[^\W_]", value.lower()))
        mentions = re.compile(rf"(?<!\d){pattern}(?!\d)").search
        # An error such as "No such order A71" only repeats what the model made up.
        echoes = {past.result for past in failed if mentions(past.call.arguments_json.lower())}
        if not mentions("\n".join(text for text in given if text not in echoes).lower()):
            return f"The {name} {value!r} appears nowhere in the conversation."
    return None


def _identifiers(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _identifiers(key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _identifiers(name, item)
    elif type(value) in (str, int) and value != "":
        text = str(value)
        looks_like = (
            isinstance(value, str)
            and _IDENTIFIER.fullmatch(text)
            and not _NOT_AN_IDENTIFIER.fullmatch(text)
        )
        if looks_like or (_ID_NAME.search(name) and len(text) <= 100):
            yield name, text


Check = Callable[[Sequence[Message], Action], str | None]
"""A function of the conversation and the writes that returns an objection, or None."""


def run_checks(checks: Sequence[Check], case: Case) -> Flow[list[Signal]]:
    """Run the `verify` functions until one objects. A function that fails counts as objecting."""
    calls = [case.action.tool_calls[index] for index in case.writes]
    writes = case.action.model_copy(update={"tool_calls": calls})
    for check in checks:
        try:
            answer = yield from perform(check, case.messages, writes.model_copy(deep=True))
            if not isinstance(answer, str | None):
                # True could mean either "right" or "escalate".
                raise InputError(f"it returned {answer!r:.40}, not an objection or None")
        except Exception as error:
            return failed_check(error, case)
        if answer:
            return case.about_writes("check", answer)
    return []


def failed_check(error: BaseException, case: Case) -> list[Signal]:
    """Return the signals for a check that raised an error, and so did not clear the writes."""
    logger.warning("A check failed, so the step escalates: %r", error)
    cause = str(error).rstrip(".") if isinstance(error, GuardError) else type(error).__name__
    return case.about_writes("check_failed", f"A check on the action failed ({cause}).")
