from .client import ReviewClient
from .items import CallResult, Item
from .queue import AlreadyClosedError, ReviewQueue
from .verdicts import CallVerdict, Verdict
from .worker import NotYetError, OnAnswer, Wakeup, Worker

__all__ = [
    "AlreadyClosedError",
    "CallResult",
    "CallVerdict",
    "Item",
    "NotYetError",
    "OnAnswer",
    "ReviewClient",
    "ReviewQueue",
    "Verdict",
    "Wakeup",
    "Worker",
]
