"""`agentguard review`: answering escalations and labelling audits in a terminal."""

import getpass
import json
import time
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from agentguard._internal.terminal import printable
from agentguard.cli import options
from agentguard.errors import InputError

if TYPE_CHECKING:
    from agentguard.messages import ToolCall
    from agentguard.reviews import Item, ReviewQueue

_SHOWN_MESSAGES = 6
_SHOWN_CHARACTERS = 400
_LABELS = "right (y), wrong (n)"
_VERDICTS = "approve (a), pick a candidate (its number), edit (e), reject (r), respond (m)"
_VERDICTS_ON_SEVERAL = (
    "approve all (a), pick a candidate (its number), decide each call (e), reject all (r), "
    "respond (m)"
)


def review(
    store: options.Store = None,
    agent: options.Agent = None,
    audits: Annotated[bool, Option("--audits", help="Mark audits right or wrong instead.")] = False,
    reviewer: Annotated[str | None, Option(help="Your name. By default, your login.")] = None,
    watch: Annotated[bool, Option("--watch", help="Wait for more when none is left.")] = False,
    as_json: Annotated[bool, Option("--json", help="Only list what is waiting.")] = False,
) -> None:
    """Answer pending escalations, oldest first."""
    from agentguard.reviews import ReviewQueue

    # An agent that is being watched may not have stored anything yet.
    queue = ReviewQueue(options.existing_store(store, None if watch else agent))
    waiting = partial(queue.audits if audits else queue.pending, agent=agent)
    if as_json:
        print(json.dumps([item.model_dump(mode="json") for item in waiting(10_000)]))
        return
    shown: set[str] = set()
    while True:
        item = next((i for i in waiting(len(shown) + 1) if i.id not in shown), None)
        if item:
            print(_describe(item, queue.counts(agent=agent)["audits" if audits else "pending"]))
            shown.add(item.id)
            if not _answer(queue, item, reviewer or getpass.getuser(), audits):
                break
        elif watch:
            time.sleep(1)
        else:
            break
    print(f"\n{_what_is_left(queue, agent)}")


def _what_is_left(queue: "ReviewQueue", agent: str | None) -> str:
    from agentguard.reviews.labels import labels_held_back

    kinds = {"pending": "Escalations still waiting", "audits": "Audits to label, with --audits"}
    counts = queue.counts(agent=agent)
    waiting = [f"{kinds[kind]}: {count:,}." for kind, count in counts.items() if count]
    lines = [*waiting, labels_held_back(queue.store, agent)]
    return "\n".join(filter(None, lines)) or "Nothing more is waiting."


def _describe(item: "Item", waiting: int) -> str:
    from agentguard.traces.dialects import one_line

    decision = item.decision
    whose = f" of {item.agent}" if item.agent else ""
    lines = ["", f"── conversation {item.conversation_id}{whose} ({waiting:,} waiting)"]
    for message, left_out in item.dialogue:
        lines += [f"{'':<12}({left_out:,} left out)"] * bool(left_out)
        lines.append(f"{message['role']:<12}{one_line(message)}")
    if len(item.since_user) > _SHOWN_MESSAGES:
        lines.append(f"{'':<12}(earlier look-ups left out)")
    for message in item.since_user[-_SHOWN_MESSAGES:]:
        text = one_line(message)
        cut = "…" * (len(text) > _SHOWN_CHARACTERS)
        lines.append(f"{message['role']:<12}{text[:_SHOWN_CHARACTERS]}{cut}")
    unsaid = (s for s in decision.signals if s.message.lower() not in decision.reason.lower())
    notes = [f"evidence    {signal.message}" for signal in unsaid]
    notes += dict.fromkeys(f"record      {own.id}: {own}" for own in item.records.values())
    if not item.can_run:
        notes.append("No request can collect a verdict on this action, so yours is only a label.")
    if doubtful := item.doubtful_argument:
        notes.append(f"least sure  {doubtful[0]} ({doubtful[1]:.2f})")
    return "\n".join([*map(printable, lines), "", str(decision), *map(printable, notes)])


def _answer(queue: "ReviewQueue", item: "Item", reviewer: str, is_audit: bool) -> bool:
    """Ask until the item is closed or skipped. Return False if the reviewer quits."""
    from agentguard.reviews import AlreadyClosedError

    several = len(item.decision.calls_to_review) > 1
    choices = _LABELS if is_audit else _VERDICTS_ON_SEVERAL if several else _VERDICTS
    if item.guard_chose_otherwise:
        print(printable(f"\nThe guard only observed. Label what the agent chose: {item.taken}"))
    while True:
        try:
            key = _key(f"{choices}, skip (s) or quit (q)")
            if key in ("s", "q"):
                return key == "s"
            if is_audit and key in ("y", "n"):
                question = printable(f"Was the guard's choice, {item.decision.action}, right?")
                guard_correct = item.guard_chose_otherwise and typer.confirm(question, None)
                queue.label(item.id, key == "y", reviewer=reviewer, guard_correct=guard_correct)
                return True
            if not is_audit and (verdict := _verdict(key, item)):
                queue.decide(item.id, reviewer=reviewer, **verdict)
                return True
        except typer.Abort:
            return False
        except InputError as error:
            print(printable(str(error)))
            if isinstance(error, AlreadyClosedError):
                return True


def _key(question: str) -> str:
    return str(typer.prompt(question)).strip().lower()


def _verdict(key: str, item: "Item") -> dict[str, Any] | None:
    """Ask for the rest of the verdict that a key stands for. An unknown key gives None."""
    calls = [item.decision.action.tool_calls[at] for at in item.decision.calls_to_review]
    if key.isdecimal():
        return {"type": "pick", "index": int(key) - 1}
    if key != "e":
        return _plain_verdict(key, item)
    if not calls:
        return {"type": "edit", "message": typer.prompt("the text to send instead")}
    if len(calls) == 1:
        return {"calls": [_edit(calls[0])]}
    return {"calls": [_call_verdict(call, item) for call in calls]}


def _call_verdict(call: "ToolCall", item: "Item") -> dict[str, Any]:
    while True:
        key = _key(printable(f"{call}: approve (a), edit (e), reject (r) or respond (m)"))
        if verdict := _edit(call) if key == "e" else _plain_verdict(key, item):
            return verdict


def _plain_verdict(key: str, item: "Item") -> dict[str, Any] | None:
    if key == "a":
        return {"type": "approve"}
    if key == "r":
        note = typer.prompt("why (the model reads this, not the user)", "", show_default=False)
        return {"type": "reject", "message": note or None}
    if key == "m":
        reader = "the model, as the tool's result" if item.answer_is_tool_result else "the user"
        return {"type": "respond", "message": typer.prompt(f"message for {reader}")}
    return None


def _edit(call: "ToolCall") -> dict[str, Any]:
    typed = typer.prompt(printable(call.name), json.dumps(call.arguments))
    try:
        return {"type": "edit", "arguments": json.loads(typed)}
    except ValueError as error:
        raise InputError(f"That is not JSON ({error}).") from None
