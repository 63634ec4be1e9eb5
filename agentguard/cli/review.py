"""`agentguard review`."""

import getpass
import json
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from agentguard._internal.terminal import printable
from agentguard.cli import options
from agentguard.errors import InputError

if TYPE_CHECKING:
    from agentguard.reviews import Item, ReviewQueue

_SHOWN_MESSAGES = 6
_SHOWN_CHARACTERS = 400
_VERDICTS = "approve (a), pick a candidate (its number), edit (e), reject (r), respond (m)"


def review(
    store: options.Store = None,
    audits: Annotated[bool, Option("--audits", help="Label the random sample instead.")] = False,
    reviewer: Annotated[str | None, Option(help="Your name. By default, your login.")] = None,
    watch: Annotated[bool, Option("--watch", help="Wait for more when none is left.")] = False,
    as_json: Annotated[bool, Option("--json", help="Only list what is waiting.")] = False,
) -> None:
    """Answer pending escalations, oldest first."""
    from agentguard.reviews import ReviewQueue

    queue = ReviewQueue(options.existing_store(store))
    waiting = queue.audits if audits else queue.pending
    if as_json:
        print(json.dumps([item.model_dump(mode="json") for item in waiting(10_000)]))
        return
    skipped: set[str] = set()
    while True:
        item = next((i for i in waiting(len(skipped) + 1) if i.id not in skipped), None)
        if item:
            print(_describe(item, queue.counts()["audits" if audits else "pending"]))
            skipped.add(item.id)
            if not _answer(queue, item, reviewer or getpass.getuser(), audits):
                break
        elif watch:
            time.sleep(1)
        else:
            break
    print(f"\n{_what_is_left(queue)}")


def _what_is_left(queue: "ReviewQueue") -> str:
    from agentguard.reviews.labels import labels_held_back

    kinds = {"pending": "Escalations still waiting", "audits": "Audits to label, with --audits"}
    waiting = [f"{kinds[kind]}: {count:,}." for kind, count in queue.counts().items() if count]
    lines = [*waiting, labels_held_back(queue.store)]
    return "\n".join(filter(None, lines)) or "Nothing more is waiting."


def _describe(item: "Item", waiting: int) -> str:
    from agentguard.traces.dialects import one_line

    lines = ["", f"── conversation {item.conversation_id} ({waiting:,} waiting)"]
    first = [m for m in item.messages[:-_SHOWN_MESSAGES] if m["role"] == "user"][:1]
    for message in first + item.messages[-_SHOWN_MESSAGES:]:
        lines.append(f"{message['role']:<12}{one_line(message)[:_SHOWN_CHARACTERS]}")
    shown = [*map(printable, lines), "", str(item.decision)]
    if doubtful := item.doubtful_argument:
        shown.append(printable(f"least sure  {doubtful[0]} ({doubtful[1]:.2f})"))
    return "\n".join(shown)


def _answer(queue: "ReviewQueue", item: "Item", reviewer: str, is_audit: bool) -> bool:
    """False when the person quits."""
    from agentguard.reviews import AlreadyClosedError

    choices = "right (y), wrong (n)" if is_audit else _VERDICTS
    while True:
        try:
            key = typer.prompt(f"{choices}, skip (s) or quit (q)").strip().lower()
            if key in ("s", "q"):
                return bool(key == "s")
            if is_audit and key in ("y", "n"):
                queue.label(item.id, key == "y", reviewer=reviewer)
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


def _verdict(key: str, item: "Item") -> dict[str, Any] | None:
    calls = item.decision.action.tool_calls
    if key == "a":
        return {"type": "approve"}
    if key.isdecimal():
        return {"type": "pick", "index": int(key) - 1}
    if key == "r":
        return {"type": "reject", "message": typer.prompt("why", "", show_default=False) or None}
    if key == "m" or (key == "e" and not calls):
        return {"type": "respond" if key == "m" else "edit", "message": typer.prompt("message")}
    if key != "e":
        return None
    arguments = [call.arguments for call in calls]
    for at in item.decision.calls_to_review:
        try:
            arguments[at] = json.loads(
                typer.prompt(printable(calls[at].name), json.dumps(arguments[at]))
            )
        except ValueError as error:
            raise InputError(f"That is not JSON ({error}).") from None
    return {"type": "edit", "arguments": arguments}
