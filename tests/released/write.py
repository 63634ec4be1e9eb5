"""Writes the files beside this script. Run it with the release's code (commit 6f4ef22) installed.

The files are what a user of that release has stored, and `test_upgrade.py` opens them.
"""

import gzip
import sqlite3
import time
from pathlib import Path

from langchain.agents import create_agent
from langgraph.checkpoint.sqlite import SqliteSaver

from agentguard import Guard, ReviewQueue, ScriptedModel, Store, calibrate
from agentguard_langgraph import GuardedChatModel, GuardMiddleware, resume

HERE, YEAR = Path(__file__).parent, 365 * 86_400


def refund(order: str, amount: float) -> str:
    """Refund an order."""
    return "refunded"


def call(amount):
    return ScriptedModel.call("refund", order="A", amount=amount)


def pause(thread, **settings):
    model = ScriptedModel({call(5): 0.4, call(6): 0.35, call(7): 0.25}, "Done.")
    guard = Guard(model, seed=1, store=store, **{"review_deadline": YEAR} | settings)
    agent = create_agent(
        GuardedChatModel(guard), [refund], middleware=[GuardMiddleware()], checkpointer=saver
    )
    config = {"configurable": {"thread_id": thread}}
    paused = agent.invoke({"messages": "Please refund order A."}, config)
    guard.flush()
    return agent, config, paused["__interrupt__"][0].value["decision_id"]


store = Store("/tmp/store.db")
queue = ReviewQueue(store)
with SqliteSaver.from_conn_string("/tmp/threads.db") as saver:
    pause("waiting")
    edit = [{"order": "A", "amount": 9}]
    queue.decide(pause("decided")[2], "edit", arguments=edit, reviewer="support")
    agent, config, id = pause("delivered")
    queue.decide(id, "approve", reviewer="support")
    resume(agent, config, store)
    pause("expired", review_deadline=0.01)
    time.sleep(0.1)

sure = Guard(ScriptedModel({call(5): 0.9, call(6): 0.1}), seed=0, store=store, audit_rate=1)
ids = [sure.decide("Go.", [{"name": "refund"}], conversation_id=f"c{n}").id for n in range(50)]
sure.flush()
for id in ids:
    queue.label(id, True, reviewer="support")
calibrate(store, 0.05).save(HERE / "calibration.json")
for name in ("store.db", "threads.db"):
    dump = "\n".join(sqlite3.connect(f"/tmp/{name}").iterdump())
    (HERE / name).with_suffix(".sql.gz").write_bytes(gzip.compress(dump.encode(), mtime=0))
