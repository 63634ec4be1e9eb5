"""Telling apart the agents that share a store.

A conversation is an agent's if the agent has a decision or a review in it, or if it was imported
under the agent's name. So a conversation that one agent hands to another belongs to both.
Wherever a function takes an `agent`, None stands for all of them.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, Table, func, select, true, union_all

from agentguard.errors import InputError
from agentguard.store.database import Database, batches, rows_in, upsert
from agentguard.store.schema import conversations, decisions, imported_agents, reviews
from agentguard.traces.conversation import MAX_ID_LENGTH, plain

_TABLES = (decisions, reviews, imported_agents)


def by_agent(table: Table, agent: str | None) -> ColumnElement[bool]:
    """Return the condition that a row of a table with an `agent` column is this agent's."""
    return table.c.agent == plain(agent) if agent else true()


def in_conversations_of(column: ColumnElement[Any], agent: str | None) -> ColumnElement[bool]:
    """Return the condition that a column holds the id of one of this agent's conversations."""
    own = (select(table.c.conversation).where(by_agent(table, agent)) for table in _TABLES)
    return column.in_(union_all(*own)) if agent else true()


def own_ids(database: Database, ids: Iterable[str], agent: str | None) -> set[str]:
    """Return those of these stored conversation ids that are the agent's."""
    query = select(conversations.c.id).where(in_conversations_of(conversations.c.id, agent))
    with database.transaction() as connection:
        return {id for (id,) in rows_in(connection, query, conversations.c.id, ids)}


def names(database: Database) -> list[str]:
    """Return the name of every agent that has something in the store, in order."""
    found = set()
    with database.transaction() as connection:
        for column in (table.c.agent for table in _TABLES):
            # Every page asks. This reads one index entry a name, where DISTINCT would read all.
            name = ""
            while name := connection.scalar(select(func.min(column)).where(column > name)):
                found.add(name)
    return sorted(found)


def checked_name(agent: str) -> str:
    """Return a name that imported conversations can be given, or raise `InputError`."""
    if len(agent) > MAX_ID_LENGTH or not agent.isprintable():
        raise InputError(f"An agent's name has at most {MAX_ID_LENGTH} characters, all printable.")
    return agent


def name_imported(database: Database, ids: Iterable[str], agent: str) -> None:
    """Record that these imported conversations are an agent's."""
    for part in batches(ids):
        with database.exclusive() as connection:
            stored = rows_in(connection, select(conversations.c.id), conversations.c.id, part)
            rows = [{"agent": agent, "conversation": id} for (id,) in stored]
            upsert(connection, imported_agents, rows, keep=True)
