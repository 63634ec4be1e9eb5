"""The full-text index of conversations: SQLite's FTS5, or PostgreSQL's own text search.

A conversation has one row in `search_entries`, and one row of *terms* in `search_terms`. A term is
a word with a letter in front that says where the word stood, so "urefund" is the user's "refund".
The terms come from the stored messages, which are masked already. System prompts are left out,
because every conversation has the same one.

An import indexes its conversations at once. A guard only notes them in the table `unindexed`, so
that recording a step costs no more in a long conversation. `catch_up` indexes those.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from threading import Event
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, cast, column, select, table
from sqlalchemy.dialects.postgresql import TSQUERY

from agentguard.messages import Json
from agentguard.store.conversations import read_stored
from agentguard.store.database import Database, batches, upsert
from agentguard.store.ids import spellings
from agentguard.store.outcomes import attach_outcomes
from agentguard.store.schema import conversations, search_entries, unindexed
from agentguard.store.search_words import searched_text, words_in
from agentguard.traces.conversation import Conversation, instructs

_USERS, _OTHERS, _ID = "u", "o", "i"
_MOST_BYTES = 1_000_000  # PostgreSQL refuses a longer list of terms.
_SHORTEST_PREFIX = 3
_BATCH = 200
_PAUSE_SECONDS = 0.02
_EXCERPT_LENGTH = 160
# An FTS5 table is searched through a hidden column that has the table's own name.
_TERMS = table("search_terms", column("rowid"), column("terms"), column("search_terms"))
_INSERT_TERMS = {
    "sqlite": "INSERT INTO search_terms (rowid, terms) VALUES (?, ?)",
    "postgresql": "INSERT INTO search_terms SELECT %s, array_to_tsvector(string_to_array(%s,' '))",
}


class Query(NamedTuple):
    """What a person typed into the search box. With `by_user`, only the user's messages count.

    A conversation matches if it has every word, or if its id starts with the text. A word of three
    or more characters also matches the start of a longer word, so "refund" finds "refunded".
    """

    text: str
    by_user: bool = False


def index(connection: Connection, changed: Iterable[Conversation]) -> None:
    """Replace the index's entries for these conversations, which the transaction has locked."""
    entries = search_entries
    for part in batches(changed):
        by_id = {conversation.id: conversation for conversation in part}
        for own in (entries, unindexed):  # The database removes an entry's terms with the entry.
            connection.execute(own.delete().where(own.c.conversation.in_(by_id)))
        stored = select(conversations.c.id, conversations.c.time)
        insert = entries.insert().from_select(
            ["conversation", "time"], stored.where(conversations.c.id.in_(by_id))
        )
        added = connection.execute(insert.returning(entries.c.id, entries.c.conversation)).all()
        # FTS5 is quick only if the numbers ascend.
        if rows := [(number, _terms_of(by_id[id])) for number, id in sorted(added)]:
            connection.exec_driver_sql(_INSERT_TERMS[connection.dialect.name], rows)
        attach_outcomes(connection, by_id)


def _terms_of(conversation: Conversation) -> str:
    users: list[str] = []
    others: list[str] = []
    for message in conversation.messages:
        if not instructs(message):
            (users if message["role"] == "user" else others).append(searched_text(message))
    own = words_in(" ".join(users))
    terms = f" {_USERS}".join([_id_term(conversation.id), *own])
    terms = f" {_OTHERS}".join([terms, *words_in(" ".join(others)) - own])
    return terms.encode()[:_MOST_BYTES].decode(errors="ignore").rstrip()


def _id_term(id: str) -> str:
    # In hexadecimal, an id with spaces or punctuation stays one term, and keeps its prefixes.
    return _ID + id.lower().encode().hex()


def index_later(connection: Connection, ids: Iterable[str]) -> None:
    """Note that these conversations have changed, for `catch_up` to index."""
    upsert(connection, unindexed, [{"conversation": id} for id in sorted(set(ids))], keep=True)


def catch_up(database: Database, stop: Event | None = None) -> None:
    """Index the conversations that were recorded or migrated, until done or until `stop` is set."""
    with database.transaction() as connection:
        due = connection.scalars(select(unindexed)).all()
    for part in batches(due, _BATCH):
        if stop and stop.is_set():
            return
        with database.exclusive(part) as connection:
            # Another thread or server may have indexed some of them meanwhile.
            noted = unindexed.delete().where(unindexed.c.conversation.in_(part))
            left = connection.scalars(noted.returning(unindexed.c.conversation)).all()
            index(connection, [own.conversation for own in read_stored(connection, left).values()])
        if len(left) == _BATCH:
            time.sleep(_PAUSE_SECONDS)  # SQLite's other writers get the lock only while it is free.


def matching(connection: Connection, query: Query) -> Select[Any]:
    """Return a query for the `search_entries.id` of each conversation that matches."""
    is_sqlite = connection.dialect.name == "sqlite"
    quote, star, both, either = ('"', "*", " AND ", " OR ") if is_sqlite else ("'", ":*", "&", "|")

    def any_of(terms: Iterable[str], is_prefix: bool) -> str:
        # Terms have only letters, digits and marks, so none needs escaping.
        return f"({either.join(quote + term + quote + star * is_prefix for term in terms)})"

    places = [_USERS] if query.by_user else [_USERS, _OTHERS]
    words = both.join(
        any_of((place + word for place in places), len(word) >= _SHORTEST_PREFIX)
        for word in sorted(words_in(query.text))
    )
    text = either.join(filter(None, [any_of(map(_id_term, spellings(query.text)), True), words]))
    matches: ColumnElement[bool] = (
        _TERMS.c.search_terms.bool_op("MATCH")(text)
        if is_sqlite
        else _TERMS.c.terms.bool_op("@@")(cast(text, TSQUERY))
    )
    return select(_TERMS.c.rowid).where(matches)


def excerpt(messages: Sequence[Json], query: Query) -> Json | None:
    """Return the `index`, the `role` and some `text` of the message with most of the words."""
    sought = words_in(query.text)
    starts = tuple(word for word in sought if len(word) >= _SHORTEST_PREFIX)

    def hits(text: str) -> int:
        own = [word for word in words_in(text) if word in sought or word.startswith(starts)]
        return sum(any(word.startswith(start) for word in own) for start in sought)

    most, best, text = 0, 0, ""
    for at, message in enumerate(messages):
        if message["role"] == "user" or not (query.by_user or instructs(message)):
            own = searched_text(message)
            most, best, text = (n, at, own) if (n := hits(own)) > most else (most, best, text)
            if most == len(sought):
                break
    if not most:
        return None
    half = _EXCERPT_LENGTH // 2
    pieces = range(0, len(text), half)
    start = next((at for at in pieces if hits(text[at : at + half + half // 2])), 0)
    start = text.rfind(" ", max(start - half // 2, 0), start) + 1 or start
    end = start + _EXCERPT_LENGTH
    shown = "…" * bool(start) + " ".join(text[start:end].split()) + "…" * (end < len(text))
    return {"index": best, "role": messages[best]["role"], "text": shown}


def erase_deleted_terms(connection: Connection) -> None:
    """Rewrite SQLite's index, in which a deleted conversation's words are only marked as gone."""
    if connection.dialect.name == "sqlite":
        # FTS5 skips the rewrite if the index is in one piece. A passing row adds a second piece.
        connection.exec_driver_sql("INSERT INTO search_terms (rowid, terms) VALUES (0, 'x')")
        connection.exec_driver_sql("DELETE FROM search_terms WHERE rowid = 0")
        connection.exec_driver_sql("INSERT INTO search_terms (search_terms) VALUES ('optimize')")
