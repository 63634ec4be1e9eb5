"""Reviews for callers that cannot pause, such as an HTTP request: the call itself waits."""

from __future__ import annotations

import asyncio
import inspect
import logging
import math
import os
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from agentguard._internal.flow import Call, Flow, Gather, perform
from agentguard.config import ReviewConfig
from agentguard.errors import InputError, StoreError
from agentguard.messages import Action, Json
from agentguard.messages.action import new_call_id
from agentguard.reviews.turns import Hold, HoldMemory, Turn
from agentguard.reviews.verdicts import MAY_HAVE_RUN, TAKEN, Resolution, Verdict, not_run, resolve
from agentguard.reviews.veto import Veto
from agentguard.risk import Decision
from agentguard.risk.history_signals import HeldCall
from agentguard.traces.conversation import digest

if TYPE_CHECKING:
    from agentguard.reviews.client import ReviewClient

logger = logging.getLogger("agentguard")

T = TypeVar("T")

Handler = Callable[[Decision], Any]
"""The application's own reviewer. It returns True, an `Action`, or False or None."""

_RETRY_SECONDS = 0.5
_GLANCE_SECONDS = 0.2


class RequestReview:
    """The review of one request. `Guard.request_review` makes one.

    Call `rejoin` first. If that finds nothing, run the step with `held_calls`. Then call `settle`
    if the decision is held.

    Args:
        veto: The request's prompt, with the rules that a reviewer's edit must meet.
        turn: The turn that the request belongs to.
        body: The request, as it would be sent again by a retry.
        handler: The application's reviewer, which answers in place of the queue.
        always_queues: Whether an escalation is queued even without `hold`. The request then does
            not wait, and a retry of it collects the verdict.
    """

    def __init__(
        self,
        config: ReviewConfig,
        client: ReviewClient | None,
        memory: HoldMemory,
        veto: Veto,
        turn: Turn,
        body: object,
        handler: Handler | None = None,
        always_queues: bool = False,
    ) -> None:
        self._config, self._memory, self._handler = config, memory, handler
        self._inbox = client if always_queues and not (config.hold or handler) else None
        self._can_rejoin = bool(config.hold or (self._inbox and turn.conversation_id))
        # A request that can get no verdict must not depend on the store.
        self._client = client if self._can_rejoin or handler else None
        self._veto, self._prompt, self._turn, self._body = veto, veto.prompt, turn, body
        self._is_queued = False

    def rejoin(self) -> Flow[tuple[Decision, Any] | None]:
        """Return the decision and attachment that an earlier try of this request left waiting.

        Without a conversation id a retry cannot be told from another user, so it joins nothing.
        """
        if not (self._client and self._can_rejoin):
            return None
        waiting = yield from glance(self._look_for_earlier_try)
        self._is_queued = bool(waiting)
        return (
            (Decision.model_validate(waiting["decision"]), waiting["attachment"])
            if waiting
            else None
        )

    def notes(self) -> Flow[dict[str, str]]:
        """Return what the model should be told about each notice in the history, by its id."""
        notes = {id: hold.note for id in self._turn.references if (hold := self._memory.get(id))}
        if self._client and (missing := self._turn.references - notes.keys()):
            notes |= (yield from glance(partial(self._client.notes, missing))) or {}
        return {id: note for id, note in notes.items() if note}

    def held_calls(self, may_wait: bool) -> Flow[list[HeldCall]]:
        """Return what was held earlier in this turn. The store is read only with `may_wait`."""
        holds = self._memory.of_turn(self._turn)
        if self._client and may_wait:
            holds += yield from perform(self._client.holds, self._turn, self._request)
        return list(self._turn.held_calls(holds))

    def settle(self, decision: Decision, attachment: Any = None) -> Flow[Resolution | None]:
        """Get a verdict on a held decision. Return None if it needs one and has none now.

        `attachment` is any JSON that a retry of the request will need to build its answer.
        """
        is_reviewed = bool(self._handler or self._can_rejoin)
        self._remember(decision, [], is_reviewed, decision.feedback)
        if decision.outcome == "block":
            return resolve(decision, None)
        if not (is_reviewed or self._inbox):
            return None
        for call in (c for option in decision.candidates for c in option.action.tool_calls):
            call.id = call.id or new_call_id()  # The call's result is later found by its id.
        verdict: Verdict | None
        if self._handler:
            verdict = yield from self._ask_handler(self._handler, decision)
        elif self._inbox:
            verdict = yield Call(partial(self._leave_in_inbox, self._inbox, decision, attachment))
        else:
            verdict = yield from self._wait(decision, attachment)
        if verdict is None:
            return None
        resolution = resolve(decision, verdict)
        if verdict is not TAKEN:  # The retry that took the item over remembers the real verdict.
            turned_down = [] if verdict.automatic else resolution.turned_down
            self._remember(decision, turned_down, True, resolution.notes)
        return resolution

    @cached_property
    def _holder(self) -> str:
        return os.urandom(8).hex()

    @cached_property
    def _request(self) -> str | None:
        turn = self._turn
        return turn.conversation_id and digest([turn.conversation_id, turn.caller, self._body])

    @property
    def _seconds(self) -> float:
        return min(self._config.hold or math.inf, self._config.review_deadline)

    def _look_for_earlier_try(self) -> Json | None:
        assert self._client
        request = self._request
        if request and (waiting := self._client.take_over(request, self._holder, self._seconds)):
            return waiting
        self._client.void_superseded(self._turn)
        return None

    def _remember(
        self, decision: Decision, turned_down: list[int], reviewed: bool, note: str | None
    ) -> None:
        hold = Hold.of(decision, turned_down, len(self._turn.said), reviewed)
        hold.note = note
        self._memory.add(self._turn, hold)

    def _ask_handler(self, handler: Handler, decision: Decision) -> Flow[Verdict]:
        # The handler gets a copy, so that an edit made in place cannot pass for the model's own.
        shown = decision.model_copy(deep=True)
        answer = yield Call(lambda: handler(shown))
        if inspect.isawaitable(pending := answer):
            answer = yield Call(lambda: pending, lambda: pending)
        verdict = _as_verdict(shown.action if answer is True else answer, decision)
        if verdict.replacement:
            verdict.check(decision, self._prompt.tools)
            self._veto.check(decision, verdict)
        try:
            if self._client:
                yield Call(
                    partial(self._client.record, decision, self._prompt, verdict, self._turn)
                )
        except StoreError as error:
            logger.warning("%s So a verdict from on_escalate was not recorded.", error)
        return verdict

    def _submit(self, client: ReviewClient, decision: Decision, attachment: Any) -> Verdict | None:
        """Queue the decision, unless an earlier try has. Return a verdict if that fails."""
        if self._is_queued:
            return None
        columns = {"request": self._request, "holder": self._holder, "attachment": attachment}
        # Store the turn's key only if a retry can rejoin. Otherwise the item would hold up other
        # users who send the same words.
        if self._can_rejoin:
            columns["turn"] = self._turn.key
        if not self._prompt.conversation_id:
            columns["history"] = self._turn.history_key()
        return client.submit(decision, self._prompt, "request", self._seconds, **columns)

    def _leave_in_inbox(
        self, client: ReviewClient, decision: Decision, attachment: Any
    ) -> Verdict | None:
        """Queue the decision without waiting. A retry takes its verdict, if that has come."""
        if not self._is_queued:
            return self._submit(client, decision, attachment)
        try:
            return client.collect(decision, holder=self._holder, veto=self._veto)
        except StoreError as error:
            logger.warning("%s So a retry could not collect its verdict.", error)
            return None

    def _wait(self, decision: Decision, attachment: Any) -> Flow[Verdict]:
        client = self._client
        assert client
        try:
            unqueued: Verdict | None = yield Call(
                partial(self._submit, client, decision, attachment)
            )
            return unqueued or (yield from self._poll(client, decision))
        except BaseException:
            yield Call(partial(client.leave, decision.id, self._holder))
            raise

    def _poll(self, client: ReviewClient, decision: Decision) -> Flow[Verdict]:
        deadline, seen = time.time() + self._seconds, None
        while True:
            try:
                if not (yield Call(partial(client.is_waiting, decision.id, self._holder))):
                    seen = seen or (yield Call(partial(client.peek, decision.id)))
                    verdict: Verdict | None = yield Call(
                        partial(client.collect, decision, holder=self._holder, veto=self._veto)
                    )
                    if verdict:
                        # MAY_HAVE_RUN here means that our own earlier try took the verdict.
                        return seen if seen and verdict is MAY_HAVE_RUN else verdict
                yield client.next_change(decision.id, deadline - time.time(), self._holder)
            except StoreError:
                if time.time() > deadline:
                    return not_run("The store was down until the review's deadline had passed.")
                yield Call(
                    partial(time.sleep, _RETRY_SECONDS), partial(asyncio.sleep, _RETRY_SECONDS)
                )


def glance(look: Callable[[], T]) -> Flow[T | None]:
    """Run a query with a short time limit, so that a slow store cannot delay a reply."""
    (found,) = yield Gather([perform(look)], time.monotonic() + _GLANCE_SECONDS)
    if isinstance(found, BaseException):
        logger.info("The store was slow, so a request did not look for its earlier reviews.")
        return None
    result: T = found
    return result


def _as_verdict(answer: object, decision: Decision) -> Verdict:
    if answer is None or answer is False:
        return Verdict(type="reject")
    if not isinstance(answer, Action):
        raise InputError(f"on_escalate returned {answer!r:.80}: return a bool or an Action.")
    actions = [candidate.action for candidate in decision.candidates]
    if answer == decision.action:
        return Verdict(type="approve")
    if answer in actions and not decision.candidates[actions.index(answer)].problem:
        return Verdict(type="pick", index=actions.index(answer))
    calls = [c.model_copy(update={"id": c.id or new_call_id()}) for c in answer.tool_calls]
    return Verdict(type="edit", replacement=answer.model_copy(update={"tool_calls": calls}))
