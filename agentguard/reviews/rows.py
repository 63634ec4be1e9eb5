"""The queue's rows, and the changes that need no reviewer."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from agentguard.messages import Json, text_of
from agentguard.models import Message
from agentguard.reviews.items import Item
from agentguard.risk import Decision
from agentguard.store.database import rows_in, upsert
from agentguard.store.schema import decisions, reviews
from agentguard.traces import Step
from agentguard.traces.conversation import digest

HELD = "request"
_CONTEXT_MESSAGES = 16
_GRACE_SECONDS = 5

CLOSED = {"delivered": True, "waiting": None}


def new_row(masked: Decision, messages: list[Json], tools: Sequence[Any], now: float) -> Json:
    earlier = [m for m in messages[:-_CONTEXT_MESSAGES] if m["role"] == "user"]
    called = {call.name for c in masked.candidates for call in c.action.tool_calls}
    return {
        "id": masked.id,
        "conversation": masked.conversation_id,
        "created": now,
        "status": "audit",
        "delivered": True,
        "sampled": masked.sampled,
        "decision": masked.model_dump(mode="json", exclude={"tree"}),
        "context": {
            "messages": earlier[:1] + messages[-_CONTEXT_MESSAGES:],
            "tools": [tool for tool in tools if tool["function"]["name"] in called],
        },
    }


def item_of(row: Any) -> Item:
    fields = {**row._mapping, **row.context, **(row.waiting or {})}
    fields["conversation_id"] = row.conversation
    return Item(**{name: fields[name] for name in Item.model_fields})


def user_keys(messages: Sequence[Message]) -> list[str]:
    return [digest(text_of(message)) for message in messages if message["role"] == "user"]


def superseded_by(messages: Sequence[Message]) -> ColumnElement[bool]:
    """The user has spoken since: there are more turns or, in a trimmed history, a later one."""
    said = user_keys(messages)
    passed = list(set(said[-20:-1]) - set(said[-1:]))
    return (reviews.c.user_turns < len(said)) | reviews.c.history.in_(passed)


def expire(connection: Connection) -> None:
    now = time.time()
    unanswered = (reviews.c.status == "pending") & (reviews.c.deadline < now)
    # A paused thread can collect its verdict at any time. A request that has gone cannot.
    uncollected = (reviews.c.source == HELD) & (reviews.c.deadline < now - _GRACE_SECONDS)
    _close(connection, unanswered | uncollected, "expired")


def void(connection: Connection, which: ColumnElement[bool]) -> None:
    _close(connection, which, "voided")


def _close(connection: Connection, which: ColumnElement[bool], status: str) -> None:
    which = reviews.c.delivered.is_(False) & which
    # Looked for first, so that a reader takes the write lock only when it has to.
    if connection.scalar(select(reviews.c.id).where(which).limit(1)):
        connection.execute(reviews.update().where(which).values(**CLOSED, status=status))


def follow(connection: Connection, ids: list[str]) -> None:
    """These reviews take their steps' conversation, which may not be the one that the agent had."""
    home = select(decisions.c.conversation).where(decisions.c.id == reviews.c.id).scalar_subquery()
    astray = reviews.update().where(reviews.c.id.in_(ids), reviews.c.conversation != home)
    connection.execute(astray.values(conversation=home))


def after_steps(connection: Connection, steps: list[tuple[Step, Decision]]) -> None:
    """Queue the steps that were drawn for an audit, and void what the user has moved on from."""
    audits = [
        new_row(d, step.inputs, step.tools or (), step.end or 0) for step, d in steps if d.sampled
    ]
    upsert(connection, reviews, audits, keep=True)
    if joined := [d.id for step, d in steps if step.trace not in ("", d.conversation_id)]:
        follow(connection, joined)
    waiting = select(reviews.c.id, reviews.c.conversation).where(reviews.c.delivered.is_(False))
    homes = {decision.conversation_id for _, decision in steps}
    busy = {row.conversation for row in rows_in(connection, waiting, reviews.c.conversation, homes)}
    for step, decision in steps:
        if decision.conversation_id in busy:
            earlier = superseded_by(step.inputs) & (reviews.c.created < step.start)
            void(connection, (reviews.c.conversation == decision.conversation_id) & earlier)
