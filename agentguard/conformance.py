"""Checking that a provider accepts what the guard sends, with a report that is safe to share.

The report holds only words and numbers from this module and from `models.quirks`. It never holds
an address, a key, a model's name, a provider's message or anything that the model wrote.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from agentguard._internal.flow import perform, run
from agentguard.errors import GuardError
from agentguard.messages import Action, Json, Record, ToolCall
from agentguard.models import Meter, Model, Prompt, Request, Sample, quirks
from agentguard.models.remote.hosted import HostedModel, Native
from agentguard.selection import Reader

_REFUND = {
    "name": "refund",
    "description": "Refund one order.",
    "parameters": {
        "type": "object",
        "properties": {"order": {"type": "string"}, "amount": {"type": "integer"}},
        "required": ["order", "amount"],
    },
}
_ASK = [{"role": "user", "content": "Refund order A for 5 and order B for 7, both at once."}]
_MAX_TOKENS = 2048
_CLUES = (
    "signature", "reasoning", "thinking", "tool_use", "tool_result", "tool_call", "function_call",
    "finish_reason", "broke off", "not JSON", "format", "rate limit", "quota", "API key", "empty",
)  # fmt: skip
"""Words of an error message that the report may repeat."""


class Check(Record):
    """The outcome of one probe. `works` is None when the probe could not tell."""

    works: bool | None
    detail: str = ""


class ConformanceReport(Record):
    """What an endpoint accepted. `provider` is its entry in `quirks.PROVIDERS`, or "unlisted"."""

    version: int = 1
    agentguard: str
    provider: str
    format: str
    checks: dict[str, Check]

    @property
    def passed(self) -> bool:
        """Whether no check failed."""
        return all(check.works is not False for check in self.checks.values())


def check_conformance(model: Model) -> ConformanceReport:
    """Take a model through a tool call and each verdict, streamed and not. No tool is run.

    This makes about fifteen small requests, which the provider bills.
    """
    checks = {"votes are warm": _outcome(partial(_votes, model))}
    for stream in (False, True):
        first = cache(partial(_first_turn, model, stream))
        how = "streamed" if stream else "whole"
        checks[f"{how}: a tool call"] = began = _outcome(partial(_calls, first))
        checks[f"{how}: usage is reported"] = (
            _outcome(partial(_usage, first)) if began.works else _SKIPPED
        )
        for name, verdict in _VERDICTS.items():
            goes_on = partial(_goes_on, model, first, verdict)
            checks[f"{how}: goes on after {name}"] = _outcome(goes_on) if began.works else _SKIPPED
    hosted = model if isinstance(model, HostedModel) else None
    return ConformanceReport(
        agentguard=version("agentguard"),
        provider=(hosted and quirks.entry_at(hosted.serving[0])) or "unlisted",
        format=hosted.codec.NAME if hosted else "other",
        checks=checks,
    )


_SKIPPED = Check(works=None, detail="it needs a tool call")
_FirstTurn = Callable[[], tuple[Sample, Action, Meter]]


def _edited(calls: list[ToolCall]) -> list[ToolCall]:
    return [
        call.model_copy(update={"arguments": {**call.arguments, "amount": 1}}) for call in calls
    ]


_VERDICTS: dict[str, Callable[[list[ToolCall]], list[ToolCall] | None]] = {
    "an approval": list,
    "an edit": _edited,
    "one call is withheld": lambda calls: calls[1:] or None,
    "all calls are withheld": lambda calls: [],
}
"""For each verdict, the calls that go ahead. None means that the verdict needs more calls."""


def _outcome(check: Callable[[], Check]) -> Check:
    try:
        return check()
    except Exception as error:
        status = getattr(error, "status_code", None)
        patterns = quirks.PARAMETER_IN_ERROR | {clue: clue for clue in _CLUES}
        named = [name for name, pattern in patterns.items() if re.search(pattern, str(error), re.I)]
        kind = (
            "an answer that the guard cannot use" if isinstance(error, GuardError) else "no answer"
        )
        detail = f"status {status}" if isinstance(status, int) else kind
        return Check(works=False, detail=detail + (f", about {', '.join(named)}" if named else ""))


def _draw(model: Model, messages: list[Json], **options: Any) -> tuple[list[Sample], Request]:
    request = Request(Prompt.checked(messages, [_REFUND]), max_tokens=_MAX_TOKENS, **options)
    return run(perform(model.sample, request)).samples, request


def _votes(model: Model) -> Check:
    samples, _ = _draw(model, _ASK, n=3, first=1)
    warm = sum(not sample.cold for sample in samples)
    return Check(works=warm == 3, detail=f"{warm} of 3 arrived warm")


def _first_turn(model: Model, stream: bool) -> tuple[Sample, Action, Meter]:
    (sample,), request = _draw(model, _ASK, stream=stream, unguarded=True)
    return sample, Reader(request.prompt.tools).read(sample).action, request.meter


def _calls(first: _FirstTurn) -> Check:
    sample, action, _ = first()
    if not action.tool_calls:
        return Check(works=None, detail="the model called no tool")
    return Check(works=sample.finished, detail="" if sample.finished else "it was cut off")


def _usage(first: _FirstTurn) -> Check:
    return Check(works=first()[2].tokens > 0)


def _goes_on(
    model: Model, first: _FirstTurn, verdict: Callable[[list[ToolCall]], list[ToolCall] | None]
) -> Check:
    """Rewrite the answer as `wrap` would after the verdict, and send it back as history."""
    sample, action, _ = first()
    calls = verdict(action.tool_calls)
    if calls is None:
        return Check(works=None, detail="the model made only one call")
    text = action.text if calls else f"{action.text}\n\nThe calls were withheld.".lstrip()
    action = action.model_copy(update={"text": text, "tool_calls": calls})
    if isinstance(model, HostedModel) and isinstance(sample.native, Native):
        action = model.codec.read_reply(model.codec.with_action(sample.native.reply, action))[
            0
        ].action
    said = action.to_message()
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": "Refunded."}
        for call in said.get("tool_calls", ())
    ]
    following = results or [{"role": "user", "content": "Never mind."}]
    return Check(works=bool(_draw(model, [*_ASK, said, *following], unguarded=True)[0]))
