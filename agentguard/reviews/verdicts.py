"""What a reviewer answers, and what that answer means for each call of the action."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import ConfigDict, ValidationError

from agentguard.errors import InputError
from agentguard.messages import Action, Record, Toolbox, ToolCall
from agentguard.risk import Decision
from agentguard.risk.history_signals import as_calls

_FIELD_OWNERS = {"index": "pick", "arguments": "edit", "name": "edit", "replacement": "edit"}


class CallVerdict(Record):
    """A reviewer's answer about one call.

    Attributes:
        type: "approve" runs the call, and "edit" runs it with other `arguments`. After "reject" or
            "respond" it does not run.
        arguments: For "edit", all of the call's new arguments.
        name: For "edit", another tool to call instead.
        message: For "reject", a note to the model. For "respond", the answer.
    """

    model_config = ConfigDict(extra="forbid")

    type: Literal["approve", "edit", "reject", "respond"]
    arguments: dict[str, Any] | None = None
    name: str | None = None
    message: str | None = None

    def applied_to(self, call: ToolCall) -> ToolCall:
        """Return the call as the reviewer left it."""
        if self.type != "edit":
            return call
        edited = ToolCall.from_json(self.name or call.name, self.arguments, call.id)
        return edited.model_copy(update={"provider_fields": call.provider_fields})


class Verdict(Record):
    """A reviewer's answer about a whole action, or about each of its calls.

    Attributes:
        type: "approve", "pick", "edit", "reject" or "respond". With `calls`, it is the type of the
            first entry that is not an approval.
        calls: One verdict for each call under review. The action's other calls go ahead.
        index: For "pick", the position of a candidate, from 0.
        arguments: For "edit", the arguments of each of the action's calls.
        replacement: For "edit", a whole action to take instead.
        message: For "reject", a note to the model. For "respond", the answer. For an "edit" of a
            text, the new text.
        automatic: True if nobody gave this verdict, as when the deadline has passed.
    """

    model_config = ConfigDict(extra="forbid")

    type: Literal["approve", "pick", "edit", "reject", "respond"]
    calls: list[CallVerdict] | None = None
    index: int | None = None
    arguments: list[dict[str, Any]] | None = None
    replacement: Action | None = None
    message: str | None = None
    automatic: bool = False

    @classmethod
    def parse(cls, type: str | None = None, **details: Any) -> Verdict:
        """Build a verdict from a person's input, or raise an error that names the wrong field."""
        if type and details.get("calls") is not None:
            raise InputError("Give either a type for the whole action, or `calls`, but not both.")
        try:
            if details.get("calls") is None:
                return cls.model_validate({"type": type, **details})
            verdict = cls.model_validate({"type": "approve", **details})
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            raise InputError(f"The verdict's {place} is malformed: {fault['msg']}.") from None
        others = (call.type for call in verdict.calls or () if call.type != "approve")
        return verdict.model_copy(update={"type": next(others, "approve")})

    def check(self, decision: Decision, tools: Toolbox) -> None:
        """Raise an error if the verdict does not fit the decision, or an edit is not valid."""
        calls, reviewed = decision.action.tool_calls, decision.calls_to_review
        valid = [index for index, option in enumerate(decision.candidates) if not option.problem]
        self._refuse_stray_fields()
        if self.type == "pick" and self.index not in valid:
            raise InputError(f"That is not one of the valid candidates: pick an index in {valid}.")
        if self.calls is not None and (not calls or len(self.calls) != len(reviewed)):
            raise InputError(
                f"Send one decision for each call under review: {len(reviewed)}, "
                f"not {len(self.calls)}."
            )
        if self.replacement:
            _check_edits(tools, [c for c in self.replacement.tool_calls if c not in calls])
        elif self.type != "pick" and calls:
            self._check_calls(decision, tools)
        elif self.type in ("edit", "respond") and not self.message:
            raise InputError("The message is empty: write one, or reject the action.")

    def _refuse_stray_fields(self) -> None:
        """Raise an error if a field belongs to another type of verdict.

        For example, an approval with `arguments` was meant as an edit, and must not run the call
        unchanged.
        """
        for part in (self, *(self.calls or ())):
            type = "calls" if part is self and self.calls is not None else part.type
            for name, owner in _FIELD_OWNERS.items():
                if getattr(part, name, None) is not None and type != owner:
                    raise InputError(f'`{name}` goes with "{owner}", and not with "{type}".')

    def _check_calls(self, decision: Decision, tools: Toolbox) -> None:
        calls = decision.action.tool_calls
        if self.type == "edit" and self.calls is None:
            if self.arguments is None or len(self.arguments) != len(calls):
                raise InputError(f"Give the arguments of each call: there are {len(calls)}.")
            for index, (call, arguments) in enumerate(zip(calls, self.arguments, strict=True)):
                if index not in decision.calls_to_review and arguments != call.arguments:
                    raise InputError(
                        f"The call to {call.name} is not under review: leave it as it is."
                    )
        for index, verdict in self.by_call(decision).items():
            if verdict.type == "approve" and calls[index].unparsed is not None:
                raise InputError(
                    f"The call to {calls[index].name} cannot be parsed: edit or reject it."
                )
            if verdict.type == "respond" and not verdict.message:
                raise InputError('The message is empty: "respond" needs a "message".')
            if verdict.type == "edit":
                _check_edits(tools, [verdict.applied_to(calls[index])])

    def by_call(self, decision: Decision) -> dict[int, CallVerdict]:
        """Return the verdict on each call under review, by the call's position."""
        reviewed = decision.calls_to_review
        if self.calls is not None:
            return dict(zip(reviewed, self.calls, strict=True))
        assert self.type != "pick"
        edits = dict(enumerate(self.arguments or ()))
        return {
            index: CallVerdict(type=self.type, arguments=edits.get(index), message=self.message)
            for index in reviewed
        }


