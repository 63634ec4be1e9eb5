"""examples/served_agent goes from `init` to enforcing in one deployment, and survives kills."""

import itertools
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx2
import psycopg
import pytest
from typer.testing import CliRunner

from agentguard import ReviewQueue, Store
from agentguard.cli import build
from testkit.provider import Provider, Say, served
from testkit.replicas import POINTS

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "served_agent"
OBSERVED = {f"clear{n}": 10 for n in range(14)} | {f"vague{n}": "some" for n in range(5)}


class Clerk(Provider):
    """Refunds the amount that it is told, or else another amount with every sample."""

    guesses = defaultdict(lambda: itertools.count(11))

    def next_say(self, body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return Say(f"The shop says: {last['content']}")
        if last["content"] == "Hello.":
            return Say("Hello.")
        amount, order = re.match(r"Refund (\w+) on (.+)", last["content"]).groups()
        amount = int(amount) if amount.isdigit() else next(self.guesses[order])
        return Say(calls=[("refund", {"order_id": order, "amount": amount})])


def agentguard(*arguments):
    result = CliRunner().invoke(build(), arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


class Deployment:
    def __init__(self, stack):
        self.store = stack.enter_context(closing(Store()))
        self.queue = ReviewQueue(self.store)
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        numbers = [listener.fileno() for listener in listeners]
        self.urls = [f"http://127.0.0.1:{each.getsockname()[1]}/threads" for each in listeners]
        self.http = stack.enter_context(httpx2.Client(timeout=120))
        command = [sys.executable, "-m", "testkit.replicas", *map(str, numbers)]
        self.process = subprocess.Popen(command, pass_fds=numbers, start_new_session=True)
        stack.callback(self.stop)
        for listener in listeners:
            listener.close()

    def stop(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def pauses(self, order, amount, replica=0):
        """Ask for a refund in a thread of the order's name."""
        text = f"Refund {amount} on {order}"
        answer = self.http.post(f"{self.urls[replica]}/{order}", json={"text": text})
        return answer.raise_for_status().json()["paused"]

    def change(self, *arguments):
        """Change the settings, and wait until both replicas have taken a step under them."""
        printed = agentguard("settings", "set", *arguments, "--yes")
        version = int(re.search(r"Saved version (\d+)", printed)[1])
        for replica in (0, 1):
            until(lambda replica=replica: self.version_on(replica) == version)
        return printed

    def version_on(self, replica):
        thread = f"greeting-{os.urandom(4).hex()}"
        self.http.post(f"{self.urls[replica]}/{thread}", json={"text": "Hello."}).raise_for_status()
        return until(lambda: self.store.decisions(thread))[0].settings_version

    def column(self, statement, value):
        with psycopg.connect(os.environ["DATABASE_URL"]) as connection:
            return [row[0] for row in connection.execute(statement, [value])]

    def refunds(self, order):
        return self.column("SELECT amount FROM refunds WHERE order_id = %s", order)

    def answers(self, order):
        return self.column("SELECT words FROM answers WHERE thread = %s", order)


@pytest.fixture(scope="module")
def deployment(postgres, tmp_path_factory):
    """The example after the first four steps of its README."""
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.chdir(tmp_path_factory.mktemp("served"))
        patch.syspath_prepend(EXAMPLE)
        paths = [EXAMPLE, ROOT, *filter(None, [os.environ.get("PYTHONPATH")])]
        for name, value in {
            "DATABASE_URL": postgres.new_database(),
            "AGENTGUARD_STORE": postgres.new_database(),
            "AGENTGUARD_CONFIG": "agentguard.toml",
            "OPENAI_API_BASE": stack.enter_context(served(Clerk().app())),
            "OPENAI_API_KEY": "unused",
            "MODEL": "openai:m",
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
        }.items():
            patch.setenv(name, value)
        agentguard("init", "--tools", "shop:TOOLS", "--agent", "shop", "--read-only", "get_refunds")
        shop = Deployment(stack)
        shop.change("audit_rate=1")
        asked = zip(OBSERVED.items(), itertools.cycle([0, 1]))
        shop.paused_while_observing = [shop.pauses(*request, replica) for request, replica in asked]
        until(lambda: len(shop.queue.audits()) == len(OBSERVED))
        for item in shop.queue.audits():
            shop.queue.label(item.id, "clear" in item.conversation_id, reviewer="support")
        agentguard("calibrate", "--risk", "25%")
        shop.backtest = shop.change("mode=enforce", "--calibration", "calibration.json")
        yield shop


def test_observing_holds_nothing(deployment):
    assert (any(deployment.paused_while_observing), deployment.refunds("vague0")) == (False, [11])


def test_the_backtest_shows_that_only_the_doubtful_refunds_would_wait(deployment):
    assert re.search(r"below their threshold .* 5 of 19 \(26%\)\n", deployment.backtest)


@pytest.mark.parametrize("replica", [0, 1])
def test_each_replica_now_holds_only_a_doubtful_refund(deployment, replica):
    assert not deployment.pauses(f"sure{replica}", 10, replica)
    assert deployment.pauses(f"unsure{replica}", "some", replica)
    assert [deployment.refunds(f"{name}{replica}") for name in ("sure", "unsure")] == [[10], []]


@pytest.mark.parametrize("point", POINTS)
def test_a_kill_after_a_verdict_loses_no_thread_and_no_refund(deployment, point):
    order = point.replace(" ", "-")
    assert deployment.pauses(order, "some")
    (item,) = (item for item in deployment.queue.pending() if item.conversation_id == order)
    Path(point).touch()
    deployment.queue.decide(item.id, "approve", reviewer="support")
    (answer,) = until(lambda: deployment.answers(order))
    amount = item.decision.action.tool_calls[0].arguments["amount"]
    assert not Path(point).exists()
    assert deployment.refunds(order) == [amount]
    # If the tool's result died with the replica, the agent is told to check, and not to repeat.
    assert ("may have run" if point == "after the tool" else f"Refunded {amount}.") in answer
