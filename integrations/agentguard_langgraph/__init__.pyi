from .chat_model import GuardedChatModel
from .middleware import GuardMiddleware
from .node import review_node
from .wakeup import aresume, resume
from .worker import ReviewWorker

__all__ = [
    "GuardMiddleware",
    "GuardedChatModel",
    "ReviewWorker",
    "aresume",
    "resume",
    "review_node",
]
