"""The features that no other script times, through each interface and at three sizes.

python benchmarks/sizes.py [histories] [batches] [stores]
"""

import json
import random
import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from harness import alone, table_by_size, timed

from testkit import chats, shop

# isort: split
from remote import client, mock, proxy
from traces import command, many, server

from agentguard import Guard, ReviewQueue, ScriptedModel, Store, calibrate
from agentguard.analysis import Monitor
from agentguard.models import Prompt
from agentguard.reviews import ReviewClient
from agentguard_envs import benchmark, make
from agentguard_langgraph import resume
from agentguard_openai import wrap
from testkit.agents import CONFIG, Shop
from testkit.postgres import Postgres

ASK, TOOLS, refund = shop.ASK, shop.TOOLS, shop.refund
COUNTS = (100, 1000, 10_000)
PAGES = ["/", "/inbox", "/conversations?q=nowhere", "/goals", "/calibration"]
OPERATOR = {"authorization": "Bearer operator"}


def sure(prompt):
    return {refund(5, "A1742"): 0.9, refund(6, "A1742"): 0.1}


def torn(prompt):
    is_answered = prompt.messages[-1]["role"] == "tool"
    return "Done." if is_answered else {refund(amount): 1 / 3 for amount in (5, 6, 7)}


def history(size):
    turns = [chats.says, chats.user] * (size // 2)
    said = [turn(f"Message {at}. " * 20) for at, turn in enumerate(turns)]
    return [chats.user("Order A1742."), *said]


def one_step(folder, size, upstream, proxied):
    """Milliseconds, as medians of 15."""
    messages = history(size)

    def median(function, *arguments, **options):
        return 1000 * statistics.median(
            timed(function, *arguments, **options)[0] for _ in range(15)
        )

    checking = Guard(ScriptedModel(sure), verify="identifiers")
    yield "Python: a write with the identifier check", median(checking.decide, messages, TOOLS)
    observing = Guard(ScriptedModel(sure), mode="observe")
    yield "Python: a write, observed", median(observing.decide, messages, TOOLS)
    observing.flush()
    request = {"model": "m", "messages": [], "tools": TOOLS, "extra_body": {"messages": messages}}
    clients = {
        "The unguarded client": client(upstream),
        "The wrapped client": wrap(client(upstream)),
        "The proxy": client(proxied),
    }
    for name, through in clients.items():
        yield f"{name}: a write", median(through.chat.completions.create, **request)
    for name, store in (("", False), (" through the store", folder / "paused.db")):
        pauses, resumes = [], []
        for _ in range(15):
            agent = Shop(ScriptedModel(torn), store=store)
            pauses.append(timed(agent.run, {"messages": messages})[0])
            if store:
                queue = ReviewQueue(store)
                queue.decide(queue.pending()[0].id, "approve", reviewer="benchmark")
                resumes.append(timed(resume, agent.graph, CONFIG, store)[0])
            else:
                resumes.append(timed(agent.resume, {"type": "approve"})[0])
            assert len(agent.ran) == 1
            assert agent.middleware[-1].guard.flush()
        yield f"LangGraph: a pause{name}", 1000 * statistics.median(pauses)
        yield f"LangGraph: resuming{name}", 1000 * statistics.median(resumes)


def one_batch(folder, count, upstream):
    dice = random.Random(0)
    labels = [(chance := dice.random(), chance > 0.2) for _ in range(count)]
    yield "Python: `calibrate`, labels", timed(calibrate, labels, 0.1)[0]
    (sheet := folder / "labels.csv").write_text(
        "confidence,correct\n" + "".join(f"{chance},{right}\n" for chance, right in labels)
    )
    calibrating = "calibrate", sheet, "--risk", 0.1, "--out", folder / "calibration.json"
    yield "`agentguard calibrate`, labels", command(*calibrating)[0]
    yield "`agentguard dyval`, problems", command("dyval", "--task", "arithmetic", "-n", count)[0]
    env, model = make("dyval", task="boolean", count=count // 10), ScriptedModel("<<<True>>>")
    yield "Python: `benchmark`, a tenth as many tasks", timed(benchmark, env, model, split="all")[0]
    remote = "--model", "openai:m", "--base-url", upstream
    benching = "bench", "bfcl", "--option", f"count={count // 10}", "--split", "all"
    yield "`agentguard bench`, the same", command(*benching, *remote, "--out", folder)[0]
    logged = {"messages": [*ASK, chats.says("Done.")], "tools": TOOLS}
    (log := folder / "log.jsonl").write_text(
        "".join(f"{json.dumps(logged | {'id': id})}\n" for id in range(count // 10))
    )
    yield "`agentguard replay`, a tenth as many steps", command("replay", log, "--yes", *remote)[0]


def spans(count):
    def attribute(key, role, text):
        parts = [{"role": role, "parts": [{"type": "text", "content": text}]}]
        return {"key": f"gen_ai.{key}.messages", "value": {"stringValue": json.dumps(parts)}}

    listed = [
        {
            "traceId": f"{number + 1:032x}",
            "spanId": f"{number + 1:016x}",
            "attributes": [
                {"key": "gen_ai.operation.name", "value": {"stringValue": "chat"}},
                attribute("input", "user", f"Where is order {number}?"),
                attribute("output", "assistant", "On its way."),
            ],
        }
        for number in range(count)
    ]
    return [
        {"resourceSpans": [{"scopeSpans": [{"spans": listed[at : at + 512]}]}]}
        for at in range(0, count, 512)
    ]


def one_store(folder, count, location):
    on_store = "--store", location
    yield "`agentguard import`", command("import", many(folder, count)[0], *on_store)[0]
    yield "`agentguard export`", command("export", *on_store)[0]
    yield "`agentguard analyze`", command("analyze", *on_store)[0]
    with closing(Store(location)) as store, server(location) as web:
        monitor, queue = Monitor(store), ReviewQueue(store)
        messages = [conversation.messages for conversation in store.conversations()][:100]
        judged = timed(lambda: [(monitor.goal(m), monitor.p_complete(m)) for m in messages])
        yield "Python: `Monitor`, always 100", judged[0]
        guard = Guard(ScriptedModel(sure), store=store, audit_rate=0.1, review_limit=count)

        def record():
            made = [guard.decide(ASK, TOOLS, conversation_id=f"step {n}") for n in range(count)]
            assert guard.flush(600)
            return made

        seconds, decisions = timed(record)
        yield "Python: deciding and storing steps", seconds
        client, prompt = ReviewClient(store, guard.config), Prompt.checked(ASK, TOOLS)
        waiting = [decision for decision in decisions if not decision.sampled][: count // 10]
        submitted = timed(lambda: [client.submit(d, prompt, "langgraph", 600) for d in waiting])
        yield "Python: queueing a tenth as many reviews", submitted[0]
        for item in queue.audits(count):
            queue.label(item.id, True, reviewer="benchmark")
        yield "`agentguard review --json`", command("review", "--json", *on_store)[0]

        def posted(path, bodies, headers):
            for body in bodies:
                web.post(path.format(**body), json=body, headers=headers).raise_for_status()

        def page(path):
            runs = (
                timed(lambda: web.get(path, headers=OPERATOR).raise_for_status()) for _ in "123"
            )
            return statistics.median(seconds for seconds, _ in runs)

        yield "The web: its slowest page", max(map(page, PAGES))
        verdicts = [{"id": d.id, "type": "approve", "reviewer": "benchmark"} for d in waiting]
        yield "The web: approving those", timed(posted, "/api/reviews/{id}", verdicts, OPERATOR)[0]
        agent = {"authorization": "Bearer agent"}
        yield "The web: receiving JSON spans", timed(posted, "/v1/traces", spans(count), agent)[0]
    yield (
        "`agentguard delete`, all three kinds",
        command("delete", "--older-than", 1e-9, *on_store)[0],
    )


def report(name, title, sizes, measure, digits):
    def quietly(size):
        with tempfile.TemporaryDirectory() as folder, alone():
            return list(measure(Path(folder), size))

    table_by_size(name, title, sizes, quietly, digits)


def histories():
    with mock() as upstream, proxy(upstream) as proxied:
        report(
            "sizes-steps",
            "ms, by messages",
            (2, 200, 2000),
            lambda *at: one_step(*at, upstream, proxied),
            1,
        )


def batches():
    with mock() as upstream:
        report("sizes-batches", "seconds", COUNTS, lambda *at: one_batch(*at, upstream), 2)


def stores():
    report(
        "sizes-sqlite",
        "seconds on SQLite",
        COUNTS,
        lambda f, n: one_store(f, n, str(f / "store.db")),
        2,
    )
    with Postgres() as postgres:
        report(
            "sizes-postgres",
            "seconds on PostgreSQL",
            COUNTS,
            lambda *at: one_store(*at, postgres.new_database()),
            2,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (histories, batches, stores)}
    for name in sys.argv[1:] or parts:
        parts[name]()
