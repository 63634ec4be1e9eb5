"""Recording, importing, receiving, analysing and the dashboard, at two sizes.

python benchmarks/traces.py [recording] [importing] [receiving] [scale] [pages]
"""

import csv
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pyarrow
from harness import RESULTS, alone, median_of, table, timed
from logs import load
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pyarrow import parquet

from agentguard import Guard, ReviewQueue, ScriptedModel, Store
from agentguard.models import Prompt
from agentguard.reviews import ReviewClient
from agentguard.store import schema
from testkit import chats, shop

result, says, user = chats.result, chats.says, chats.user
ASK, TOOLS, refund = shop.ASK, shop.TOOLS, shop.refund
COMMAND = [sys.executable, "-m", "agentguard.cli"]
TOKENS = {"AGENTGUARD_TOKEN": "agent", "AGENTGUARD_OPERATOR_TOKEN": "operator"}


def command(*arguments):
    """Run a command, and return its seconds, its peak megabytes and its seconds of CPU."""
    # Through a small process, since a child's peak starts at its parent's size.
    between = (
        "import resource, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, check=True); "
    )
    between += "print(*resource.getrusage(resource.RUSAGE_CHILDREN)[:3])"
    seconds, usage = timed(
        subprocess.check_output, [sys.executable, "-c", between, *COMMAND, *map(str, arguments)]
    )
    user_seconds, system_seconds, peak = map(float, usage.split())
    return seconds, peak / 1024, user_seconds + system_seconds


