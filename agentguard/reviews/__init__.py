"""One durable queue of escalations and audits, for every integration."""

from agentguard.reviews.desk import Desk
from agentguard.reviews.items import Item, Verdict
from agentguard.reviews.queue import AlreadyClosedError, ReviewQueue

__all__ = ["AlreadyClosedError", "Desk", "Item", "ReviewQueue", "Verdict"]
