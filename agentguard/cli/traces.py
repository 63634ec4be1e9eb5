"""`agentguard import`, `export` and `delete`."""

import json
import math
import os
import shutil
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from agentguard._internal.folders import model_cache_folder
from agentguard._internal.terminal import printable
from agentguard.cli import options
from agentguard.errors import InputError

if TYPE_CHECKING:
    from agentguard.store import ImportReport, Store
    from agentguard.traces import Conversation

_DAY = 86_400
_YEAR_1980 = 315_532_800
_PREVIEW_MESSAGES = 20
_PREVIEW_WIDTH = 200

Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        help="MEANING=FIELD, where FIELD is a column or a path such as log.turns. The meanings are "
        "id, messages, role, text, request, reply, time, version, message_id and parent.",
    ),
]
Roles = Annotated[
    list[str] | None, Option("--role", help="NAME=user, for a role with an unusual name.")
]
DayFirst = Annotated[
    bool | None, Option("--day-first/--month-first", help="How to read a date such as 01/02/2026.")
]
Encoding = Annotated[str | None, Option(help="Such as cp1252, for a file that is not Unicode.")]
SharedIds = Annotated[
    bool, Option("--shared-ids", help="A numbered id means one conversation in every table.")
]


def read_into(
    store: "Store",
    files: list[Path],
    redact: str | None,
    column: list[str] | None,
    role: list[str] | None,
    **rest: Any,
) -> "ImportReport":
    """Import files into a store, and print each bad record and each warning."""
    with options.status() as show:
        report = store.import_files(
            files,
            redact=redact,
            progress=lambda so_far: show(f"Read {len(so_far.ids):,} conversations"),
            columns=options.pairs(column, "--column"),
            roles=options.pairs(role, "--role"),
            **rest,
        )
    for fault in report.faults:
        print(f"agentguard: {printable(str(fault))}", file=sys.stderr)
    if unlisted := report.bad_records - len(report.faults):
        print(f"agentguard: and {unlisted:,} more bad records", file=sys.stderr)
    for warning in report.warnings:
        print(f"agentguard: warning: {printable(warning)}", file=sys.stderr)
    if suffixed := report.suffixed:
        print(
            f"agentguard: ids that were already taken, and got a suffix: {len(suffixed):,}, "
            f"such as {suffixed[0]!r}. Use the suffix in outcomes and deletes. "
            "If one table continues the conversations of another, give --shared-ids.",
            file=sys.stderr,
        )
    if not report.ids and not report.bad_records:
        raise InputError(
            f"{report.without_content} model calls were found, but no messages in them. If the "
            "files have none, turn on content capture in the instrumentation."
            if report.without_content
            else "These files hold no conversation, and no span of a model call."
        )
    return report


