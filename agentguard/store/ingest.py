"""Filing conversations and steps: which conversation each belongs to, and what is new in it."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, Table, bindparam, exists, select

from agentguard.messages import Json, text_of
from agentguard.store import schema, suffixes
from agentguard.store.database import batches, rows_in, upsert
from agentguard.store.links import Links, former_ids
from agentguard.store.schema import conversations, transcripts
from agentguard.store.step_format import pack, unpack
from agentguard.traces.assembler import assemble, in_order
from agentguard.traces.continuations import History
from agentguard.traces.conversation import Conversation, Step, as_id, plain
from agentguard.traces.redaction import masked_id

UNNAMED = "Unnamed"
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


class IngestBatch:
    """One batch, inside an exclusive transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._files: dict[str, _File] = {}
        self._now = time.time()
        self.homes: dict[str, str] = {}
        """The conversation of each step."""
        self.seen: set[str] = set()
        self.dissolved: set[str] = set()
        """Those whose steps were filed anew. Some are also among the seen."""
        self.new_conversations = self.new_messages = 0

    def add(self, items: list[Conversation | Step]) -> IngestBatch:
        whole = [replace(c, id=as_id(c.id)) for c in items if isinstance(c, Conversation)]
        self._load(conversation.id for conversation in whole)
        shared = suffixes.suffixed(self._connection, (conversation.id for conversation in whole))
        for new in whole:
            if new.id in shared or (new.id in self._files and not self._is_copy(new, new.id)):
                new.id = self._id_for(new)
            self._add_whole(new)
        self._add_steps([item for item in items if isinstance(item, Step)])
        self._save()
        return self

    def _load(self, ids: Iterable[str]) -> None:
        wanted = set(ids) - self._files.keys() - self.dissolved
        for row in rows_in(self._connection, WHOLE, conversations.c.id, wanted):
            self._files[row.id] = _File(conversation_of(row), row.named, row.steps, stored=True)

    def _is_copy(self, new: Conversation, id: str) -> bool:
        before = self._files[id].conversation.messages
        return before[: len(new.messages)] == new.messages[: len(before)]

    def _id_for(self, new: Conversation) -> str:
        ids = {end: as_id(new.id + end) for end in suffixes.offered_to_chat(new.messages)}
        self._load(ids.values())
        copies = {end: self._is_copy(new, id) for end, id in ids.items() if id in self._files}
        return as_id(new.id + suffixes.chosen(list(ids), copies))

    def _add_whole(self, new: Conversation) -> None:
        known = self._files.get(new.id)
        before = known.conversation.messages if known else []
        self.seen.add(new.id)
        if len(new.messages) > len(before):
            self.new_conversations += not before
            self.new_messages += len(new.messages) - len(before)
            if known:
                old = known.conversation
                new.extras = old.extras | new.extras
                new.started, new.version = new.started or old.started, new.version or old.version
            self._files[new.id] = _File(new, changed=True, stored=bool(known))

    def _add_steps(self, steps: list[Step]) -> None:
        traces: dict[str, list[Step]] = {}
        for step in in_order(s for s in steps if s.session or s.system or s.inputs or s.outputs):
            traces.setdefault(step.trace, []).append(step)
        links = Links(self._connection, filter(None, traces))
        sessions = {as_id(step.session) for step in steps if step.session}
        self._load([*links.named.values(), *links.guessed.values(), *sessions, *map(as_id, traces)])
        claims = {
            trace: as_id(session)
            for trace, members in traces.items()
            if trace and trace not in links.named
            if (session := next((step.session for step in members if step.session), None))
        }
        self._take_back({t: id for t, id in claims.items() if t in links.guessed}, links)
        for trace, id in claims.items():
            links.name(trace, id)
        for trace, members in traces.items():
            home = links.named.get(trace) or (trace and self._guess(trace, members, links))
            for step in members:
                named = bool(step.session) or trace in links.named
                file = self._file(as_id(step.session) if step.session else home, named)
                if named and not file.named:
                    file.named = True
                    links.close(file.conversation.id)
                if step.system or step.inputs or step.outputs:
                    file.arrived.append(step)
            if home in self._files and not self._files[home].named:
                self._move_ends(home, members, links)
        for later, earlier in links.meetings():
            self._load([later, earlier])
            if not (self._files[later].named or self._files[earlier].named):
                self._files[earlier].arrived += self._dissolve(later)
                links.merge(later, earlier)

    def _file(self, id: str, named: bool) -> _File:
        if id not in self._files:
            self._files[id] = _File(Conversation(id, []), named)
        return self._files[id]

    def _guess(self, trace: str, steps: list[Step], links: Links) -> str:
        if trace not in links.guessed:
            first = next((step for step in steps if step.kind == "model" and step.inputs), None)
            if home := first and links.carried_on(first):
                self._load([home])
            links.guess(trace, home or as_id(trace))
        return links.guessed[trace]

    def _take_back(self, claims: dict[str, str], links: Links) -> None:
        """A trace's root span ends last, and may be the only one that names its session."""
        wrong = sorted({links.guessed[trace] for trace in claims} & self._files.keys())
        for old, named, steps in [(id, self._files[id].named, self._dissolve(id)) for id in wrong]:
            links.close(old)
            for step in steps:
                if step.trace in claims:
                    self._file(claims[step.trace], named=True).arrived.append(step)
            if rest := [step for step in steps if step.trace not in claims]:
                # The id of a trace that has left must not find the others.
                traces = [as_id(step.trace) for step in rest]
                home = old if named or old in traces else traces[0]
                self._load([home])
                self._file(home, named).arrived += rest
                for trace in {step.trace for step in rest if home != old}:
                    links.correct(trace, home)
                if not self._files[home].named:
                    self._move_ends(home, rest, links)
        for trace, id in claims.items():
            links.correct(trace, id)

    def _move_ends(self, id: str, arrived: list[Step], links: Links) -> None:
        steps = self._files[id].steps()
        calls = [step for step in steps if step.kind == "model"]
        first = next((step for step in calls if step.inputs), None)
        last = next((step for step in reversed(calls) if step.outputs), None)
        for step in arrived:
            if step is first:
                links.move_tail(id, step)
            if step is last:
                # A router or a second try in the first turn carries nothing on.
                opening = History((first or step).inputs)
                links.move_head(id, step, carries_on=History(step.inputs).size > opening.size)

    def _dissolve(self, id: str) -> list[Step]:
        """Gives its steps, to be filed elsewhere."""
        gone = self._files.pop(id)
        self.dissolved.add(id)
        was = gone.conversation
        for step in gone.earlier.values():  # None of these is stored for each step.
            step.version, step.tools, step.nested = was.version, was.extras.get("tools"), True
        self.new_conversations -= bool(was.messages)
        self.new_messages -= len(was.messages)
        return gone.steps()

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
        for table in (schema.decisions, schema.reviews):
            self._follow_steps(table)
        for part in batches(self.dissolved):
            _remove(self._connection, part, [transcripts, schema.findings, schema.cache])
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
        suffixes.link_suffixed(self._connection, (f.conversation.id for f in changed), self._now)
        for part in batches(file.conversation.id for file in changed if file.stored):
            outdated = schema.findings.update().where(schema.findings.c.conversation.in_(part))
            self._connection.execute(outdated.values(status="ongoing"))

    def _follow_steps(self, table: Table) -> None:
        left = rows_in(self._connection, select(table.c.id), table.c.conversation, self.dissolved)
        if moves := [{"step": id, "home": self.homes[id]} for (id,) in left if id in self.homes]:
            update = table.update().where(table.c.id == bindparam("step"))
            self._connection.execute(update.values(conversation=bindparam("home")), moves)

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


