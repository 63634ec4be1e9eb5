from .chat_model import GuardedChatModel
from .inbox import aresume, resume
from .middleware import GuardMiddleware
from .node import review_node

__all__ = ["GuardMiddleware", "GuardedChatModel", "aresume", "resume", "review_node"]
