"""Adding conversations and steps to the store: where each belongs, and what is new in it."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from sqlalchemy import Connection, Table, bindparam, select

from agentguard.messages import Json
from agentguard.store import schema, suffixes
from agentguard.store.analyses import mark_ongoing
from agentguard.store.appending import Tip, tip_after
from agentguard.store.conversations import StoredConversation, opening_of, read_stored
from agentguard.store.database import batches, rows_in, upsert
from agentguard.store.deletion import delete_rows
from agentguard.store.links import Links
from agentguard.store.schema import appended, conversations, transcripts
from agentguard.store.step_format import pack, unpack
from agentguard.traces.assembler import assemble, in_order
from agentguard.traces.continuations import History
from agentguard.traces.conversation import Conversation, Step, as_id


@dataclass
class _Draft:
    """A conversation that a batch is working on, with the steps that have just arrived for it."""

    conversation: Conversation
    named: bool = True
    """False while the conversation has no id of its own, and goes by a trace's id."""
    packed: Json | None = None
    arrived: list[Step] = field(default_factory=list)
    changed: bool = False
    stored: StoredConversation | None = None
    tip: Tip | None = None

    @cached_property
    def earlier(self) -> dict[str, Step]:
        if self.stored and self.stored.conversation is self.conversation:
            return {step.id: step for step in self.stored.steps()}
        return {step.id: step for step in unpack(None, self.conversation.messages)}

    def steps(self) -> list[Step]:
        """Return the stored and the new steps in order. Of two with one id, the first counts."""
        steps = dict(self.earlier)
        for step in self.arrived:
            steps.setdefault(step.id, step)
        return in_order(steps.values())