def _check_edits(tools: Toolbox, calls: Sequence[ToolCall]) -> None:
    for problem in filter(None, map(tools.problem_with_edit, calls)):
        raise InputError(f"The edit is not valid: {problem}.")


def not_run(why: str) -> Verdict:
    """Return an automatic rejection with this reason, for when no reviewer's verdict applies."""
    return Verdict(type="reject", message=why, automatic=True)


DELETED = not_run("Its review was deleted.")
TAKEN = not_run("Its verdict went to another request.")
MAY_HAVE_RUN = not_run(
    "An earlier attempt failed, so this call may have run. It was not run again: check its effect."
)


@dataclass
class ResolvedCall:
    """One call after its review.

    Attributes:
        call: The call, with any edit applied.
        runs: Whether it may run.
        note: What the model should be told about it. It must never be shown to the user.
        answered: True if `note` is a reviewer's answer, which stands in for the call's result.
        why: Why it does not run, in words that the user may see.
    """

    call: ToolCall
    runs: bool = True
    note: str | None = None
    answered: bool = False
    why: str | None = None


@dataclass
class Resolution:
    """What a verdict leads to. Each integration only translates this for its framework.

    Attributes:
        action: The action for the history, including the calls that do not run.
        calls: What happens to each of that action's calls.
        candidate: The position of the candidate that the action is, or was edited from.
        turned_down: The positions of the proposed calls that were not accepted as they stood.
            A proposed text counts as position 0.
        withheld_text: Set if the action is a text that must not be sent. It has the note on why.
    """

    action: Action
    calls: list[ResolvedCall] = field(default_factory=list)
    candidate: int = 0
    turned_down: list[int] = field(default_factory=list)
    withheld_text: ResolvedCall | None = None

    @property
    def withheld(self) -> list[ResolvedCall]:
        """The calls, or the text, that do not go ahead."""
        return [self.withheld_text] if self.withheld_text else [c for c in self.calls if not c.runs]

    @property
    def runnable(self) -> Action | None:
        """The part of the action that may go ahead, or None if no part may."""
        if not self.withheld:
            return self.action
        calls = [resolved.call for resolved in self.calls if resolved.runs]
        return self.action.model_copy(update={"tool_calls": calls}) if calls else None

    @property
    def answer(self) -> Action | None:
        """What the reviewer answered in place of calls, as a reply to the user."""
        answers = dict.fromkeys(str(resolved.note) for resolved in self.calls if resolved.answered)
        return Action(text="\n\n".join(answers)) if answers else None

    @property
    def notes(self) -> str | None:
        """Everything that the model should be told about this review, as one text."""
        noted = [resolved for resolved in (*self.calls, self.withheld_text) if resolved]
        return " ".join(f"{r.call.name}: {r.note}" for r in noted if r.note) or None


