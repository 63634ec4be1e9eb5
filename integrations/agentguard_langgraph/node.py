"""The review step for a hand-built StateGraph."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.constants import END
from langgraph.types import Command, Send

from agentguard import Guard
from agentguard_langgraph.convert import with_calls
from agentguard_langgraph.history import notes_of
from agentguard_langgraph.pending import Pending
from agentguard_langgraph.review import MAX_REPEATS, review
from agentguard_langgraph.routes import clear_calls


def review_node(
    guard: Guard | None = None,
    *,
    tools: str = "tools",
    model: str = "model",
    end: str = END,
    messages_key: str = "messages",
    max_repeats: int = MAX_REPEATS,
) -> Callable[[Any], Command[Any]]:
    """Return a node to follow a `GuardedChatModel`. It may pause, and routes to the named nodes.

    Args:
        guard: If this guard has a store, each pause also goes to that store's review queue.
        tools: The node that runs tools.
        model: The node that calls the model.
        end: Where to go after a reply.
        messages_key: The state's key for the messages.
        max_repeats: How often the model may propose a blocked call before the run ends.
    """
    routes = {"tools": tools, "model": model, "end": end}

    def review_last_message(state: Any) -> Command[Any]:
        messages = (
            state[messages_key] if isinstance(state, Mapping) else getattr(state, messages_key)
        )
        notes, calls = notes_of(messages[-1]), getattr(messages[-1], "tool_calls", ())
        if "pending" not in notes:
            clear_calls(notes.get("calls", ()))
            return Command(goto=tools if calls else end)
        result = review(
            Pending.load(notes["pending"]), messages, guard, max_repeats, runs_once=False
        )
        clear_calls(call.id for call in result.to_run)
        goto: str | Send = routes[result.next]
        if result.to_run and result.after:
            # A tool node runs every call of the last message, so send it a copy that has only the
            # allowed calls.
            allowed = [*messages[:-1], with_calls(result.message, result.to_run)]
            goto = Send(tools, _with_messages(state, messages_key, allowed))
        return Command(goto=goto, update={messages_key: result.updates()})

    return review_last_message


def _with_messages(state: Any, key: str, messages: list[BaseMessage]) -> Any:
    if isinstance(state, Mapping):
        return {**state, key: messages}
    state = copy.copy(state)
    object.__setattr__(state, key, messages)
    return state
