"""The agent's side of the queue: handing in a decision, and collecting its verdict once."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from typing import Any

from agentguard._internal.flow import Call
from agentguard.config import Config
from agentguard.errors import InputError, StoreError
from agentguard.messages import Json, PastCall
from agentguard.models import Prompt
from agentguard.reviews import states, webhook
from agentguard.reviews.items import Item, new_row
from agentguard.reviews.steps import superseded, user_keys
from agentguard.reviews.turns import RETRY_SECONDS, Hold, Turn
from agentguard.reviews.verdicts import DELETED, MAY_HAVE_RUN, TAKEN, Verdict, not_run, resolve
from agentguard.reviews.veto import VETOED, Veto
from agentguard.reviews.watcher import next_change
from agentguard.risk import Decision
from agentguard.store import Store
from agentguard.store.reviews import OPEN, ReviewTable, review_table
from agentguard.traces import Masker
from agentguard.traces.conversation import as_id, digest
from agentguard.traces.dialects import read_messages

logger = logging.getLogger("agentguard")

LEASE_SECONDS = 60
"""For how long a claim keeps other callers out. After that, its owner is assumed to have died."""
RETURN_SECONDS = 15
"""For how long an item stays open after its request disconnects, so that a retry can take it."""

_LEASE_ENDED = 0
_VERDICT_IS_WHOLE = "verdict is whole"
_PAST_DEADLINE = 0.1


class ReviewClient:
    """Puts a guard's escalations in a store's queue, and brings their verdicts back.

    Every method blocks, and raises `StoreError` if the store fails, unless it says otherwise.

    Args:
        store: The store that holds the queue.
        config: The guard's settings, for the queue's limits, the webhook and the masking.
    """

    def __init__(self, store: Store, config: Config | None = None) -> None:
        self.store, self._config = store, config or Config()
        self._masker = Masker.of(self._config.recording.redact)

    @property
    def queue_id(self) -> str:
        """A name for the queue that may be shown to users, unlike the store's address."""
        return digest(self.store.database.name)

    def submit(
        self, decision: Decision, prompt: Prompt, source: str, seconds: float, **columns: Any
    ) -> Verdict | None:
        """Queue a decision, unless it is there already, with a deadline in `seconds`.

        If the queue is full or the store fails, this returns a verdict that runs nothing.
        """
        row, limit = self._row(decision, prompt, source, seconds, columns), self._config.reviews
        try:
            with self._table(exclusive=True) as table:
                if (known := table.get(decision.id)) and known.source:
                    return None
                states.expire(table)
                # Void other open items for this request: a retry can race with its original.
                twins = table.open_for(columns["request"]) if columns.get("request") else ()
                states.void(table, [twin.id for twin in twins], str(TAKEN.message))
                if table.counts()["pending"] >= limit.review_limit:
                    logger.warning("The review queue is full, so an action did not run")
                    return not_run("Too many actions are waiting for review.")
                table.add([row])
                table.follow_steps([decision.id])
        except StoreError as error:
            logger.warning("%s So an action that needed a review did not run.", error)
            return not_run("It could not be put to a reviewer.")
        if limit.webhook:
            webhook.announce(limit.webhook, self._masker.decision(decision), row["deadline"])
        return None

    def pause(
        self, decision: Decision, prompt: Prompt, source: str, state: Json, **columns: Any
    ) -> Verdict | None:
        """Queue the decision of a run that pauses, as `submit` does, for a `Worker` to wake.

        `state` is whatever that worker needs to find the run again. It is kept, unmasked, only
        until the run has been woken.
        """
        seconds = self._config.reviews.review_deadline
        wake_at = time.time() + seconds + _PAST_DEADLINE
        return self.submit(
            decision, prompt, source, seconds, resume=state, wake_at=wake_at, **columns
        )

    def next_change(self, id: str, seconds: float, holder: str | None = None) -> Call:
        """Return a `Call` that waits until the item may have changed, for about `seconds` at most.

        The wait can end early, so check `is_waiting` afterwards.
        """
        return next_change(self.store.database, id, holder, seconds)

    def record(self, decision: Decision, prompt: Prompt, verdict: Verdict, turn: Turn) -> None:
        """Store a verdict that the application gave at once, without the queue."""
        row = self._row(decision, prompt, "application", LEASE_SECONDS, {"turn": turn.key})
        with self._table(exclusive=True) as table:
            table.add([row])
            table.follow_steps([decision.id])
            states.decide(table, decision, verdict, "application")
            states.deliver(table, table.get(decision.id), self._masker)

    def is_waiting(self, id: str, holder: str | None = None) -> bool:
        """Return whether the item is still pending, and still belongs to `holder` if given."""
        with self._table() as table:
            row = table.status(id)
        is_pending = row and row.status == "pending" and row.deadline >= time.time()
        return bool(is_pending and holder in (None, row.holder))

    def decision(self, id: str) -> Decision | None:
        """Return an item's decision, which is masked once the item is closed."""
        with self._table() as table:
            row = table.get(id)
        return Item.from_row(row).decision if row else None

    def peek(self, id: str) -> Verdict | None:
        """Return a decided item's verdict, without delivering it."""
        with self._table() as table:
            row = table.get(id)
        return Item.from_row(row).verdict if row and row.status == "decided" else None

    def collect(
        self,
        decision: Decision,
        own: Verdict | None = None,
        holder: str | None = None,
        *,
        runs_once: bool = False,
        veto: Veto | None = None,
    ) -> Verdict | None:
        """Take the item's verdict, or return None while it waits for one.

        A verdict that runs something is given out once. Later callers get `MAY_HAVE_RUN`.

        Args:
            decision: The decision that was queued.
            own: The application's verdict, which counts if no other came first.
            holder: The waiting request's token. A retry takes the item over with a new one.
            runs_once: True if the caller starts a call only after it has claimed the part
                "call ID". If it dies before any such claim, nothing has run, so the verdict is
                given out again.
            veto: The rules that an edit must meet. An edit that breaks one voids the item.
        """
        with self._table() as table:
            states.expire(table)
            if own:
                states.decide(table, decision, own, "application")
            if (row := table.get(decision.id)) is None:
                return own or DELETED
            if holder and row.holder != holder:
                return TAKEN
            given = Item.from_row(row).verdict if veto and row.status == "decided" else None
            if veto and given and veto.objection(decision, given):
                states.void(table, [row.id], VETOED)
            is_ours = row.status == "decided" and states.deliver(table, row, self._masker)
            if row.status != "pending" and row.wake_at:
                # The review is over, so cancel the wake-up, unless a worker has already taken it.
                table.update([row.id], {"wake_at": None, "resume": None}, holder=None)
            latest = table.get(decision.id)
            item, claims = Item.from_row(row if is_ours else latest), latest.claims or {}
            # The store now keeps only the masked verdict. Allow it to be given out again only if
            # masking changed nothing, because a masked edit must never run.
            if is_ours and runs_once and Item.from_row(latest).verdict == item.verdict:
                table.update([row.id], {"claims": claims | {_VERDICT_IS_WHOLE: _LEASE_ENDED}})
        if is_ours:
            hook = self._config.reviews.webhook
            if hook and webhook.ANNOUNCED not in (row.claims or ()):
                webhook.announce_verdict(hook, item)
            return item.verdict
        if item.status in OPEN:
            return None
        if item.status != "delivered":
            return not_run(str(item.why))
        has_begun = any(part.startswith("call ") for part in claims)
        may_repeat = runs_once and _VERDICT_IS_WHOLE in claims and not has_begun
        return item.verdict if may_repeat or item.outcome == "did not run" else MAY_HAVE_RUN

    def take_over(self, request: str, holder: str, seconds: float) -> Json | None:
        """Give a retried request its open item. Return the item's decision and attachment."""
        with self._table() as table:
            states.expire(table)
            for row in table.open_for(request):
                latest = row.created + self._config.reviews.review_deadline
                changes = {"holder": holder, "deadline": min(time.time() + seconds, latest)}
                if table.update([row.id], changes, OPEN):
                    waiting: Json = row.waiting
                    return waiting
        return None

    def leave(self, id: str, holder: str) -> None:
        """Void the item of a request that has disconnected, unless a retry could take it over.

        A request with a conversation id can be retried, so its item stays open for up to
        `RETURN_SECONDS`.
        """
        with suppress(StoreError), self._table() as table:
            row = table.get(id)
            if row and row.holder == holder and row.request:
                deadline = min(row.deadline, time.time() + RETURN_SECONDS)
                table.update([id], {"deadline": deadline}, OPEN, holder=holder)
            elif row and row.holder == holder:
                states.void(table, [id], states.NOT_COLLECTED)

    def void_superseded(self, turn: Turn) -> None:
        """Void this conversation's open items, if the user has spoken since they were raised."""
        users = [at for at, message in enumerate(turn.messages) if message["role"] == "user"]
        with self._table() as table:
            if turn.conversation_id:
                rows = table.unfinished([as_id(self._masker.id(turn.conversation_id))])
                said = self._masker.messages([dict(turn.messages[at]) for at in users if rows])
                states.void(table, [row.id for row in rows if superseded(row, said)])
            elif len(users) > 1:
                # With no conversation id, match items by the digest of their history. Up to two
                # messages may lie between that history and the user's latest message.
                before = [turn.history_key(users[-1] - skipped) for skipped in range(3)]
                states.void(table, table.open_after(before))

    def holds(self, turn: Turn, request: str | None) -> list[Hold]:
        """Return the actions of this turn that any process has sent to a reviewer.

        An item with this `request` digest belongs to this turn, even if the process that raised it
        knew less of the history, as can happen with `previous_response_id`.
        """
        is_known = turn.conversation_id or turn.references
        with self._table() as table:
            rows = table.of_turn(turn.key, 0 if is_known else time.time() - RETRY_SECONDS)
        holds = []
        for row, item in zip(rows, map(Item.from_row, rows), strict=True):
            user_turns = len(turn.said) if request and row.request == request else row.user_turns
            hold = Hold.of(item.decision, item.turned_down, user_turns, reviewed=True)
            hold.time = row.decided or row.deadline
            holds.append(hold)
        return holds

    def notes(self, ids: Iterable[str]) -> dict[str, str | None]:
        """Return, by item id, the note for the model about each verdict that has been delivered."""
        with self._table() as table:
            items = [Item.from_row(row) for row in map(table.get, ids) if row]
        delivered = (item for item in items if item.status == "delivered")
        return {item.id: resolve(item.decision, item.verdict).notes for item in delivered}

    def confirm(self, id: str, done: PastCall) -> None:
        """Note that one of the item's calls has run. A failure of the store is ignored."""
        with suppress(StoreError), self._table() as table:
            if row := table.get(id, lock=True):
                states.confirm(table, row, [PastCall(self._masker.call(done.call), done.result)])

    def claim(self, id: str, part: str) -> bool:
        """Claim one part of acting on a verdict, such as a call, so that only one caller does it.

        Return False if an earlier caller claimed it and died. If that caller may still be alive,
        raise an error.
        """
        with self._table() as table:
            claims = (row.claims if (row := table.get(id, lock=True)) else None) or {}
            now, earlier = time.time(), claims.get(part)
            if earlier and now < earlier + LEASE_SECONDS:
                raise InputError(
                    "Another caller has taken this verdict. If it has died, "
                    f"try again in {earlier + LEASE_SECONDS - now:.0f} seconds."
                )
            claims[part] = _LEASE_ENDED if earlier == _LEASE_ENDED else now
            table.update([id], {"claims": claims})
        return earlier is None

    def release(self, id: str, part: str, *, started: bool = False) -> None:
        """Release a claim, so that another caller can make it.

        With `started`, the work may have taken effect, so the next `claim` returns False at once.
        """
        # Ignore a store failure: a claim left in place is safe, and the caller is already raising
        # an error of its own.
        with suppress(StoreError), self._table() as table:
            claims = (row.claims if (row := table.get(id, lock=True)) else None) or {}
            claims.pop(part, None)
            table.update([id], {"claims": claims | ({part: _LEASE_ENDED} if started else {})})

    def _table(self, exclusive: bool = False) -> AbstractContextManager[ReviewTable]:
        return review_table(self.store.database, exclusive=exclusive)

    def _row(
        self, decision: Decision, prompt: Prompt, source: str, seconds: float, columns: Json
    ) -> Json:
        now, masked = time.time(), self._masker.decision(decision)
        messages = self._masker.messages(read_messages(list(prompt.messages), "user"))
        said, extra = user_keys(messages), dict(columns)
        return new_row(masked, messages, prompt.tools.definitions, now) | {
            "conversation": masked.conversation_id and as_id(masked.conversation_id),
            "status": "pending",
            "source": source,
            "deadline": now + seconds,
            "user_turns": len(said),
            "history": said[-1] if said else None,
            "waiting": {
                "decision": decision.model_dump(mode="json", exclude={"tree"}),
                "attachment": extra.pop("attachment", None),
            },
            # Clear the outcome columns, which are set if the step was already stored as an audit.
            **dict.fromkeys(("outcome", "why", "results")),
            **extra,
        }
