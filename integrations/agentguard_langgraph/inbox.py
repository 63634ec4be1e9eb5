"""Between a paused thread and the store's review queue."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from agentguard import Guard, InputError, Store, StoreError, ToolCall
from agentguard._internal.flow import Call, Flow, arun, run
from agentguard.reviews import Desk, ReviewQueue, Verdict
from agentguard.reviews.claims import claim, release
from agentguard.reviews.desk import TAKEN, pause
from agentguard.traces.conversation import digest
from agentguard_langgraph.convert import to_prompt
from agentguard_langgraph.history import REPLY
from agentguard_langgraph.once import MAY_HAVE_RUN
from agentguard_langgraph.pending import Pending

Answer = dict[str, Any]
"""What an interrupt is resumed with."""


class Inbox:
    """Given no guard with a store, it queues nothing, but still honours what the queue holds."""

    def __init__(
        self,
        pending: Pending,
        calls: Sequence[ToolCall],
        guard: Guard | None,
        history: Sequence[BaseMessage],
    ) -> None:
        self._guard = guard if guard and guard.recorder.store else None
        self._desk = Desk(store_of(guard, pending.store), guard)
        self.queue = _queue_of(self._desk.store) if self._guard else None
        self._names, self._tools, self._history = [c.name for c in calls], pending.tools, history
        # Other middleware may have changed a call, and the reviewer must see what would run.
        shown = {call.id: call for call in [*pending.decision.action.tool_calls, *calls]}
        self._places = [list(shown).index(call.id) for call in calls]
        action = pending.decision.action.model_copy(update={"tool_calls": list(shown.values())})
        self._decision = pending.decision.model_copy(
            update={"action": action, "calls_to_review": self._places}
        )

    def submit(self) -> Answer | None:
        """Gives a refusal if the queue cannot take the question."""
        if self._guard is None:
            return None
        prompt = to_prompt(self._history, self._tools)
        refusal = self._desk.submit(
            self._decision, prompt, "langgraph", self._guard.review_deadline
        )
        return _answer(refusal, self._names, []) if refusal else None

    def settle(self, given: list[Answer]) -> Answer | None:
        """Close the item. Gives the answer that counts, if someone else's came first."""
        lead = next((entry for entry in given if entry["type"] != "approve"), given[0])
        verdict = Verdict(type=lead["type"], index=lead["index"], message=lead["message"])
        if verdict.type == "edit" and not self._names:
            verdict.message = lead["edited_action"]["args"]["text"]
        elif verdict.type == "edit":
            verdict.arguments = [call.arguments for call in self._decision.action.tool_calls]
            for at, entry in zip(self._places, given, strict=True):
                if entry["type"] == "edit":
                    verdict.arguments[at] = entry["edited_action"]["args"]
        store, id = self._desk.store, self._decision.id
        claim(store, id, "verdict")  # So that of two invocations only one writes a checkpoint.
        try:
            earlier = self._desk.note(id, verdict, verdict.agrees_with(self._decision))
        except StoreError:
            release(store, id, "verdict")
            raise
        if earlier is TAKEN and self._names:
            earlier = Verdict(type="respond", message=MAY_HAVE_RUN)
        return _answer(earlier, self._names, self._places) if earlier else None


def store_of(guard: Guard | None, name: str | None) -> Store:
    """The guard's own comes first, since the name in a checkpoint has no password."""
    return Store.of((guard and guard.recorder.store) or name)


def _queue_of(store: Store) -> str:
    """An interrupt may be shown to users, so it does not hold the store's address."""
    return digest(store.database.name)


def _answer(verdict: Verdict, names: list[str], places: list[int]) -> Answer:
    """The queue has one verdict for an action, and LangChain's shape one for each call."""
    if verdict.type == "pick":
        return {"decisions": [{"type": "pick", "index": verdict.index}]}
    if verdict.type != "edit":
        return {
            "decisions": [{"type": verdict.type, "message": verdict.message}] * (len(names) or 1)
        }
    edits = [{"name": REPLY, "args": {"text": verdict.message}}]
    if verdict.arguments:
        edits = [
            {"name": n, "args": verdict.arguments[at]} for n, at in zip(names, places, strict=True)
        ]
    return {"decisions": [{"type": "edit", "edited_action": edit} for edit in edits]}


def resume(
    agent: Any, config: RunnableConfig, store: Any = None, *, timeout: float | None = None
) -> Any:
    """Wait for a paused thread's verdicts, run it on with them, and give what `invoke` gives.

    Past its deadline a review counts as rejected. If `timeout` seconds pass first, the thread
    stays paused and the result is None.
    """
    return run(_resume(agent, config, store, timeout))


async def aresume(
    agent: Any, config: RunnableConfig, store: Any = None, *, timeout: float | None = None
) -> Any:
    return await arun(_resume(agent, config, store, timeout))


def _resume(agent: Any, config: RunnableConfig, store: Any, timeout: float | None) -> Flow[Any]:
    desk = Desk(Store.of(store))
    until = time.monotonic() + (math.inf if timeout is None else timeout)
    questions = yield from _questions(agent, config)
    if not questions:
        raise InputError("This thread is not paused for a review: there is nothing to resume.")
    answers, ids = {}, [question["decision_id"] for question in questions.values()]
    for key, question in questions.items():
        id = question["decision_id"]
        yield Call(partial(_refuse_other_store, question, desk.store))
        while not (verdict := (yield Call(partial(desk.peek, id)))):
            if time.monotonic() >= until:
                return None
            yield pause()
        item = (yield Call(partial(ReviewQueue(desk.store).get, id))) if verdict.arguments else None
        names = [request["name"] for request in question["action_requests"]]
        answers[key] = _answer(verdict, names, item.decision.calls_to_review if item else [])
    yield Call(partial(claim, desk.store, min(ids), "resume"))
    try:
        if (yield from _questions(agent, config)).keys() != questions.keys():
            raise InputError("The thread moved on while it waited, so the verdict was not used.")
        command: Command[Any] = Command(resume=answers)
        result = yield Call(
            partial(agent.invoke, command, config), partial(agent.ainvoke, command, config)
        )
    except BaseException:
        yield Call(partial(release, desk.store, min(ids), "resume"))
        raise
    return result


def _refuse_other_store(question: dict[str, Any], store: Store) -> None:
    """There the review would read as deleted, and an approved action would be rejected."""
    if question["queue"] == _queue_of(store):
        return
    try:
        ReviewQueue(store).get(question["decision_id"])  # One store can have several addresses.
    except InputError:
        cure = (
            "pass the store that the guard has"
            if question["queue"]
            else "give the guard a store, or resume with Command(resume=...)"
        )
        raise InputError(f"This pause is not queued in {store.database.name}: {cure}.") from None


def _questions(agent: Any, config: RunnableConfig) -> Flow[dict[str, Any]]:
    state = yield Call(partial(agent.get_state, config), partial(agent.aget_state, config))
    pauses = (p for p in state.interrupts if isinstance(p.value, dict) and "decision_id" in p.value)
    return {p.id: p.value for p in pauses}
