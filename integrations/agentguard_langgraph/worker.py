"""The worker that resumes paused LangGraph threads by itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from agentguard import Guard, InputError, Store
from agentguard.integration import Call, Flow
from agentguard.reviews import NotYetError, OnAnswer, ReviewClient, Wakeup, Worker
from agentguard_langgraph.wakeup import Location, questions_in, resume_with_verdicts, state_of

_MARK = "agentguard_review"
"""The key in a checkpoint's metadata that names the review whose worker wrote the checkpoint."""
_SECONDS_TO_PAUSE = 10
"""How long to wait for LangGraph to save a pause, which it does just after the item is queued."""


class ReviewWorker(Worker):
    """Resumes an agent's paused threads when their verdicts come or their deadlines pass.

    Any number of replicas may run one. Each also takes the threads that were decided while no
    worker was running, and those whose worker has died.

    Example:
        worker = ReviewWorker(agent, "reviews.db", on_answer=send_to_user).start()

    Args:
        graph: The compiled graph, or a `RemoteGraph` for an agent on a LangGraph server.
        store: The guard, or its store. By default, AGENTGUARD_STORE.
        agent: The guard's `agent` setting, if it has one and `store` is not the guard itself.
        on_answer: Gets the thread's id and what `invoke` returned. That result has
            "__interrupt__" if the thread has paused again.
        invoke_options: Gets a thread's id, and returns further keywords for `invoke`, such as
            `context=` or `config=`. LangGraph does not save those with a thread.
    """

    def __init__(
        self,
        graph: Any,
        store: Guard | Location = None,
        *,
        agent: str | None = None,
        on_answer: OnAnswer | None = None,
        invoke_options: Callable[[str], Mapping[str, Any]] | None = None,
    ) -> None:
        if isinstance(store, Guard):
            if store.reviews is None:
                raise InputError("A worker needs a guard that has a store: pass store= to it.")
            client, agent = store.reviews, store.config.recording.agent
        else:
            client = ReviewClient(Store.of(store))
        super().__init__(client, "langgraph", agent, on_answer)
        self._graph, self._invoke_options = graph, invoke_options

    def wake(self, wakeup: Wakeup) -> Flow[tuple[str, Any] | None]:
        """Resume the thread of one review, or finish a resume that an earlier try began."""
        thread = wakeup.state["conversation"]
        options = dict(self._invoke_options(thread)) if self._invoke_options else {}
        config = dict(options.pop("config", None) or {})
        config["configurable"] = {**config.get("configurable", {}), "thread_id": thread}
        config["metadata"] = {**config.get("metadata", {}), _MARK: wakeup.id}
        state = yield from state_of(self._graph, config)
        questions = questions_in(state)
        if any(question["decision_id"] == wakeup.id for question in questions.values()):
            for question in questions.values():
                if (yield Call(partial(self.client.is_waiting, question["decision_id"]))):
                    return None  # The thread has another review, whose verdict will wake it.
            resumed = resume_with_verdicts(self._graph, config, self.client, questions, options)
            return thread, (yield from resumed)
        if (state.metadata or {}).get(_MARK) == wakeup.id:
            return thread, (yield from self._run_on(state, wakeup, config, options))
        if state.created_at and _is_past(state, wakeup):
            return None
        # The pause has not been saved, or has lost its question in a crash.
        if wakeup.age < _SECONDS_TO_PAUSE:
            raise NotYetError
        if not state.created_at:
            raise InputError(f"The graph's checkpointer has no thread {thread!r}.")
        result = yield from self._run_on(state, wakeup, config, options)
        if not wakeup.delivered:
            raise NotYetError  # The thread has paused again, and now takes its verdict.
        return thread, result

    def _run_on(
        self, state: Any, wakeup: Wakeup, config: Any, options: dict[str, Any]
    ) -> Flow[Any]:
        """Continue the thread from its latest checkpoint, after an earlier try failed or died."""
        if state.interrupts or not state.next:
            return {
                **state.values,
                **({"__interrupt__": state.interrupts} if state.interrupts else {}),
            }
        at_tools = state.metadata["step"] <= wakeup.state.get("step", state.metadata["step"])
        if wakeup.delivered and at_tools and not wakeup.state.get("runs_once"):
            raise InputError(
                "The tool node may have run the approved call before it failed. Check the call's "
                "effect, and then run the thread on yourself."
            )
        graph = self._graph
        return (
            yield Call(
                partial(graph.invoke, None, config, **options),
                partial(graph.ainvoke, None, config, **options),
            )
        )


def _is_past(state: Any, wakeup: Wakeup) -> bool:
    """Return whether the thread has a later checkpoint than the one at which it paused."""
    latest = state.config["configurable"].get("checkpoint_id") or ""
    return bool(latest > wakeup.state.get("checkpoint", ""))  # The ids sort by time.