def resolve(decision: Decision, verdict: Verdict | None) -> Resolution:
    """Work out what runs. The verdict is None if the gate blocked calls and asked about none.

    A verdict that rejects or answers the whole action stops all of its calls. Verdicts on single
    calls leave the other calls free to run. A call that the gate blocked never runs.
    """
    verdict = verdict or Verdict(type="approve")
    if verdict.type == "pick" and verdict.index:
        resolution = _replaced(decision, decision.candidates[verdict.index].action, verdict.index)
    elif verdict.replacement:
        resolution = _replaced(decision, verdict.replacement, 0)
    else:
        verdict = Verdict(type="approve") if verdict.type == "pick" else verdict
        resolution = (_calls if decision.action.tool_calls else _text)(decision, verdict)
    blocked = [_meaning(decision.action.tool_calls[index]) for index in decision.blocked_calls]
    for resolved in resolution.calls:
        if _meaning(resolved.call) in blocked:
            resolved.runs, resolved.why = False, "It is not allowed."
            resolved.note = f"Not run. {decision.feedback}"
    return resolution


def _meaning(call: ToolCall) -> tuple[str, dict[str, Any]]:
    return call.name, call.arguments


def _replaced(decision: Decision, action: Action, candidate: int) -> Resolution:
    proposed, kept = decision.action, list(map(_meaning, action.tool_calls))
    dropped = [i for i in decision.calls_to_review if _meaning(proposed.tool_calls[i]) not in kept]
    note = f"A reviewer chose this call instead of {proposed}."
    calls = [ResolvedCall(call, note=note) for call in action.tool_calls]
    return Resolution(action, calls, candidate, dropped if proposed.tool_calls else [0])


def _text(decision: Decision, verdict: Verdict) -> Resolution:
    proposed = decision.action
    if verdict.type == "reject":
        (call,) = as_calls(proposed)
        return Resolution(
            proposed, turned_down=[0], withheld_text=_rejected(call, verdict, verdict)
        )
    if verdict.type == "approve" or verdict.message == proposed.content:
        return Resolution(proposed)
    return Resolution(Action(text=verdict.message or ""), turned_down=[0])


def _calls(decision: Decision, verdict: Verdict) -> Resolution:
    verdicts, calls, turned_down = verdict.by_call(decision), [], []
    stops_all = verdict.calls is None and verdict.type in ("reject", "respond")
    for index, call in enumerate(decision.action.tool_calls):
        own = verdicts.get(index)
        if own is None:
            why = "Another call of the same action was turned down."
            resolved = ResolvedCall(call, False, f"Not run. {why}", why=why)
            calls.append(resolved if stops_all else ResolvedCall(call))
            continue
        if own.type == "reject":
            resolved = _rejected(call, own, verdict)
        elif own.type == "respond":
            resolved = ResolvedCall(call, False, own.message, True, "A reviewer answered instead.")
        elif (edited := own.applied_to(call)) != call:
            note = (
                f"A reviewer changed {call} to {edited}, and that is what ran. "
                "Do not retry the first form."
            )
            resolved = ResolvedCall(edited, note=note)
        else:
            resolved = ResolvedCall(call)
        calls.append(resolved)
        turned_down += [index] * bool(resolved.note)
    action = decision.action.model_copy(
        update={"tool_calls": [resolved.call for resolved in calls]}
    )
    return Resolution(action, calls, turned_down=turned_down)


def _rejected(call: ToolCall, own: CallVerdict | Verdict, whole: Verdict) -> ResolvedCall:
    if whole.automatic:
        return ResolvedCall(
            call, False, f"Not run this time. {own.message} Do not retry it.", why=own.message
        )
    reason = f" Their reason, which is not for the user: {own.message}" if own.message else ""
    note = f"Not run: a reviewer rejected it. Do not retry it.{reason}"
    return ResolvedCall(call, False, note, why="A reviewer rejected it.")