class IngestBatch:
    """Adds one batch of conversations and steps, inside a transaction that has locked them.

    After `add`, its attributes say what the batch changed.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._drafts: dict[str, _Draft] = {}
        self._now = time.time()
        self.homes: dict[str, str] = {}
        """The id of the conversation that each step went to, by the step's id."""
        self.seen: set[str] = set()
        """The ids of the conversations that the batch had items for, new or not."""
        self.dissolved: set[str] = set()
        """The ids of conversations whose steps were reassigned. An id can also be in `seen`."""
        self.new_conversations = self.new_messages = 0

    def add(self, items: list[Conversation | Step]) -> IngestBatch:
        """Store the items, which must be masked already, and return this batch."""
        whole = [replace(c, id=as_id(c.id)) for c in items if isinstance(c, Conversation)]
        self._load(conversation.id for conversation in whole)
        shared = suffixes.suffixed(self._connection, (conversation.id for conversation in whole))
        for new in whole:
            if new.id in shared or (new.id in self._drafts and not self._is_copy(new, new.id)):
                new.id = self._id_for(new)
            self._add_whole(new)
        self._add_steps([item for item in items if isinstance(item, Step)])
        self._save()
        return self

    def changed(self) -> list[Conversation]:
        """Return the conversations that this batch added or changed."""
        return [draft.conversation for draft in self._drafts.values() if draft.changed]

    def conversations(self) -> list[Conversation]:
        """Return the conversations in `seen`, as they stand after this batch."""
        return [draft.conversation for id, draft in self._drafts.items() if id in self.seen]

    def _load(self, ids: Iterable[str]) -> None:
        wanted = set(ids) - self._drafts.keys() - self.dissolved
        for id, stored in read_stored(self._connection, wanted).items():
            self._drafts[id] = _Draft(stored.conversation, stored.summary.named, stored=stored)

    def _is_copy(self, new: Conversation, id: str) -> bool:
        """Whether one of `new` and the loaded conversation `id` is the start of the other."""
        before = self._drafts[id].conversation.messages
        return before[: len(new.messages)] == new.messages[: len(before)]

    def _id_for(self, new: Conversation) -> str:
        """Choose an id with a suffix, for a conversation whose id another may have taken."""
        ids = {end: as_id(new.id + end) for end in suffixes.offered_to_chat(new.messages)}
        self._load(ids.values())
        copies = {end: self._is_copy(new, id) for end, id in ids.items() if id in self._drafts}
        return as_id(new.id + suffixes.chosen(list(ids), copies))

    def _add_whole(self, new: Conversation) -> None:
        known = self._drafts.get(new.id)
        before = known.conversation.messages if known else []
        self.seen.add(new.id)
        if len(new.messages) > len(before):
            self.new_conversations += not before
            self.new_messages += len(new.messages) - len(before)
            if known:
                old = known.conversation
                new.extras = old.extras | new.extras
                new.started, new.version = new.started or old.started, new.version or old.version
            self._drafts[new.id] = _Draft(new, changed=True, stored=known.stored if known else None)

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
        self._correct_guesses({t: id for t, id in claims.items() if t in links.guessed}, links)
        for trace, id in claims.items():
            links.name(trace, id)
        for trace, members in traces.items():
            home = links.named.get(trace) or (trace and self._guess(trace, members, links))
            for step in members:
                named = bool(step.session) or trace in links.named
                draft = self._draft(as_id(step.session) if step.session else home, named)
                if named and not draft.named:
                    draft.named = True
                    links.close(draft.conversation.id)
                if step.system or step.inputs or step.outputs:
                    draft.arrived.append(step)
            if home in self._drafts and not self._drafts[home].named:
                self._update_ends(home, members, links)
        for later, earlier in links.meetings():
            self._load([later, earlier])
            if not (self._drafts[later].named or self._drafts[earlier].named):
                self._drafts[earlier].arrived += self._dissolve(later)
                links.merge(later, earlier)

    def _draft(self, id: str, named: bool) -> _Draft:
        if id not in self._drafts:
            self._drafts[id] = _Draft(Conversation(id, []), named)
        return self._drafts[id]

    def _guess(self, trace: str, steps: list[Step], links: Links) -> str:
        """Choose a conversation for a trace that names no session, by the history that it sends."""
        if trace not in links.guessed:
            first = next((step for step in steps if step.kind == "model" and step.inputs), None)
            if home := first and links.carried_on(first):
                self._load([home])
            links.guess(trace, home or as_id(trace))
        return links.guessed[trace]

    def _correct_guesses(self, claims: dict[str, str], links: Links) -> None:
        """Move traces out of guessed conversations, now that they have named their sessions.

        This happens because a trace's root span ends last, and may be the only span that names the
        session. `claims` has the conversation that each such trace named.
        """
        wrong = sorted({links.guessed[trace] for trace in claims} & self._drafts.keys())
        for old, named, steps in [(id, self._drafts[id].named, self._dissolve(id)) for id in wrong]:
            links.close(old)
            for step in steps:
                if step.trace in claims:
                    self._draft(claims[step.trace], named=True).arrived.append(step)
            if rest := [step for step in steps if step.trace not in claims]:
                # If the conversation had the id of a trace that has left, it needs another id.
                traces = [as_id(step.trace) for step in rest]
                home = old if named or old in traces else traces[0]
                self._load([home])
                self._draft(home, named).arrived += rest
                for trace in {step.trace for step in rest if home != old}:
                    links.correct(trace, home)
                if not self._drafts[home].named:
                    self._update_ends(home, rest, links)
        for trace, id in claims.items():
            links.correct(trace, id)

    def _update_ends(self, id: str, arrived: list[Step], links: Links) -> None:
        """Record the keys by which earlier and later traces can join a conversation with no id."""
        steps = self._drafts[id].steps()
        calls = [step for step in steps if step.kind == "model"]
        first = next((step for step in calls if step.inputs), None)
        last = next((step for step in reversed(calls) if step.outputs), None)
        for step in arrived:
            if step is first:
                links.move_tail(id, step)
            if step is last:
                # A router or a retry in the first turn does not continue the conversation.
                opening = History((first or step).inputs)
                links.move_head(id, step, carries_on=History(step.inputs).size > opening.size)

    def _dissolve(self, id: str) -> list[Step]:
        """Remove a conversation and return its steps, for the caller to put in another."""
        gone = self._drafts.pop(id)
        self.dissolved.add(id)
        was = gone.conversation
        for step in gone.earlier.values():  # These fields are stored per conversation, not step.
            step.version, step.tools, step.nested = was.version, was.extras.get("tools"), True
        self.new_conversations -= bool(was.messages)
        self.new_messages -= len(was.messages)
        return gone.steps()

    def _assemble(self, draft: _Draft) -> None:
        """Rebuild a conversation's messages, times, version and tools to include its new steps."""
        conversation, ordered = draft.conversation, draft.steps()
        new = [step for step in ordered if step.id not in draft.earlier]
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
        latest = max((step.start or 0 for step in draft.earlier.values()), default=0)
        for step in new:
            is_news = (step.start or latest) >= latest
            if step.version and (is_news or not conversation.version):
                conversation.version = step.version
            is_used = is_news and step.id in places and step.kind != "subagent"
            if step.tools and (is_used or "tools" not in conversation.extras):
                conversation.extras["tools"] = step.tools
        draft.packed, draft.changed = pack(ordered, messages, places), True
        draft.tip = tip_after(ordered, messages, places)
        if not draft.tip and draft.stored and draft.stored.summary.tip:
            draft.tip = Tip(*draft.stored.summary.tip)._replace(is_open=False)

    def _save(self) -> None:
        for id, draft in self._drafts.items():
            if draft.arrived:
                self._assemble(draft)
                self.seen.add(id)
                self.homes |= {step.id: id for step in draft.arrived}
        for table in (schema.decisions, schema.reviews):
            self._follow_steps(table)
        tables = [transcripts, appended, schema.findings, schema.occurrences]
        tables += [schema.cache, schema.imported_agents]
        tables += [schema.search_entries, schema.unindexed]
        for part in batches(self.dissolved):
            delete_rows(self._connection, part, tables)
        changed = [draft for draft in self._drafts.values() if draft.changed]
        upsert(self._connection, conversations, [self._summary(draft) for draft in changed])
        rows = [
            {
                "conversation": draft.conversation.id,
                "messages": draft.conversation.messages,
                "extras": draft.conversation.extras,
                "steps": draft.packed,
            }
            for draft in changed
        ]
        upsert(self._connection, transcripts, rows)
        suffixes.link_suffixed(self._connection, (d.conversation.id for d in changed), self._now)
        rewritten = [draft.conversation.id for draft in changed if draft.stored]
        for part in batches(rewritten):
            self._connection.execute(appended.delete().where(appended.c.conversation.in_(part)))
        mark_ongoing(self._connection, rewritten)

    def _follow_steps(self, table: Table) -> None:
        """Point the table's rows of a dissolved conversation at where their steps are now."""
        left = rows_in(self._connection, select(table.c.id), table.c.conversation, self.dissolved)
        if moves := [{"step": id, "home": self.homes[id]} for (id,) in left if id in self.homes]:
            update = table.update().where(table.c.id == bindparam("step"))
            self._connection.execute(update.values(conversation=bindparam("home")), moves)

    def _summary(self, draft: _Draft) -> Json:
        conversation = draft.conversation
        self._now += 1e-6  # So that conversations with no time keep their order.
        return {
            "id": conversation.id,
            "time": conversation.ended or self._now,
            "started": conversation.started,
            "ended": conversation.ended,
            "named": draft.named,
            "version": conversation.version and as_id(conversation.version),
            "size": len(conversation.messages),
            "opening": opening_of(conversation.messages),
            "tip": draft.tip,
        }
