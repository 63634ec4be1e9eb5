"""Filing conversations and steps: which conversation each belongs to, and what is new in it."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, select

from agentguard.models.tool_prompt import text_of
from agentguard.store import schema
from agentguard.store.database import batches, rows_in, upsert
from agentguard.store.linking import Links
from agentguard.store.packing import pack, unpack
from agentguard.store.schema import conversations, transcripts
from agentguard.traces.assembler import assemble, in_order
from agentguard.traces.conversation import Conversation, Json, Step, as_id, digest, plain

_OPENING_LENGTH = 300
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

    @cached_property
    def earlier(self) -> dict[str, Step]:
        return {step.id: step for step in unpack(self.packed, self.conversation.messages)}

    def steps(self) -> list[Step]:
        """Of two with one id, the first to arrive counts."""
        steps = dict(self.earlier)
        for step in self.arrived:
            steps.setdefault(step.id, step)
        return in_order(steps.values())


class Filing:
    """One batch, inside an exclusive transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._files: dict[str, _File] = {}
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
        links = Links(self._connection, filter(None, traces))
        self._load([*links.homes.values(), *{as_id(s.session) for s in steps if s.session}])
        for trace, members in traces.items():
            home = self._home_of(trace, members, links) if trace else ""
            for step in members:
                id = as_id(step.session) if step.session else home
                if id not in self._files:
                    self._files[id] = _File(Conversation(id, []), named=id != as_id(trace))
                self._files[id].named |= bool(step.session)
                if step.system or step.inputs or step.outputs:
                    self._files[id].arrived.append(step)
            if home in self._files and not self._files[home].named:
                self._move_ends(home, members, links)
        for later, earlier in links.meetings():
            self._load([later, earlier])
            if not (self._files[later].named or self._files[earlier].named):
                self._merge(later, earlier, links)
        links.save()

    def _home_of(self, trace: str, steps: list[Step], links: Links) -> str:
        home = links.homes.get(trace)
        session = next((as_id(step.session) for step in steps if step.session), None)
        if home and session and home != session:
            if home not in self._files or self._files[home].named:
                return home
            # A trace's root span ends last, and may be the only one that names its conversation.
            self._merge(home, session, links)
        first = next((step for step in steps if step.kind == "model" and step.inputs), None)
        if first and not (home or session) and (home := links.carried_on(first)):
            self._load([home])
            links.formerly[as_id(trace)] = home
        links.homes[trace] = session or home or as_id(trace)
        return links.homes[trace]

    def _move_ends(self, id: str, arrived: list[Step], links: Links) -> None:
        steps = self._files[id].steps()
        calls = [step for step in steps if step.kind == "model"]
        first = next((step for step in calls if step.inputs), None)
        last = next((step for step in reversed(calls) if step.outputs), None)
        for step in arrived:
            if step is first:
                links.move_tail(id, step)
            if step is last:
                links.move_head(id, step, carries_on=len(steps) > 1)

    def _merge(self, old: str, new: str, links: Links) -> None:
        gone = self._files.pop(old)
        self.merged.add(old)
        file = self._files.setdefault(new, _File(Conversation(new, [])))
        was, steps = gone.conversation, list(gone.earlier.values())
        if steps:  # These are stored for the conversation, and not for each step.
            steps[-1].version, steps[-1].tools = was.version, was.extras.get("tools")
        file.arrived += steps + gone.arrived
        self.new_conversations -= bool(was.messages)
        self.new_messages -= len(was.messages)
        links.merge(old, new, keeps_head=not file.named)
        execute, outcomes = self._connection.execute, schema.outcomes
        for table in (schema.decisions, schema.reviews):
            execute(table.update().filter_by(conversation=old).values(conversation=new))
        for row in execute(select(outcomes).filter_by(conversation=old)).all():
            moved = {"conversation": new, "success": row.success}
            upsert(self._connection, outcomes, [moved], keep=file.named)
        delete(self._connection, [old])

    def _absorb(self, file: _File) -> None:
        conversation, ordered = file.conversation, file.steps()
        new = [step for step in ordered if step.id not in file.earlier]
        if not new:
            return
        messages, places = assemble(ordered)
        self.new_conversations += bool(messages) and not conversation.messages
        self.new_messages += len(messages) - len(conversation.messages)
        starts = [conversation.started, *(step.start for step in new)]
        ends = [conversation.ended, *(step.end or step.start for step in new)]
        conversation.messages = messages
        conversation.started = min(filter(None, starts), default=None)
        conversation.ended = max(filter(None, ends), default=None)
        latest = max((step.start or 0 for step in file.earlier.values()), default=0)
        for step in new:
            is_news = (step.start or latest) >= latest
            if step.version and (is_news or not conversation.version):
                conversation.version = step.version
            is_used = is_news and step.id in places
            if step.tools and (is_used or "tools" not in conversation.extras):
                conversation.extras["tools"] = step.tools
        file.packed, file.changed = pack(ordered, messages, places), True

    def _save(self) -> None:
        for id, file in self._files.items():
            if file.arrived:
                self._absorb(file)
                self.seen.add(id)
                self.homes |= {step.id: id for step in file.arrived}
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
