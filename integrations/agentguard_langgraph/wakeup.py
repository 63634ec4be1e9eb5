"""Waking a paused thread once the review queue has its verdict."""

from __future__ import annotations

import hashlib
import math
import os
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.types import Command

from agentguard import InputError, ReviewQueue, Store
from agentguard.integration import Call, Flow, arun, run
from agentguard.messages import Json
from agentguard.reviews import ReviewClient
from agentguard_langgraph.interrupts import FROM_QUEUE

Location = Store | str | os.PathLike[str] | None


def resume(
    agent: Any, config: RunnableConfig, store: Location = None, *, timeout: float | None = None
) -> Any:
    """Wait for a paused thread's verdicts, run it on, and return what `invoke` returns.

    Args:
        agent: The compiled graph.
        config: The configuration with the thread's id.
        store: The guard's store. By default, AGENTGUARD_STORE.
        timeout: After this many seconds with no verdict, the thread stays paused and the result
            is None. Without it, the wait ends at the deadline, and the action does not run.
    """
    return run(_resume(agent, config, store, timeout))


async def aresume(
    agent: Any, config: RunnableConfig, store: Location = None, *, timeout: float | None = None
) -> Any:
    """The async form of `resume`."""
    return await arun(_resume(agent, config, store, timeout))


def _resume(
    agent: Any, config: RunnableConfig, store: Location, timeout: float | None
) -> Flow[Any]:
    client = ReviewClient(Store.of(store))
    until = time.monotonic() + (math.inf if timeout is None else timeout)
    questions = questions_in((yield from state_of(agent, config)))
    if not questions:
        raise InputError("This thread is not paused for a review: there is nothing to resume.")
    for question in questions.values():
        yield Call(partial(_refuse_other_store, question, client))
        while (yield Call(partial(client.is_waiting, question["decision_id"]))):
            if time.monotonic() >= until:
                return None
            yield client.next_change(question["decision_id"], until - time.monotonic())
    return (yield from resume_with_verdicts(agent, config, client, questions, {}))


def resume_with_verdicts(
    agent: Any, config: Any, client: ReviewClient, questions: Json, options: Json
) -> Flow[Any]:
    """Resume a thread whose reviews are all over. If callers race, all but one get an error."""
    first = min(question["decision_id"] for question in questions.values())
    yield Call(partial(client.claim, first, "resume"))
    try:
        if questions_in((yield from state_of(agent, config))).keys() != questions.keys():
            raise InputError("The thread moved on while it waited, so the verdict was not used.")
        command: Command[Any] = Command(resume=dict.fromkeys(questions, FROM_QUEUE))
        return (
            yield Call(
                partial(agent.invoke, command, config, **options),
                partial(agent.ainvoke, command, config, **options),
            )
        )
    except BaseException:
        yield Call(partial(client.release, first, "resume"))
        raise


def _refuse_other_store(question: dict[str, Any], client: ReviewClient) -> None:
    """Raise an error if the pause was not queued in the client's store.

    The review would otherwise look deleted, which counts as a rejection.
    """
    if question["queue"] == client.queue_id:
        return
    try:
        ReviewQueue(client.store).get(question["decision_id"])  # A store can have two addresses.
    except InputError:
        cure = (
            "pass the store that the guard has"
            if question["queue"]
            else "give the guard a store, or resume with Command(resume=...)"
        )
        raise InputError(f"This pause is not queued in {client.store!r}: {cure}.") from None


def state_of(agent: Any, config: Any) -> Flow[Any]:
    """Return the thread's latest state."""
    return (yield Call(partial(agent.get_state, config), partial(agent.aget_state, config)))


def questions_in(state: Any) -> Json:
    """Return the guard's open questions in a thread's state, by the id of each interrupt."""
    pauses = (p for p in state.interrupts if isinstance(p.value, dict) and "decision_id" in p.value)
    return {p.id: p.value for p in pauses}


def place_of_pause(runs_once: bool) -> Json:
    """Return what a worker needs to find the running thread again, and to see if it moves on."""
    config = get_config()
    known, metadata = config["configurable"], config.get("metadata", {})
    is_nested = "|" in known.get("checkpoint_ns", "")
    return {
        "conversation": str(known["thread_id"]),
        "checkpoint": known.get("checkpoint_map", {}).get("") or known.get("checkpoint_id") or "",
        # A subagent counts its own steps, which say nothing about its parent's.
        **({} if is_nested else {"step": metadata.get("langgraph_step", 0)}),
        "runs_once": runs_once,
    }


def branch_of(history: Sequence[BaseMessage]) -> str:
    """Return a key for the running branch of a thread, which has one open review at a time."""
    config = get_config()
    known = config["configurable"]
    parents = known.get("checkpoint_ns", "").split("|")[:-1]
    task = config.get("metadata", {}).get("langgraph_path")
    # Two graphs may use one thread id, each with its own checkpointer and its own messages.
    opening = [(message.id, message.text) for message in history[:1]]
    key = ascii([str(known["thread_id"]), parents, task, opening])
    return hashlib.sha256(key.encode()).hexdigest()
