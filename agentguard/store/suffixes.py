"""Telling apart different conversations that come with the same id.

Two sources can each count their conversations from 1, so the second "7" is stored under an id such
as "7~1a2b3c4d". The suffix is a hash of one of the conversation's rows, or of its first messages. A
longer copy that is imported later so finds the same suffix, whatever has been deleted since.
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
    """Record which of these ids have a suffix, so that `suffixed` finds them by the bare id."""
    rows = [
        {"key": _BARE + masked_id(bare), "conversation": bare + suffix, "time": now}
        for bare, suffix in map(split_suffix, ids)
        if suffix
    ]
    upsert(connection, links, rows, keep=True)


def suffixed(connection: Connection, ids: Iterable[str]) -> dict[str, list[str]]:
    """Map each bare id to its stored forms with a suffix, leaving out ids that have none."""
    names = {_BARE + masked_id(id): id for id in ids}
    found: dict[str, list[str]] = {}
    query = select(links.c.key, links.c.conversation)
    for key, conversation in rows_in(connection, query, links.c.key, names):
        found.setdefault(names[key], []).append(conversation)
    return found


def offered(hashes: Iterable[str]) -> list[str]:
    """Return the suffixes that a conversation may take: the empty one, then one for each hash."""
    return ["", *(f"~{hash[:8]}" for hash in hashes)]


def offered_to_chat(messages: list[Json]) -> list[str]:
    """Return the suffixes that a list of messages may take, one for each of its prefixes."""
    return offered(accumulate(map(digest, messages), lambda *pair: digest(pair)))


def chosen(suffixes: list[str], is_copy: Mapping[str, bool]) -> str:
    """Choose the suffix of an earlier copy of a conversation, or else the first free suffix.

    `is_copy` has each suffix that is taken, and whether a copy of this conversation took it.
    """
    fitting = [suffix for suffix in reversed(suffixes) if is_copy.get(suffix)]
    fitting += [suffix for suffix in suffixes if suffix not in is_copy]
    return fitting[0] if fitting else f"~{os.urandom(4).hex()}"


def for_table(
    connection: Connection, steps: Mapping[str, list[str]], rivals: Mapping[str, list[str]]
) -> dict[str, str]:
    """Choose a suffix, perhaps the empty one, for each conversation id in an imported table.

    By conversation id, `steps` has the ids of the table's rows, and `rivals` has the stored
    conversations that came with the same id.
    """
    offers = {name: offered(own) for name, own in steps.items()}
    names = {id: name for name in steps for id in rivals[name]}
    wanted = [id for id, name in names.items() if split_suffix(id)[1] in offers[name]]
    copies: dict[str, dict[str, bool]] = {name: {} for name in steps}
    query = select(transcripts.c.conversation, transcripts.c.steps)
    for id, packed in rows_in(connection, query, transcripts.c.conversation, wanted):
        stored, own = {row[0] for row in packed["steps"]} if packed else {""}, steps[names[id]]
        is_copy = stored.issubset(own) or stored.issuperset(own)
        verdicts, suffix = copies[names[id]], split_suffix(id)[1]
        verdicts[suffix] = is_copy and verdicts.get(suffix, True)  # A masked form may exist too.
    return {name: chosen(offers[name], copies[name]) for name in steps}
