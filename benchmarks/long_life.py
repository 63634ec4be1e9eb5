"""Whether a guard's memory stops growing once its caches of recent conversations are full.

python benchmarks/long_life.py [STEPS]
"""

import sys
import tempfile
import uuid
from pathlib import Path

import psutil
from harness import table

from agentguard import Guard, ScriptedModel
from testkit import chats, shop

STEPS_EACH = 5
PARTS = 10


def converse(guard):
    id = uuid.uuid4().hex
    messages = [chats.user(id)]
    for number in range(STEPS_EACH):
        guard.decide(messages, shop.TOOLS, conversation_id=id)
        call = f"{id}/{number}"
        messages += [chats.calls("refund", call, order=call, amount=1)]
        messages += [chats.result("refunded", call)]
    guard.flush()


def main(steps=100_000):
    part, sizes = int(steps) // PARTS, {}
    with tempfile.TemporaryDirectory() as folder:
        model = ScriptedModel(*map(shop.refund, range(STEPS_EACH)))
        guard = Guard(model, k=3, store=Path(folder) / "store.db")
        for done in range(part, int(steps) + 1, part):
            for _ in range(part // STEPS_EACH):
                converse(guard)
            sizes[f"{done:,}"] = round(psutil.Process().memory_info().rss / 2**20)
    table(["steps", *sizes], [["MB", *sizes.values()]], name="long-life")


if __name__ == "__main__":
    main(*sys.argv[1:])
