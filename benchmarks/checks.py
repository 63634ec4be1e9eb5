"""Rules, the judge, retries, the risk model and each framework, at three sizes.

python benchmarks/checks.py [steps] [logs]

The models answer at once, so the times are the guard's own. Half of a history is look-ups of
orders and their results.
"""

import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import agents
import pydantic_ai
from harness import table_by_size
from traces import command

from agentguard import Guard, ScriptedModel, calibrate
from agentguard.backtest import backtest, read_steps
from agentguard.backtest.drafting import as_toml
from testkit import chats, orders
from testkit.frameworks import OpenAIAgents, PydanticAI, client_at
from testkit.provider import Provider, Say, served

RULES = [
    {"name": name, "tools": "cancel_order", "require": require, "message": "No."}
    for name, require in {
        "pending": "record(args.order_id).status == 'pending'",
        "cap": "size(calls.cancel_order) < 3",
        "looked_up": "succeeded.get_order.exists(c, c.args.order_id == args.order_id)",
    }.items()
]
CLEARED = '{"verdicts": [{"call": 1, "probability_wrong": 0.01}]}'


def cpu_ms(function, *arguments, **options):
    """Return the median of 9 runs, in this thread only, so that the mock provider is left out."""
    times = []
    for _ in range(10):
        started = time.thread_time()
        function(*arguments, **options)
        times.append(1000 * (time.thread_time() - started))
    return statistics.median(times[1:])


def guard_of(model=None, **settings):
    return Guard(model, read_only=orders.READ_ONLY, store=False, **settings)


def labelled(count):
    guard = guard_of()
    return [
        (guard.check(s.messages, s.action, orders.TOOLS, conversation_id=s.conversation), s.correct)
        for s in orders.steps(0, count)
    ]


def python_steps(size, calibration):
    earlier = orders.steps(1, size // 4)
    last = orders.step(random.Random(2))
    messages = [m for s in earlier for m in (*s.messages, chats.says("Noted."))] + last.messages
    right = ScriptedModel.call("cancel_order", **last.action.tool_calls[0].arguments)
    wrong = ScriptedModel.call("cancel_order", order_id="W0")

    def corrected(prompt):
        return right if prompt.turns_sent_back else wrong

    checking = {
        "`check`": guard_of(),
        "`check` with three rules": guard_of(rules=RULES),
        "`check` with a judge": guard_of(verify=ScriptedModel(CLEARED)),
        "`check` with a risk model": guard_of(calibration=calibration),
    }
    for name, guard in checking.items():
        yield name, cpu_ms(guard.check, messages, last.action, orders.TOOLS)
    retrying = guard_of(ScriptedModel(corrected), rules=RULES)
    assert retrying.decide(messages, orders.TOOLS).attempts
    yield "`decide`, with one retry", cpu_ms(retrying.decide, messages, orders.TOOLS)


class Refunding(Provider):
    def next_say(self, body):
        self.requests.clear()
        is_answered = body["messages"][-1]["role"] == "tool"
        return Say("Done.") if is_answered else Say("", [("refund", {"amount": 5})])


def framework_steps(size, address):
    """Each run makes one write and then replies."""
    texts = [f"Message {n}. " * 20 for n in range(size)]
    client = client_at(address)
    with asyncio.Runner() as loop, tempfile.TemporaryDirectory() as folder:
        for name, kind in (("Agents SDK", OpenAIAgents), ("Pydantic AI", PydanticAI)):
            shop = kind(client, lambda *call: "ok", {"store": Path(folder, "store.db")})
            said = list(map(shop.user_message, texts))
            if kind is OpenAIAgents:
                model = agents.OpenAIChatCompletionsModel("m", client)
                plain = partial(agents.Runner.run, shop.agent.clone(model=model), said)
            else:
                agent = pydantic_ai.Agent(shop.agent.model, toolsets=shop.agent.toolsets)
                plain = partial(agent.run, message_history=said)
            for label, run in (("unguarded", plain), ("guarded", partial(shop.run, None, said))):
                yield f"{name}, {label}", cpu_ms(lambda run=run: loop.run(run()))
            assert shop.guard.flush()
        loop.run(client.close())


def steps():
    calibration = calibrate(labelled(500), 0.2)
    assert calibration.risk_model
    with served(Refunding().app()) as address:
        table_by_size(
            "check-steps",
            "ms of CPU for one write, by messages",
            (4, 200, 2000),
            lambda size: [
                *python_steps(size, calibration),
                *framework_steps(size, address),
            ],
        )


def one_log(count):
    with tempfile.TemporaryDirectory() as folder:
        log, tools, config = (Path(folder, n) for n in ("log.jsonl", "tools.json", "rules.toml"))
        logged = ([*s.messages, s.action.to_message()] for s in orders.steps(3, count))
        lines = (json.dumps({"id": n, "messages": m}) for n, m in enumerate(logged))
        log.write_text("\n".join(lines))
        tools.write_text(json.dumps(orders.TOOLS))
        guard = guard_of(rules=RULES)
        rules = "\n".join(map(as_toml, guard.config.gate.rules))
        config.write_text(f"read_only = {orders.READ_ONLY}\n{rules}")
        started = time.process_time()
        backtest(guard, read_steps(log, orders.TOOLS))
        yield "Python: `backtest`", time.process_time() - started
        testing = "backtest", log, "--tools", tools, "--config", config
        yield "`agentguard backtest`", command(*testing)[2]
        yield "`agentguard init`", command("init", log, "--config", Path(folder, "new.toml"))[2]
    labels, started = labelled(count), time.process_time()
    calibrate(labels, 0.2)
    yield "Python: `calibrate` with a risk model", time.process_time() - started


def logs():
    table_by_size("check-logs", "seconds of CPU, by conversations", (400, 2000, 10_000), one_log)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["steps", "logs"]:
        {"steps": steps, "logs": logs}[part]()
