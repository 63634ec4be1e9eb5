"""Starting a reviewed call once, though LangGraph runs a tool again after a kill or a race."""

from __future__ import annotations

from functools import partial
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage

from agentguard import Store
from agentguard.flow import Call, Flow
from agentguard.reviews.claims import claim, release

MAY_HAVE_RUN = (
    "An earlier attempt was cut off, so this call may have run. It was not run again: "
    "check its effect before you retry."
)


def once(store: Store, review: str, call: ToolCall, execute: Call) -> Flow[Any]:
    part = f"call {call['id']}"
    if not (yield Call(partial(claim, store, review, part))):
        return ToolMessage(MAY_HAVE_RUN, tool_call_id=call["id"], name=call["name"], status="error")
    try:
        return (yield execute)
    except Exception:
        # The tool paused or reported a failure, so whether to retry is the application's choice.
        yield Call(partial(release, store, review, part))
        raise
