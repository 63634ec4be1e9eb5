"""The store: conversations, decisions and reviews, in SQLite or PostgreSQL."""

from agentguard.store.importer import ImportReport
from agentguard.store.store import Store, temporary_store

__all__ = ["ImportReport", "Store", "temporary_store"]