def import_(
    files: Annotated[
        list[Path] | None, Argument(help="Files and folders, perhaps gzipped. - is standard input.")
    ] = None,
    store: options.Store = None,
    agent: Annotated[str | None, Option(help="The agent that had these conversations.")] = None,
    redact: options.Redact = None,
    column: Columns = None,
    role: Roles = None,
    day_first: DayFirst = None,
    encoding: Encoding = None,
    shared_ids: SharedIds = False,
    preview: Annotated[
        bool, Option("--preview", help="Show how the files would be read, and store nothing.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Read traces and chat logs into the store."""
    from agentguard.store import Store, temporary_store

    if not files and sys.stdin.isatty():
        raise InputError("There is nothing to import: name files or folders, or pipe one in.")
    reading = {"day_first": day_first, "encoding": encoding, "shared_ids": shared_ids}
    with temporary_store() if preview else nullcontext(Store(store)) as target:
        report = read_into(
            target, files or [Path("-")], redact, column, role, agent=agent, **reading
        )
        first = next(target.conversations(), None) if preview else None
    counts = {"conversations": len(report.ids)}
    if preview:
        counts["messages"] = report.new_messages
    else:
        counts |= {"new_conversations": report.new_conversations}
        counts |= {"new_messages": report.new_messages}
    counts["bad_records"] = report.bad_records
    if as_json:
        details = {
            "formats": report.formats,
            "suffixed": report.suffixed,
            "faults": [fault._asdict() for fault in report.faults],
            "warnings": report.warnings,
        }
        print(json.dumps(counts | details | ({"first": first.to_json()} if first else {})))
    else:
        if preview:
            print(f"format: {', '.join(report.formats) or 'unknown'}")
        print(", ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in counts.items()))
        if first:
            _show(first)
    if report.bad_records:
        raise typer.Exit(1)


def _show(conversation: "Conversation") -> None:
    from agentguard.traces.dialects import one_line

    print(f"\nThe first conversation, {printable(conversation.id)}:")
    for message in conversation.messages[:_PREVIEW_MESSAGES]:
        text = one_line(message)
        shortened = text if len(text) <= _PREVIEW_WIDTH else f"{text[:_PREVIEW_WIDTH]}..."
        print(f"  {message['role']}: {printable(shortened)}")
    if (rest := len(conversation.messages) - _PREVIEW_MESSAGES) > 0:
        print(f"  and {rest:,} more messages")
    print("\nThis is a preview, so nothing was stored.")


def export(
    ids: Annotated[list[str] | None, Argument(help="Only these conversations.")] = None,
    store: options.Store = None,
    agent: options.Agent = None,
    since: Annotated[str | None, Option(help="Only from this date or time on.")] = None,
    decisions: Annotated[bool, Option("--decisions", help="Add the guard's decisions.")] = False,
) -> None:
    """Write the stored conversations as JSON Lines, with their verdicts, labels and outcomes."""
    from agentguard.reviews.export import exported

    if ids and since:
        raise InputError("Give ids or --since, not both.")
    start = start_of(since)
    source = options.existing_store(store, agent)
    _check_agent(source, ids, agent)
    try:
        chosen = source.conversations(ids or source.ids(start, agent=agent))
        for record in exported(source, chosen, agent, decisions):
            print(json.dumps(record))
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as head, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    if missing := set(ids or ()) - source.resolve(ids or ()).keys():
        raise InputError(f"There is no conversation {min(missing)!r}.")


def start_of(since: str | None) -> float | None:
    """Read the value of --since as seconds since 1970."""
    from agentguard.traces.formats.times import seconds_of

    start = seconds_of(since)
    if since and (start or 0) < _YEAR_1980:
        raise InputError(f"--since {since} names no day: write it as 2026-12-31.")
    return start


def _check_agent(store: "Store", ids: list[str] | None, agent: str | None) -> None:
    """Raise `InputError` if one of these ids names a conversation that is not the agent's."""
    from agentguard.store.agents import own_ids

    stored = set(store.resolve(ids).values()) if ids and agent else set()
    if others := stored - own_ids(store.database, stored, agent):
        raise InputError(f"The conversation {min(others)!r} is not one of the agent {agent!r}.")


def _older_ids(store: "Store", days: float, agent: str) -> set[str]:
    """Return the ids of the agent's conversations that are older than this many days."""
    if not days > 0:
        raise InputError(f"--older-than is {days}: give a number of days above 0.")
    # All ids are read first, so that a conversation which arrives meanwhile does not look old.
    return set(store.ids(agent=agent)) - set(store.ids(time.time() - days * _DAY, agent=agent))


def _days(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise InputError(f"--keep is {text!r}: give a number of days above 0, or 'all'.")


def delete(
    ids: Annotated[list[str] | None, Argument(help="The conversations.")] = None,
    store: options.Store = None,
    agent: options.Agent = None,
    older_than: Annotated[
        float | None, Option(help="Delete what is older than this many days.")
    ] = None,
    keep: Annotated[
        str | None, Option(help="From now on, keep conversations for this many days, or 'all'.")
    ] = None,
    exact: Annotated[
        bool, Option("--exact", help="Keep conversations whose id differs only by a suffix.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Delete conversations, with their decisions and reviews."""
    from agentguard.store.cache import forget_in_user_cache

    if not ids and older_than is None and keep is None:
        raise InputError("Say what to delete: ids, --older-than DAYS or --keep DAYS.")
    if agent and keep is not None:
        raise InputError("--keep holds for the whole store: give --agent '', or use --older-than.")
    days = None if keep is None or keep.lower() == "all" else _days(keep)
    source = options.existing_store(store, agent)
    _check_agent(source, ids, agent)
    for id in ids or ():
        if not source.resolve([id]) and (exact or not source.suffixed([id])):
            raise InputError(f"There is no conversation {id!r}, so nothing was deleted.")
    old = _older_ids(source, older_than, agent) if agent and older_than is not None else set()
    count = source.delete(*ids or (), older_than_days=None if agent else older_than, exact=exact)
    count += source.delete(*old, exact=True)
    forget_in_user_cache(ids or ())
    if count:  # A system prompt can be about the user whose conversation is deleted.
        shutil.rmtree(model_cache_folder("prompts"), ignore_errors=True)
    if keep is not None:
        count += source.keep_for(days)
    print(json.dumps({"deleted": count}) if as_json else f"conversations deleted: {count:,}")
