"""Starting a reviewed call once, though LangGraph runs a tool again after a kill or a race."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.messages import ToolCall as Written
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp

from agentguard import ToolCall
from agentguard.integration import Call, Flow
from agentguard.messages import PastCall
from agentguard_langgraph.history import result_text

if TYPE_CHECKING:
    from agentguard.reviews import ReviewClient

_MAY_HAVE_RUN = (
    "Not run again: an earlier attempt failed, so this call may have run. "
    "Check its effect before you retry."
)


def run_once(client: ReviewClient, review: str, call: Written, execute: Call) -> Flow[Any]:
    """Run a call that the review with this id allowed, and record that it ran."""
    part = f"call {call['id']}"
    if not (yield Call(partial(client.claim, review, part))):
        return ToolMessage(
            _MAY_HAVE_RUN, tool_call_id=call["id"], name=call["name"], status="error"
        )
    try:
        result = yield execute
    except GraphBubbleUp:
        yield Call(partial(client.release, review, part))  # It paused, and will start again.
        raise
    except Exception:
        # The call may have taken effect before it failed, so a retry needs another approval.
        yield Call(partial(client.release, review, part, started=True))
        raise
    text = result_text(result) if isinstance(result, ToolMessage) else ""
    done = PastCall(ToolCall.from_json(call["name"], call["args"], call["id"]), text)
    yield Call(partial(client.confirm, review, done))
    return result
