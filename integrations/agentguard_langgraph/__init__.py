"""agentguard for LangChain and LangGraph."""

from typing import TYPE_CHECKING

from agentguard.exports import on_first_use

if TYPE_CHECKING:
    from agentguard_langgraph.chat_model import GuardedChatModel
    from agentguard_langgraph.inbox import aresume, resume
    from agentguard_langgraph.middleware import GuardMiddleware
    from agentguard_langgraph.node import review_node

__all__ = ["GuardMiddleware", "GuardedChatModel", "aresume", "resume", "review_node"]

__getattr__ = on_first_use(
    __name__,
    {
        "chat_model": "GuardedChatModel",
        "inbox": "aresume resume",
        "middleware": "GuardMiddleware",
        "node": "review_node",
    },
    "langgraph",
)
