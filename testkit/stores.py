"""Looking inside a store, and filling its review queue."""

import time

from agentguard import ReviewQueue, ScriptedModel
from testkit.shop import refund

KEY = "sk-proj-" + "aB3" * 12
UNSURE = {refund(5): 0.4, refund(6): 0.35, refund(7): 0.25}


def raw(store):
    """Every byte of a SQLite store, its journal included."""
    path = store.database.path
    return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))


def paused(store, kind="agent", script=UNSURE, **settings):
    """A LangGraph shop agent whose first step waits in the store's queue."""
    from testkit.agents import Shop

    shop = Shop(ScriptedModel(script, "Done.", "Again."), kind, store=store, **settings)
    shop.question = shop.start()
    return shop


def next_item(store, number=0):
    """Wait until the queue holds more than `number` items, and return the one after them."""
    for _ in range(500):
        if items := ReviewQueue(store).pending()[number:]:
            return items[0]
        time.sleep(0.02)
    raise AssertionError("nothing was queued")
