"""The store: conversations, decisions, reviews and analyses, in SQLite or PostgreSQL.

All of the project's SQL is in this package. `Store` is what users hold. The other modules group the
queries by subject, and take the store's `database` or an open connection.
"""

from agentguard.store.importer import ImportReport
from agentguard.store.store import Store, temporary_store

__all__ = ["ImportReport", "Store", "temporary_store"]
