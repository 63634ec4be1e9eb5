"""Filing conversations and steps: which conversation each belongs to, and what is new in it."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection, select

from agentguard.models.tool_prompt import text_of
from agentguard.store import schema
from agentguard.store.database import batches, rows_in, upsert
from agentguard.store.packing import pack, unpack
from agentguard.store.schema import conversations, links, transcripts
from agentguard.traces import joining
from agentguard.traces.assembler import assemble, in_order
from agentguard.traces.conversation import Conversation, Json, Step, as_id, digest, plain

_OPENING_LENGTH = 300
_TRACE = "trace "
WHOLE = select(conversations, transcripts).join(
    transcripts, transcripts.c.conversation == conversations.c.id
)


def conversation_of(row: Any) -> Conversation:
    return Conversation(row.id, row.messages, row.extras, row.started, row.ended, row.version)


@dataclass
class _File:
    conversation: Conversation
    named: bool = True
    packed: Json | None = None
    arrived: list[Step] = field(default_factory=list)
    changed: bool = False
    stored: bool = False


class Filing:
    """One batch, inside an exclusive transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._files: dict[str, _File] = {}
        self._by_trace: dict[str, str] = {}
        self._heads = joining.Heads()
        self._now = time.time()
        self.homes: dict[str, str] = {}
        """The conversation of each step."""
        self.seen: set[str] = set()
        self.merged: set[str] = set()
        self.new_conversations = self.new_messages = 0

    def add(self, items: list[Conversation | Step]) -> Filing:
        whole = [item for item in items if isinstance(item, Conversation)]
        self._load(as_id(conversation.id) for conversation in whole)
        for conversation in whole:
            self._add_whole(replace(conversation, id=as_id(conversation.id)))
        self._add_steps([item for item in items if isinstance(item, Step)])
        self._save()
        return self

    def _load(self, ids: Iterable[str]) -> None:
        for row in rows_in(
            self._connection, WHOLE, conversations.c.id, set(ids) - self._files.keys()
        ):
            self._files[row.id] = _File(conversation_of(row), row.named, row.steps, stored=True)

    def _add_whole(self, new: Conversation) -> None:
        known = self._files.get(new.id)
        before = known.conversation.messages if known else []
        if before[: len(new.messages)] != new.messages[: len(before)]:
            # Two files can each number their conversations from 1.
            id = as_id(f"{new.id}~{digest(new.messages)[:8]}")
            self._load([id])
            return self._add_whole(replace(new, id=id))
        self.seen.add(new.id)
        if len(new.messages) > len(before):
            self.new_conversations += not before
            self.new_messages += len(new.messages) - len(before)
            new.extras = (known.conversation.extras if known else {}) | new.extras
            self._files[new.id] = _File(new, changed=True, stored=bool(known))
        return None

    def _add_steps(self, steps: list[Step]) -> None:
        traces: dict[str, list[Step]] = {}
        for step in in_order(s for s in steps if s.session or s.system or s.inputs or s.outputs):
            traces.setdefault(step.trace, []).append(step)
        keys = [as_id(_TRACE + trace) for trace in traces if trace]
        stored = rows_in(self._connection, select(links), links.c.key, keys)
        self._by_trace = {row.key: row.conversation for row in stored}
        self._load([*self._by_trace.values(), *(as_id(s.session) for s in steps if s.session)])
        for trace, members in traces.items():
            home = self._home_of(trace, members) if trace else ""
            for step in members:
                self.homes[step.id] = id = as_id(step.session) if step.session else home
                file = self._files.setdefault(
                    id, _File(Conversation(id, []), named=id != as_id(trace))
                )
                file.named |= bool(step.session)
                if step.system or step.inputs or step.outputs:
                    file.arrived.append(step)
            last = next((s for s in reversed(members) if s.kind == "model" and s.outputs), None)
            if last and home in self._files and not self._files[home].named:
                file = self._files[home]
                carries_on = bool(file.packed) or len(file.arrived) > 1
                keys = joining.History(last.inputs).left(last.outputs, last.provisional, carries_on)
                self._heads.move(home, keys)

    def _home_of(self, trace: str, steps: list[Step]) -> str:
        key = as_id(_TRACE + trace)
        known = self._by_trace.get(key)
        session = next((as_id(step.session) for step in steps if step.session), None)
        if known and session and known != session and known in self._files:
            if self._files[known].named:
                return known
            self._merge(known, session)
        self._by_trace[key] = session or known or self._carried_on(steps) or as_id(trace)
        return self._by_trace[key]

    def _carried_on(self, steps: list[Step]) -> str | None:
        history = next((step.inputs for step in steps if step.kind == "model" and step.inputs), [])
        for key in joining.History(history).sought:
            latest = (
                select(links.c.conversation).where(links.c.key == key).order_by(links.c.time.desc())
            )
            # A stored key is out of date once this batch has moved its conversation on.
            stored = self._connection.scalars(latest.limit(len(self._heads.keys) + 1)).all()
            id = self._heads.find(key) or next(
                (c for c in stored if c not in self._heads.keys), None
            )
            if id:
                self._load([id])
                return str(id)
        return None

    def _merge(self, old: str, new: str) -> None:
        """A trace's root span ends last, and may be the only one that names its conversation."""
        gone = self._files.pop(old)
        self.merged.add(old)
        file = self._files.setdefault(new, _File(Conversation(new, [])))
        file.arrived += unpack(gone.packed, gone.conversation.messages) + gone.arrived
        self.new_conversations -= bool(gone.conversation.messages)
        self.new_messages -= len(gone.conversation.messages)
        self._heads.move(old, [])
        execute = self._connection.execute
        for key in self._connection.scalars(select(links.c.key).filter_by(conversation=old)).all():
            if key.startswith(_TRACE):
                self._by_trace[key] = old
        for homes in (self._by_trace, self.homes):
            homes.update({key: new for key, id in homes.items() if id == old})
        for table in (schema.decisions, schema.reviews):
            execute(table.update().filter_by(conversation=old).values(conversation=new))
        delete(self._connection, [old])

    def _absorb(self, file: _File) -> None:
        conversation = file.conversation
        steps = {step.id: step for step in unpack(file.packed, conversation.messages)}
        new = [step for step in file.arrived if steps.setdefault(step.id, step) is step]
        if not new:
            return
        ordered = in_order(steps.values())
        messages, places = assemble(ordered)
        self.new_conversations += bool(messages) and not conversation.messages
        self.new_messages += len(messages) - len(conversation.messages)
        starts = [conversation.started, *(step.start for step in new)]
        ends = [conversation.ended, *(step.end or step.start for step in new)]
        conversation.messages = messages
        conversation.started = min(filter(None, starts), default=None)
        conversation.ended = max(filter(None, ends), default=None)
        for step in new:
            conversation.version = step.version or conversation.version
            if step.tools and (step.id in places or "tools" not in conversation.extras):
                conversation.extras["tools"] = step.tools
        file.packed, file.changed = pack(ordered, messages, places), True

    def _save(self) -> None:
        for id, file in self._files.items():
            if file.arrived:
                self._absorb(file)
                self.seen.add(id)
        changed = [file for file in self._files.values() if file.changed]
        upsert(self._connection, conversations, [self._summary(file) for file in changed])
        rows = [
            {
                "conversation": file.conversation.id,
                "messages": file.conversation.messages,
                "extras": file.conversation.extras,
                "steps": file.packed,
            }
            for file in changed
        ]
        upsert(self._connection, transcripts, rows)
        for part in batches(file.conversation.id for file in changed if file.stored):
            outdated = schema.findings.update().where(schema.findings.c.conversation.in_(part))
            self._connection.execute(outdated.values(status="ongoing"))
        moved = {id: keys for id, keys in self._heads.keys.items() if self._files[id].changed}
        for part in batches(moved):
            is_head = links.c.conversation.in_(part) & ~links.c.key.startswith(_TRACE)
            self._connection.execute(links.delete().where(is_head))
        pairs = [
            *self._by_trace.items(),
            *((key, id) for id, keys in moved.items() for key in keys),
        ]
        linked = [{"key": key, "conversation": id, "time": self._now} for key, id in pairs]
        upsert(self._connection, links, linked, keep=True)

    def _summary(self, file: _File) -> Json:
        conversation = file.conversation
        self._now += 1e-6  # So that conversations with no time keep their order.
        said = (text_of(m)[:_OPENING_LENGTH] for m in conversation.messages if m["role"] == "user")
        return {
            "id": conversation.id,
            "time": conversation.ended or self._now,
            "started": conversation.started,
            "ended": conversation.ended,
            "named": file.named,
            "version": conversation.version and as_id(conversation.version),
            "size": len(conversation.messages),
            "opening": plain(" · ".join(said)[:_OPENING_LENGTH]),
        }


def delete(connection: Connection, ids: Iterable[str]) -> int:
    """Remove these conversations, and everything that was kept about them."""
    count = 0
    for part in batches(ids):
        # A review can be queued before its step is filed, and so under another name.
        decided = select(schema.decisions.c.id).where(schema.decisions.c.conversation.in_(part))
        connection.execute(schema.reviews.delete().where(schema.reviews.c.id.in_(decided)))
        for table in schema.metadata.tables.values():
            if "conversation" in table.c:
                connection.execute(table.delete().where(table.c.conversation.in_(part)))
        count += connection.execute(
            conversations.delete().where(conversations.c.id.in_(part))
        ).rowcount
    return count
