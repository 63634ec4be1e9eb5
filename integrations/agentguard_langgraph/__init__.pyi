from .chat_model import GuardedChatModel
from .middleware import GuardMiddleware
from .node import review_node
from .wakeup import aresume, resume

__all__ = ["GuardMiddleware", "GuardedChatModel", "aresume", "resume", "review_node"]
