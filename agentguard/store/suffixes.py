"""Two sources can each count their conversations from 1, so a taken id gets a suffix.

The suffix is the hash of one of the conversation's own rows or prefixes. So a longer copy finds it
again, whatever has been deleted since.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from itertools import accumulate

from sqlalchemy import Connection, select

from agentguard.messages import Json
from agentguard.store.database import rows_in, upsert
from agentguard.store.schema import links, transcripts
from agentguard.traces.conversation import digest, split_suffix
from agentguard.traces.redaction import masked_id

_BARE = "bare "


def link_suffixed(connection: Connection, ids: Iterable[str], now: float) -> None:
    rows = [
        {"key": _BARE + masked_id(bare), "conversation": bare + suffix, "time": now}
        for bare, suffix in map(split_suffix, ids)
        if suffix
    ]
    upsert(connection, links, rows, keep=True)


def suffixed(connection: Connection, ids: Iterable[str]) -> dict[str, list[str]]:
    """For those that have any, the conversations that came with this id and got a suffix."""
    names = {_BARE + masked_id(id): id for id in ids}
    found: dict[str, list[str]] = {}
    query = select(links.c.key, links.c.conversation)
    for key, conversation in rows_in(connection, query, links.c.key, names):
        found.setdefault(names[key], []).append(conversation)
    return found


def offered(hashes: Iterable[str]) -> list[str]:
    return ["", *(f"~{hash[:8]}" for hash in hashes)]


def offered_to_chat(messages: list[Json]) -> list[str]:
    return offered(accumulate(map(digest, messages), lambda *pair: digest(pair)))


def chosen(suffixes: list[str], is_copy: Mapping[str, bool]) -> str:
    """That of an earlier copy, or else the first that is free. `is_copy` has the taken ones."""
    fitting = [suffix for suffix in reversed(suffixes) if is_copy.get(suffix)]
    fitting += [suffix for suffix in suffixes if suffix not in is_copy]
    return fitting[0] if fitting else f"~{os.urandom(4).hex()}"


def for_table(
    connection: Connection, steps: Mapping[str, list[str]], rivals: Mapping[str, list[str]]
) -> dict[str, str]:
    """By each id of a table: `steps` has its rows' ids, and `rivals` its stored forms."""
    offers = {name: offered(own) for name, own in steps.items()}
    names = {id: name for name in steps for id in rivals[name]}
    wanted = [id for id, name in names.items() if split_suffix(id)[1] in offers[name]]
    copies: dict[str, dict[str, bool]] = {name: {} for name in steps}
    query = select(transcripts.c.conversation, transcripts.c.steps)
    for id, packed in rows_in(connection, query, transcripts.c.conversation, wanted):
        stored, own = {row[0] for row in packed["steps"]} if packed else {""}, steps[names[id]]
        is_copy = stored.issubset(own) or stored.issuperset(own)
        verdicts, suffix = copies[names[id]], split_suffix(id)[1]
        verdicts[suffix] = is_copy and verdicts.get(suffix, True)  # It may be there masked too.
    return {name: chosen(offers[name], copies[name]) for name in steps}
