"""Starting a reviewed call once, though LangGraph runs a tool again after a kill or a race."""

from __future__ import annotations

from functools import partial
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langgraph.errors import GraphBubbleUp

from agentguard import Store
from agentguard._internal.flow import Call, Flow
from agentguard.reviews.claims import claim, end_lease, release

MAY_HAVE_RUN = (
    "An earlier attempt failed, so this call may have run. It was not run again: "
    "check its effect before you retry."
)


def once(store: Store, review: str, call: ToolCall, execute: Call) -> Flow[Any]:
    part = f"call {call['id']}"
    if not (yield Call(partial(claim, store, review, part))):
        return ToolMessage(MAY_HAVE_RUN, tool_call_id=call["id"], name=call["name"], status="error")
    try:
        return (yield execute)
    except GraphBubbleUp:
        yield Call(partial(release, store, review, part))  # It paused, and goes on from its start.
        raise
    except Exception:
        # A time-out can follow the effect, so a retry needs another approval.
        yield Call(partial(end_lease, store, review, part))
        raise
