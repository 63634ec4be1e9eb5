"""What waiting for reviewers costs, and how soon a verdict reaches the agent.

python benchmarks/holding.py [REQUESTS]
"""

import asyncio
import logging
import queue
import statistics
import sys
import time

from harness import alone, machine, table

from agentguard import Guard, ReviewQueue, ScriptedModel
from agentguard.store import temporary_store
from agentguard_langgraph import ReviewWorker
from testkit.agents import Shop
from testkit.shop import ASK, TOOLS
from testkit.stores import UNSURE

IDLE_SECONDS = 40
VERDICTS = 40


async def held_requests(store, count):
    """Return the share of a core that holding takes, and each verdict's delay."""
    guard = Guard(ScriptedModel(UNSURE), store=store, hold=600, review_limit=count)
    reviews = ReviewQueue(store)
    waiting = {
        str(n): asyncio.create_task(guard.adecide(ASK, TOOLS, conversation_id=str(n)))
        for n in range(count)
    }
    while reviews.counts()["pending"] < count:
        await asyncio.sleep(0.5)
    guard.flush()
    spent = time.process_time()
    await asyncio.sleep(IDLE_SECONDS)
    share, delays = (time.process_time() - spent) / IDLE_SECONDS, []
    for item in reviews.pending(VERDICTS):
        reviews.decide(item.id, "approve", reviewer="benchmark")
        decided = time.monotonic()
        await waiting[item.conversation_id]
        delays.append(time.monotonic() - decided)
    return share, delays


def paused_threads(store, count):
    """The same for LangGraph threads that a worker resumes. A delay ends with the answer."""
    shop = Shop(ScriptedModel(UNSURE, "Done."), store=store, review_limit=count)
    for number in range(count):
        shop.graph.invoke({"messages": ASK}, {"configurable": {"thread_id": str(number)}})
    shop.middleware[0].guard.flush()
    reviews, answers, delays = ReviewQueue(store), queue.Queue(), []
    with ReviewWorker(shop.graph, store, on_answer=lambda *_: answers.put(time.monotonic())):
        spent = time.process_time()
        time.sleep(IDLE_SECONDS / 4)
        share = (time.process_time() - spent) / (IDLE_SECONDS / 4)
        for item in reviews.pending(VERDICTS):
            reviews.decide(item.id, "approve", reviewer="benchmark")
            decided = time.monotonic()
            delays.append(answers.get() - decided)
    return share, delays


def main(count=1000):
    rows, count = [], int(count)
    kinds = {
        "held requests": lambda store: asyncio.run(held_requests(store, count)),
        "paused threads": lambda store: paused_threads(store, count),
    }
    for name, measure in kinds.items():
        with temporary_store() as store:
            share, delays = measure(store)
        times = (f"{value:.2f}" for value in (statistics.median(delays), max(delays)))
        rows.append([f"{count:,} {name}", f"{share:.1%}", *times])
    print(machine())
    table(
        ["waiting", "share of a core", "median delay, s", "longest delay, s"], rows, name="holding"
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # A thousand requests at once find the store slow.
    with alone():
        main(*sys.argv[1:])
