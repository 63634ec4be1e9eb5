"""The review step for a hand-built StateGraph."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage
from langgraph.constants import END
from langgraph.types import Command

from agentguard import Guard
from agentguard_langgraph.convert import to_action, with_calls
from agentguard_langgraph.history import notes_of
from agentguard_langgraph.pending import Pending
from agentguard_langgraph.review import MAX_REPEATS, Review


def review_node(
    guard: Guard | None = None,
    *,
    tools: str = "tools",
    model: str = "model",
    end: str = END,
    messages_key: str = "messages",
    max_repeats: int = MAX_REPEATS,
) -> Callable[[Any], Command[Any]]:
    """A node to follow a `GuardedChatModel`: it may pause, and routes to the named nodes.

    Given a guard with a store, it also puts each pause in that store's review queue.
    """
    routes = {"tools": tools, "model": model, "end": end}

    def review(state: Any) -> Command[Any]:
        messages = (
            state[messages_key] if isinstance(state, Mapping) else getattr(state, messages_key)
        )
        last = messages[-1]
        stored = notes_of(last).get("pending")
        if stored is None:
            return Command(goto=tools if getattr(last, "tool_calls", None) else end)
        result = Review(Pending.load(stored), last, max_repeats, (), guard, messages).resolve()
        updates = _answered_first(result) if result.to_run and result.after else result.updates()
        return Command(goto=routes[result.next], update={messages_key: updates})

    return review


def _answered_first(review: Review) -> list[BaseMessage]:
    """A tool node runs every call of the last message, so the refused ones get their own."""
    refused = [call for call in to_action(review.message).tool_calls if call not in review.to_run]
    return [
        RemoveMessage(str(review.shown.id)),
        with_calls(AIMessage(""), refused),
        *review.after,
        with_calls(review.message, review.to_run),
    ]
