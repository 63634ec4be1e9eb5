"""agentguard for LangChain and LangGraph."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentguard.errors import needs_extra

if TYPE_CHECKING:
    from agentguard_langgraph.chat_model import GuardedChatModel
    from agentguard_langgraph.inbox import aresume, resume
    from agentguard_langgraph.middleware import GuardMiddleware
    from agentguard_langgraph.node import review_node

__all__ = ["GuardMiddleware", "GuardedChatModel", "aresume", "resume", "review_node"]

_HOMES = {
    "GuardMiddleware": "middleware",
    "GuardedChatModel": "chat_model",
    "review_node": "node",
    "resume": "inbox",
    "aresume": "inbox",
}


def __getattr__(name: str) -> Any:
    # LangChain is imported on first use, because the command line loads this package too.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("langgraph", name):
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
