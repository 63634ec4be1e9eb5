"""Reviewing one held message, and turning the verdict into the thread's next messages."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, cast
from uuid import uuid4

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
)

from agentguard import Decision, Guard, ToolCall
from agentguard.integration import GUARD_NOTE, Resolution, Verdict, Veto, as_calls, not_run, resolve
from agentguard_langgraph.answers import situation_of
from agentguard_langgraph.convert import load_message, to_action, to_message, to_prompt, with_calls
from agentguard_langgraph.history import KEY, notes_of, with_notes
from agentguard_langgraph.interrupts import ask
from agentguard_langgraph.pending import Pending
from agentguard_langgraph.wakeup import branch_of, place_of_pause

if TYPE_CHECKING:
    from agentguard.reviews import ReviewClient

MAX_REPEATS = 2

_GIVING_UP = "I stopped, because I kept proposing a call that had been turned down."


@dataclass
class Reviewed:
    """What a review changes in the thread.

    Attributes:
        shown: The held message, as it stands in the history.
        message: The message that takes its place.
        to_run: The calls of that message which may run.
        after: What follows the message: the results of calls that do not run, or a closing note.
        next: Where the graph goes next.
        changed: Whether the verdict was anything other than an approval.
    """

    shown: AIMessage
    message: AIMessage
    to_run: list[ToolCall]
    after: list[BaseMessage]
    next: Literal["tools", "model", "end"]
    changed: bool

    def updates(self) -> list[BaseMessage]:
        """Return the update for the graph's messages."""
        replaced = [] if self.message.id == self.shown.id else [RemoveMessage(str(self.shown.id))]
        return [*replaced, self.message, *self.after]


def review(
    pending: Pending,
    history: Sequence[BaseMessage],
    guard: Guard | None,
    max_repeats: int,
    runs_once: bool,
) -> Reviewed:
    """Review the latest AI message in the history. This may pause the graph.

    The result depends only on what is stored, because LangGraph runs this again on every resume.
    `runs_once` says whether the caller makes sure that an approved call starts only once.
    """
    at = next(i for i in reversed(range(len(history))) if isinstance(history[i], AIMessage))
    shown = cast(AIMessage, history[at])
    # Other middleware may already have dealt with some calls.
    answered = {m.tool_call_id for m in history[at:] if isinstance(m, ToolMessage)}
    proposed = _candidate(pending, 0) if pending.withheld else shown
    decision = _as_it_stands(pending.decision, proposed, answered)
    gives_up = bool(decision.blocked_calls) and pending.times_blocked >= max_repeats
    verdict: Verdict | None = not_run("The run has ended.") if gives_up else None
    if not gives_up and (decision.calls_to_review or not decision.action.tool_calls):
        verdict = _ask(pending, decision, [*history[:at], *history[at + 1 :]], guard, runs_once)
    resolution = resolve(decision, verdict)
    message, after = _messages(pending, proposed, resolution, answered)
    # Streams drop a repeated id, so a replacement message needs a new one.
    is_new = pending.withheld or resolution.candidate
    message = with_notes(message, _notes(shown, decision, verdict, resolution))
    message.id, message.name = f"{decision.id}-reviewed" if is_new else shown.id, shown.name
    to_run = [r.call for r in resolution.calls if r.runs and r.call.id not in answered]
    is_changed = bool(resolution.turned_down or resolution.candidate)
    if gives_up:
        return Reviewed(
            shown, message, [], [*after, AIMessage(_GIVING_UP, id=str(uuid4()))], "end", True
        )
    goes_on = resolution.calls or resolution.withheld_text
    return Reviewed(
        shown,
        message,
        to_run,
        after,
        "tools" if to_run else "model" if goes_on else "end",
        is_changed,
    )


def client_of(guard: Guard | None, store: str) -> ReviewClient:
    """Return the guard's review client, or else a new client for the store at this address.

    The guard's client is preferred because the address comes from a checkpoint, which keeps no
    password.
    """
    from agentguard import Store
    from agentguard.reviews import ReviewClient

    return (guard and guard.reviews) or ReviewClient(
        Store.of(store), guard.config if guard else None
    )


