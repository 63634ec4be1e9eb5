"""Turning a person's verdicts into the history, and into what runs next."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast
from uuid import uuid4

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
    messages_from_dict,
)

from agentguard import Guard, ToolCall
from agentguard_langgraph.asking import Verdict, ask
from agentguard_langgraph.convert import to_action, with_calls
from agentguard_langgraph.history import KEY, notes_of, reply_as_call, with_notes
from agentguard_langgraph.pending import Pending

MAX_REPEATS = 2


@dataclass
class Review:
    """One paused message. `resolve` may run many times, and depends only on what is stored."""

    pending: Pending
    shown: AIMessage
    """The message as it stands in the history."""
    max_repeats: int = MAX_REPEATS
    answered: Collection[str | None] = ()
    """Calls that other middleware has already dealt with."""
    guard: Guard | None = None
    """If it has a store, the question also goes to the review queue there."""
    history: Sequence[BaseMessage] = ()
    message: AIMessage = field(init=False)
    to_run: list[ToolCall] = field(default_factory=list)
    after: list[BaseMessage] = field(default_factory=list)
    """What follows the message: the results of calls that will not run, or a closing note."""
    next: Literal["tools", "model", "end"] = "end"
    changed: bool = False
    _notes: dict[str, Any] = field(default_factory=dict)

    def resolve(self) -> Review:
        self._notes = {
            k: v for k, v in notes_of(self.shown).items() if k not in ("pending", "withheld")
        }
        self._notes |= {"verdicts": [], "refused": [], "edits": {}}
        self.message = self._candidate(0) if self.pending.withheld else self.shown
        if self.pending.decision.action.tool_calls:
            self._review_calls()
        else:
            self._review_text()
        # A stream shows each id once, and has already shown the stand-in's.
        is_new = self.pending.withheld or "pick" in self._notes["verdicts"]
        self.message = with_notes(self.message, self._notes)
        self.message.id = f"{self.pending.decision.id}-reviewed" if is_new else self.shown.id
        self.message.name = self.shown.name
        return self

    def updates(self) -> list[BaseMessage]:
        replaced = [] if self.message.id == self.shown.id else [RemoveMessage(str(self.shown.id))]
        return [*replaced, self.message, *self.after]

    def _candidate(self, index: int) -> AIMessage:
        return cast(AIMessage, messages_from_dict([self.pending.messages[index]])[0])

    def _ask(self, calls: list[ToolCall]) -> list[Verdict] | None:
        """The verdicts, or None if the person picked a candidate, which has then been taken."""
        inbox = None
        if self.pending.store:
            from agentguard_langgraph.inbox import Inbox

            history = [message for message in self.history if message is not self.shown]
            inbox = Inbox(self.pending, calls, self.guard, history)
        verdicts = ask(self.pending, calls, inbox)
        self._notes["verdicts"] = [verdict.type for verdict in verdicts]
        self.changed = any(verdict.type != "approve" for verdict in verdicts)
        if verdicts[0].type != "pick":
            return verdicts
        self.message = self._candidate(verdicts[0].index or 0)
        self.to_run = to_action(self.message).tool_calls
        self.next = "tools" if self.to_run else "end"
        kept = [(call.name, call.arguments) for call in self.to_run]
        for call in calls:
            if (call.name, call.arguments) not in kept:
                self._refuse(call)
        for call in self.to_run:
            self._notes["edits"][call.id] = (
                f"A reviewer chose this call instead of {self.pending.decision.action}."
            )
        if not verdicts[0].index:
            self._notes["edits"] = {}
        return None

    def _review_text(self) -> None:
        verdicts = self._ask([])
        if not verdicts or verdicts[0].type == "approve":
            return
        verdict = verdicts[0]
        self._refuse(reply_as_call(self.pending.decision.action.text))
        if verdict.type == "reject":
            self.message, self.next = AIMessage("[A reviewer withheld this reply.]"), "model"
            advice = f" {verdict.message}" if verdict.message else ""
            note = f"A reviewer rejected your last reply, so it was not sent.{advice} Answer again."
            self.after = [HumanMessage(note, response_metadata={KEY: {"review": True}})]
        else:
            edit = verdict.edited_action if verdict.type == "edit" else None
            self.message = AIMessage(edit.args["text"] if edit else verdict.message)

    def _review_calls(self) -> None:
        decision = self.pending.decision
        proposed = decision.action.tool_calls
        # Unless other middleware has changed the message, these are the calls proposed.
        calls = to_action(self.message).tool_calls
        repeats = {
            call.id: times for call, times in zip(proposed, self.pending.repeats, strict=True)
        }
        cleared = [call for i, call in enumerate(proposed) if i not in decision.calls_to_review]
        open_calls = [call for call in calls if call.id not in self.answered]
        asked = [call for call in open_calls if call not in cleared and not repeats.get(call.id)]
        gives_up = max(repeats.values()) >= self.max_repeats
        verdicts = self._ask(asked) if asked and not gives_up else []
        if verdicts is None:
            return
        by_id = {call.id: verdict for call, verdict in zip(asked, verdicts, strict=False)}
        final = []
        for call in calls:
            verdict = by_id.get(call.id)
            if verdict and verdict.type == "edit":
                call = self._edit(call, verdict.edited(call))
            final.append(call)
            if call.id in self.answered:
                continue
            if repeats.get(call.id) or gives_up:
                self._answer(
                    call, "Not run: a reviewer has already turned this down. Do not retry it."
                )
            elif verdict and verdict.type == "reject":
                why = f" Their reason: {verdict.message}" if verdict.message else ""
                self._answer(call, f"Not run: a reviewer rejected this call. Do not retry it.{why}")
            elif verdict and verdict.type == "respond":
                self._answer(call, str(verdict.message), "success")
            else:
                self.to_run.append(call)
        self.message = with_calls(self.message, final)
        self.next = "end" if gives_up else "tools" if self.to_run else "model"
        if gives_up:
            closing = "I stopped, because I kept proposing a call that a reviewer had turned down."
            self.after.append(AIMessage(closing, id=str(uuid4())))

    def _edit(self, call: ToolCall, edited: ToolCall) -> ToolCall:
        if edited != call:
            self._refuse(call)
            self._notes["edits"][call.id] = (
                f"A reviewer changed {call} to {edited}, and that is what ran. "
                "Do not retry the first form."
            )
        return edited

    def _refuse(self, call: ToolCall) -> None:
        self._notes["refused"].append(call.model_dump(mode="json"))

    def _answer(
        self, call: ToolCall, text: str, status: Literal["error", "success"] = "error"
    ) -> None:
        self._refuse(call)
        self.after.append(ToolMessage(text, tool_call_id=call.id, name=call.name, status=status))
