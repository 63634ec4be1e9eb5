from .client import ReviewClient
from .items import CallResult, Item
from .queue import AlreadyClosedError, ReviewQueue
from .verdicts import CallVerdict, Verdict

__all__ = [
    "AlreadyClosedError",
    "CallResult",
    "CallVerdict",
    "Item",
    "ReviewClient",
    "ReviewQueue",
    "Verdict",
]
