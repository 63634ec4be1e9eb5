"""What recording a step costs in a long conversation, and how many steps a second a store takes.

python benchmarks/recording.py [lengths] [writers]
"""

import base64
import multiprocessing
import random
import sys
import tempfile
import time
from contextlib import closing

from harness import machine, median_of, table

from agentguard import Guard, ScriptedModel, Store
from agentguard.models import Prompt
from testkit.chats import says, user
from testkit.postgres import Postgres

TURNS, STEPS_EACH, TURNS_EACH, RUNS = 30, 2000, 10, 3


def text_history(size):
    return [(user, says)[at % 2](f"Message {at}. " + "Some words. " * 15) for at in range(size)]


def image_history(count):
    def image(seed):
        url = (
            "data:image/png;base64,"
            + base64.b64encode(random.Random(seed).randbytes(750_000)).decode()
        )
        return user([{"type": "image_url", "image_url": {"url": url}}])

    return [message for n in range(count) for message in (image(n), says(f"Seen {n}"))]


def step_costs(history, id="c", window=None):
    """CPU milliseconds, in all threads, to record and commit each of a few more turns."""
    with tempfile.TemporaryDirectory() as folder, closing(Store(f"{folder}/s.db")) as store:
        guard, costs = Guard(store=store), []
        for turn in range(TURNS + 1):
            history.append(user(f"Turn {turn}"))
            decision = Guard(ScriptedModel(f"Answer {turn}")).decide("x", conversation_id=id)
            prompt = Prompt(history[-window:] if window and turn else history, conversation_id=id)
            start = time.process_time()
            guard.recorder.record(decision, prompt, "scripted")
            assert guard.flush()
            costs.append(1000 * (time.process_time() - start))
            history.append(decision.action.to_message())
        assert [c.messages for c in store.conversations()] == [history]
        return costs[1:]


def lengths():
    cases = {
        "20 messages": (text_history(20),),
        "5,000 messages": (text_history(5000),),
        "ten images of 1 MB": (image_history(10),),
        "5,000 messages, with no id": (text_history(5000), None),
        "5,000 messages, trimmed to the last 21": (text_history(5000), "c", 21),
    }
    rows = [(name, median_of(step_costs(*case))) for name, case in cases.items()]
    table(["the conversation so far", "ms of CPU to record a turn"], rows, name="recording-turn")


def write(location, name, start, results):
    """Take steps in 20 conversations at a time, through a whole guard on a scripted model."""
    guard = Guard(
        ScriptedModel(lambda prompt: f"Answer {len(prompt.messages)}"), k=1, store=location
    )
    guard.decide("Warm up.", conversation_id=f"warm {name}")
    guard.flush()
    start.wait()
    began, cpu = time.monotonic(), time.process_time()
    for group in range(STEPS_EACH // TURNS_EACH // 20):
        chats = {f"{name} {group} {n}": [] for n in range(20)}
        for turn in range(TURNS_EACH):
            for id, chat in chats.items():
                chat.append(user(f"Turn {turn} of {id}"))
                chat.append(guard.decide(chat, conversation_id=id).action.to_message())
    guard.flush(600)
    results.put((began, time.monotonic(), time.process_time() - cpu))


def throughput(location, count):
    """Steps a second from this many processes, and the CPU milliseconds that they spend on each."""
    context = multiprocessing.get_context("spawn")
    start, results = context.Barrier(count), context.Queue()
    children = [
        context.Process(target=write, args=(location, n, start, results)) for n in range(count)
    ]
    for child in children:
        child.start()
    began, ended, cpu = zip(*(results.get() for _ in children), strict=True)
    for child in children:
        child.join()
    steps = count * STEPS_EACH
    with closing(Store(location)) as store:
        assert sum(len(c.messages) for c in store.conversations()) == 2 * (steps + count)
    return steps / (max(ended) - min(began)), 1000 * sum(cpu) / steps


def writers():
    rows = []
    with Postgres() as postgres:
        for count in (1, 4):
            rates, cpu = zip(
                *(throughput(postgres.new_database(), count) for _ in range(RUNS)), strict=True
            )
            rows.append((count, median_of(rates, digits=0), median_of(cpu)))
    table(
        ["writers to PostgreSQL", "steps a second", "ms of the writers' CPU a step"],
        rows,
        name="recording-writers",
    )


if __name__ == "__main__":
    print(machine(), end="\n\n")
    parts = {part.__name__: part for part in (lengths, writers)}
    for name in sys.argv[1:] or parts:
        parts[name]()