@contextmanager
def server(store):
    arguments = [*COMMAND, "serve", "--store", str(store), "--port", "0"]
    with subprocess.Popen(
        arguments, env=os.environ | TOKENS, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            with httpx2.Client(base_url=child.stdout.readline().split()[3], timeout=60) as client:
                yield client
        finally:
            child.terminate()


def many(folder, count):
    """STAR's conversations, each opened in other words so that no embedding is shared."""
    rng, originals, messages = random.Random(0), load("star"), 0
    words = sorted(
        {w for c in originals for w in c["messages"][0]["content"].split() if w.isalpha()}
    )
    with (path := folder / f"{count}.jsonl").open("w") as file:
        for number in range(count):
            first, *rest = rng.choice(originals)["messages"]
            opening = user(f"{' '.join(rng.choices(words, k=2))} {first['content']}")
            ended = time.time() - 3600 - 6 * 86_400 * rng.random()
            print(
                json.dumps({"id": number, "messages": [opening, *rest], "started": ended}),
                file=file,
            )
            messages += 1 + len(rest)
    return path, messages


class Nowhere(SpanExporter):
    def export(self, spans):
        pass


def recording(folder):
    """Steps are 5 ms apart. A real model's take a hundred times that."""
    model, rows = ScriptedModel(lambda prompt: {refund(5): 0.9, refund(6): 0.1}), []

    def steps(guard, size, named):
        seconds, cpu = [], time.process_time()
        for number in range(300):
            if number % 10 == 0:
                history = [
                    m(f"{number} {n} " + "word " * 60)
                    for n in range(size // 2)
                    for m in (says, user)
                ]
            took, decision = timed(
                guard.decide,
                history,
                TOOLS,
                conversation_id=f"{size} {number // 10}" if named else None,
            )
            history += [decision.action.to_message(), result("ok")]
            seconds.append(took)
            time.sleep(0.005)
        guard.flush()
        return 1000 * statistics.median(seconds), 1000 * (time.process_time() - cpu) / 300

    bare = {size: steps(Guard(model, store=False), size, True) for size in (20, 200)}
    for what in ("the store", "the store and a span"):
        if what != "the store":
            trace.set_tracer_provider(provider := TracerProvider())
            provider.add_span_processor(BatchSpanProcessor(Nowhere()))
        for size, named in ((20, True), (200, True), (200, False)):
            runs = [
                steps(Guard(model, store=folder / f"{time.time()}.db"), size, named)
                for _ in range(7)
            ]
            added = [median_of(run[at] - bare[size][at] for run in runs) for at in (0, 1)]
            rows.append([what, size, "given" if named else "joined", *added])
    table(
        [
            "recording to",
            "messages",
            "conversation id",
            "ms added to the step",
            "ms of CPU, all threads",
        ],
        rows,
        name="recording-step",
    )


def copies_of(path):
    """The conversations as Parquet, and with a row for each message as each kind of file."""
    with path.open() as lines:
        chats = list(map(json.loads, lines))
    rows = [
        {"conversation_id": chat["id"], "role": message["role"], "text": message.get("content")}
        for chat in chats
        for message in chat["messages"]
    ]
    stem = path.with_name(f"{path.stem}-rows")
    parquet.write_table(pyarrow.Table.from_pylist(chats), path.with_suffix(".parquet"))
    parquet.write_table(pyarrow.Table.from_pylist(rows), stem.with_suffix(".parquet"))
    with stem.with_suffix(".jsonl").open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    with stem.with_suffix(".csv").open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return [
        *(("conversation", path.with_suffix(suffix)) for suffix in (".jsonl", ".parquet")),
        *(("message", stem.with_suffix(suffix)) for suffix in (".jsonl", ".parquet", ".csv")),
    ]


def importing(folder, counts=(10_000, 100_000)):
    rows = []
    for count in counts:
        path, messages = many(folder, count)
        for unit, source in copies_of(path):
            seconds, peak, cpu = command("import", source, "--store", f"{source}.db")
            rates = (f"{messages / taken:,.0f}" for taken in (seconds, cpu))
            rows.append([source.suffix, unit, f"{messages:,}", *rates, f"{peak:.0f}"])
    header = ["file", "a record is a", "messages", "a second", "a second of CPU", "peak MB"]
    table(header, rows, name="importing")


def receiving(folder):
    """Each span is one model call with its whole history, in batches of 512 as the SDK sends."""
    provider, exporter, rows = TracerProvider(), InMemorySpanExporter(), []
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    for conversation in load("star")[:1200]:
        messages = [
            {"role": m["role"], "parts": [{"type": "text", "content": m.get("content") or "-"}]}
            for m in conversation["messages"]
        ]
        for at in (at for at, message in enumerate(messages) if message["role"] == "assistant"):
            attributes = {
                "gen_ai.operation.name": "chat",
                "gen_ai.conversation.id": conversation["id"],
                "gen_ai.input.messages": json.dumps(messages[:at]),
                "gen_ai.output.messages": json.dumps([messages[at]]),
            }
            provider.get_tracer("agent").start_span("chat", attributes=attributes).end()
    spans = exporter.get_finished_spans()
    bodies = [
        encode_spans(spans[at : at + 512]).SerializeToString() for at in range(0, len(spans), 512)
    ]
    headers = {"authorization": "Bearer agent", "content-type": "application/x-protobuf"}
    with server(folder / "received.db") as client:
        for body in bodies[:-1]:
            seconds, answer = timed(client.post, "/v1/traces", content=body, headers=headers)
            assert answer.status_code == 200
            rows.append(512 / seconds)
    table(["batches", "spans a second"], [[len(rows), median_of(rows, "", 0)]], name="receiving")


def scale(folder):
    rows = []
    for count in (10_000, 100_000):
        store = RESULTS / f"scale-{count}.db"
        store.unlink(missing_ok=True)
        command("import", many(folder, count)[0], "--store", store)
        runs = [command("analyze", "--store", store) for _ in range(2)]
        rows.append([f"{count:,}", f"{runs[0][0]:.0f}", f"{runs[0][1]:.0f}", f"{runs[1][0]:.0f}"])
    header = ["conversations", "seconds to analyse", "peak MB", "seconds again, cached"]
    table(header, rows, name="analysis-scale")


def pages(folder):
    """On the store that `scale` leaves, with 300,000 decisions, 2,000 labels and 100 pending."""
    path = RESULTS / "scale-100000.db"
    store, rng = Store(path), random.Random(0)
    queue, ids = ReviewQueue(store), store.ids()
    if not queue.counts()["pending"]:
        guard = Guard(ScriptedModel(refund(5)), store=store, audit_rate=1)
        for number in range(2100):
            chance = rng.uniform(0.5, 0.99)
            model = ScriptedModel({refund(5): chance, refund(6): 1 - chance})
            decision = guard.replace(model=model).decide(
                ASK, TOOLS, conversation_id=f"guarded-{number}"
            )
            if number >= 2000:
                ReviewClient(store, guard.config).submit(
                    decision, Prompt.checked(ASK, TOOLS), "langgraph", 86_400
                )
        guard.flush()
        for item in queue.audits(2000):
            queue.label(item.id, rng.random() > 0.02, reviewer="benchmark")
        store.set_outcomes({id: rng.random() > 0.3 for id in ids})
        body = decision.model_dump(mode="json")
        with store.database.exclusive() as connection:
            for step in range(3):
                row = {"time": time.time(), "guarded": not step, "confidence": 0.9, "body": body}
                copies = [
                    row
                    | {"id": f"{id}-{step}", "conversation": id, "escalate": rng.random() < 0.03}
                    for id in ids
                ]
                connection.execute(schema.decisions.insert(), copies)
    paths = [
        "/",
        "/?days=0",
        "/issues",
        "/inbox",
        "/conversations",
        "/conversations?q=nowhere+at+all",
        "/conversations?page=1000",
    ]
    paths += [
        "/conversations?goal=1&status=unfinished",
        "/conversations?status=finished",
        "/conversations?escalated=1",
    ]
    searches = ["the", "thank+you+for+the", "hotel+monday", "hotel&said_by=user&status=finished"]
    paths += [f"/conversations?q={words}" for words in searches]
    paths += ["/conversations?outcome=failed", "/decided", "/inbox?audits=1"]
    paths += ["/conversations/guarded-1", "/goals", "/calibration"]
    rows = []
    with server(path) as client:
        for page in paths:
            runs = [
                timed(client.get, page, headers={"authorization": "Bearer operator"})
                for _ in range(9)
            ]
            assert all(answer.status_code == 200 for _, answer in runs)
            times = [1000 * seconds for seconds, _ in runs]
            rows.append([f"`{page}`", f"{statistics.median(times):.0f}", f"{max(times):.0f}"])
    table(["page", "median ms", "slowest of 9"], rows, name="pages")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (recording, importing, receiving, scale, pages)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch, alone():
            parts[name](Path(scratch))