def _ask(
    pending: Pending,
    decision: Decision,
    history: list[BaseMessage],
    guard: Guard | None,
    runs_once: bool,
) -> Verdict:
    # A guard with no store queues nothing, but a verdict that is already queued still counts.
    client = client_of(guard, pending.store) if pending.store else None

    prompt = to_prompt(history, pending.tools)

    def submit() -> Verdict | None:
        assert client
        # A kill can lose a step that is already queued. Its new review then replaces the old one.
        place, branch = place_of_pause(runs_once), branch_of(history)
        return client.pause(decision, prompt, "langgraph", place, request=branch)

    return ask(
        decision,
        Veto(pending.rules, prompt, situation_of(history, None, None)),
        client,
        submit if client and guard and guard.reviews else None,
        runs_once,
    )


def _candidate(pending: Pending, index: int) -> AIMessage:
    return load_message(pending.messages[index])


def _as_it_stands(decision: Decision, message: AIMessage, answered: Collection[str]) -> Decision:
    """Return the decision with the calls that the message has now.

    Other middleware may have changed a call, and the reviewer must see what would run.
    """
    proposed = decision.action.tool_calls
    if not proposed:
        return decision
    calls, held = (
        to_action(message).tool_calls,
        {*decision.calls_to_review, *decision.blocked_calls},
    )
    cleared = [call for index, call in enumerate(proposed) if index not in held]
    blocked = {proposed[index].id for index in decision.blocked_calls}
    is_open = [not (call in cleared or call.id in blocked or call.id in answered) for call in calls]
    return decision.model_copy(
        update={
            "action": decision.action.model_copy(update={"tool_calls": calls}),
            "calls_to_review": [index for index, waits in enumerate(is_open) if waits],
            "blocked_calls": [index for index, call in enumerate(calls) if call.id in blocked],
        }
    )


def _messages(
    pending: Pending, proposed: AIMessage, resolution: Resolution, answered: Collection[str]
) -> tuple[AIMessage, list[BaseMessage]]:
    """Return the reviewed message, and the messages that tell the model what did not go ahead."""
    if withheld := resolution.withheld_text:
        # A chat window shows a human message, so the reviewer's note travels in its metadata.
        text = f"{GUARD_NOTE} Your last reply was not sent. Answer again."
        note = HumanMessage(text, response_metadata={KEY: {"note": withheld.note}})
        return AIMessage("[A reviewer withheld this reply.]"), [note]
    base = _candidate(pending, resolution.candidate) if resolution.candidate else proposed
    if not resolution.calls:
        is_edited = resolution.turned_down and not resolution.candidate
        return to_message(resolution.action) if is_edited else base, []
    results: list[BaseMessage] = [
        ToolMessage(
            str(resolved.note),
            tool_call_id=resolved.call.id,
            name=resolved.call.name,
            status="success" if resolved.answered else "error",
        )
        for resolved in resolution.withheld
        if resolved.call.id not in answered
    ]
    return with_calls(base, resolution.action.tool_calls), results


def _notes(
    shown: AIMessage, decision: Decision, verdict: Verdict | None, resolution: Resolution
) -> dict[str, Any]:
    """Return what later steps must know of this review. It is kept in the message's metadata."""
    calls = as_calls(decision.action)
    given: Sequence[Any] = (verdict.calls or [verdict]) if verdict else []
    kept = {k: v for k, v in notes_of(shown).items() if k not in ("pending", "withheld", "held")}
    return kept | {
        "verdicts": [entry.type for entry in given],
        "refused": [calls[index].model_dump(mode="json") for index in resolution.turned_down],
        "blocked": [calls[index].model_dump(mode="json") for index in decision.blocked_calls],
        "edits": {r.call.id: r.note for r in resolution.calls if r.runs and r.note},
    }