def delete(connection: Connection, ids: list[str]) -> int:
    """Remove one batch of conversations, and everything that was kept about them."""
    decisions, reviews, outcomes = schema.decisions, schema.reviews, schema.outcomes
    # A review can be queued before its step is filed, and so under another name.
    decided = select(decisions.c.id).where(decisions.c.conversation.in_(ids))
    connection.execute(reviews.delete().where(reviews.c.id.in_(decided)))
    for names in batches([*ids, *former_ids(connection, ids)]):
        connection.execute(reviews.delete().where(reviews.c.conversation.in_(names)))
        connection.execute(outcomes.delete().where(outcomes.c.id.in_({*map(masked_id, names)})))
    tables = [table for table in schema.metadata.tables.values() if "conversation" in table.c]
    count = _remove(connection, ids, tables)
    if count and unname_empty_goals(connection):  # A model's names for goals are cached too.
        connection.execute(schema.cache.delete().filter_by(conversation=None))
    return count


def unname_empty_goals(connection: Connection) -> int:
    """A name that no person gave is made of its conversations' words. Gives how many went."""
    goals = schema.goals
    is_empty = ~exists().where(schema.findings.c.goal == goals.c.id)
    worded = goals.update().where(is_empty, ~goals.c.renamed, goals.c.name != UNNAMED)
    return connection.execute(worded.values(name=UNNAMED)).rowcount


def _remove(connection: Connection, ids: list[str], tables: list[Table]) -> int:
    for table in tables:
        connection.execute(table.delete().where(table.c.conversation.in_(ids)))
    return connection.execute(conversations.delete().where(conversations.c.id.in_(ids))).rowcount
