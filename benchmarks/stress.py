"""Concurrent conversations through every integration, with model faults, a restart and kills.

python benchmarks/stress.py [STEPS]

It exits with 1 if an invariant is broken, and then keeps its folder of logs.
"""

import logging
import os
import random
import shutil
import socket
import sys
import tempfile
import time
from collections import Counter, deque
from contextlib import ExitStack, suppress
from itertools import cycle
from pathlib import Path

import httpx2
import psutil
from harness import HERE, machine, table
from starlette.responses import Response
from stress_ledger import Audit, Ledger, is_doubtful
from stress_workers import HOLD_SECONDS, PATIENCE_SECONDS, REFUNDS_EACH, TOKEN, K

from agentguard import Store
from testkit import provider
from testkit.postgres import Postgres

FAULT_SHARE = 0.08
KILLS = 12
STEPS_BETWEEN_KILLS = 150
OUTAGE_SECONDS = 3
MOST_GROWTH = 1.1
MALFORMED = ["<html>", '{"choices": [{"mess', "{}", "[]", '{"choices": [{"message": null}]}']


class Model(provider.Provider):
    """Refunds a conversation's orders one by one, each either surely or at a random amount."""

    faults_given = 0

    def next_say(self, body):
        number = sum(message["role"] == "assistant" for message in body["messages"])
        if number >= REFUNDS_EACH:
            return provider.Say("That is all.")
        order = f"{body['messages'][0]['content']}/{number}"
        amount = random.randrange(10**6) if is_doubtful(order) else 1
        return provider.Say(calls=[("refund", {"order": order, "amount": amount})])

    async def handle(self, request):
        if random.random() < FAULT_SHARE:
            malformed = Response(random.choice(MALFORMED), media_type="application/json")
            dropped = Response("{", headers={"content-length": "999"})
            self.faults.append(random.choice([500, 429, malformed, dropped]))
            self.faults_given += 1
        return await super().handle(request)


class Child:
    def __init__(self, role, name, folder, *arguments):
        self.role, self.name, self._log = role, name, folder / f"{name}.log"
        self._command = [sys.executable, *map(str, arguments)]

    def __enter__(self):
        keys = {"AGENTGUARD_TOKEN": TOKEN, "OPENAI_API_KEY": TOKEN, "LANGSMITH_TRACING": "false"}
        with self._log.open("a") as log:
            self.process = psutil.Popen(
                self._command, env=os.environ | keys, stdout=log, stderr=log
            )
        return self

    def __exit__(self, *error):
        with suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.process.wait()

    def megabytes(self):
        return self.process.memory_info().rss / 2**20


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return [probe.getsockname()[1] for probe in (a, b)]


def children(folder, store, model, ports):
    """Those that live through the run, whose memory is watched, and those that are killed."""

    def worker(role, name, *urls):
        script = HERE / "stress_workers.py"
        return Child(role, name, folder, script, role, name, folder, store, *urls)

    def one_of_each(port, suffix):
        serve = ["-m", "agentguard.cli", "serve", "--model", "openai:m", "--base-url", model]
        serve += ["-k", K, "--store", store, "--hold", HOLD_SECONDS, "--port", port]
        return [
            *(worker(role, role + suffix, model) for role in ("langgraph", "wrapped", "reviewer")),
            Child("proxy", f"proxy{suffix}", folder, *serve),
        ]

    clients = worker("proxied", "proxied", *(f"http://127.0.0.1:{port}/v1" for port in ports))
    return one_of_each(ports[0], ""), one_of_each(ports[1], "-killed"), clients


class Run:
    def __init__(self, folder, postgres):
        self.folder, self.postgres, self.ledger = folder, postgres, Ledger(folder)
        self.store = Store(postgres.new_database())
        self.memory, self.ports = [], free_ports()

    def drive(self, steps, model):
        steady, victims, clients = children(self.folder, self.store.location, model, self.ports)
        everyone = [*steady, *victims, clients]

        def measure():
            self.memory.append({child.name: child.megabytes() for child in steady})

        kills = min(KILLS, steps // STEPS_BETWEEN_KILLS)
        plan = [(0.4, self.restart_database), *((n / 4, measure) for n in (1, 2, 3, 4))]
        for number, victim in zip(range(kills), cycle(victims)):
            plan.append(((number + 1) / (kills + 1), lambda victim=victim: self.kill(victim)))
        with ExitStack() as stack:
            for child in everyone:
                stack.enter_context(child)
            for share, act in sorted(plan, key=lambda entry: entry[0]):
                while self.guarded_steps() < share * steps:
                    if dead := [c.name for c in everyone if c.process.poll() is not None]:
                        sys.exit(f"{dead} ended early: see {self.folder}.")
                    time.sleep(0.3)
                act()
            (self.folder / "stop").touch()
            agents = [
                child.process for child in everyone if child.role not in ("reviewer", "proxy")
            ]
            psutil.wait_procs(agents, PATIENCE_SECONDS)

    def guarded_steps(self):
        with self.store.database.transaction() as connection:
            return connection.exec_driver_sql("SELECT sum(guarded) FROM hours").scalar() or 0

    def restart_database(self):
        # A proxy that is just starting would, as it should, refuse a store that is down.
        with httpx2.Client(transport=httpx2.HTTPTransport(retries=8), timeout=60) as http:
            for port in self.ports:
                http.get(f"http://127.0.0.1:{port}/health")
        since = time.time()
        self.postgres.stop()
        time.sleep(OUTAGE_SECONDS)
        self.postgres.start()
        self.ledger.add("restarted", since=since)

    def kill(self, victim):
        """An agent dies at the worst moment: inside a tool that a reviewer has approved."""
        self.ledger.news()
        pid, until = victim.process.pid, time.monotonic() + PATIENCE_SECONDS
        while victim.role in ("langgraph", "wrapped") and time.monotonic() < until:
            runs = [e for e in self.ledger.news() if e.event == "ran" and e.pid == pid]
            if any(is_doubtful(run.order) for run in runs):
                break
            time.sleep(0.005)
        victim.__exit__()
        self.ledger.add("killed", victim=pid, role=victim.role)
        victim.__enter__()


def report(run, faults):
    """Prints the table, and gives the offenders."""
    audit = Audit(Ledger(run.folder).news(), run.store)
    events, broken, early, late = audit.events, audit.broken(), run.memory[0], run.memory[-1]
    figures = {
        "guarded steps": audit.guarded_steps().total(),
        **{f"of them through {role}": count for role, count in audit.guarded_steps().items()},
        "conversations": len(events["began"]),
        "model faults": faults,
        "processes killed": len(events["killed"]),
        "escalations queued": len(audit.items),
        "verdicts refused as second": len(events["too late"]),
        "actions run": len(events["ran"]),
        **{name: len(offenders) for name, offenders in broken.items()},
        **audit.costs_of_crashes(),
    }
    print(machine())
    table(["", "count"], [(name, f"{count:,}") for name, count in figures.items()], name="stress")
    sizes = [(name, *(round(quarter[name]) for quarter in run.memory)) for name in early]
    table(["MB after", "a quarter", "half", "three quarters", "all"], sizes, name="stress-memory")
    errors = Counter(error.kind for error in events["error"])
    table(["error that an agent retried", "count"], errors.most_common())
    return broken | {"memory": [name for name in early if late[name] > MOST_GROWTH * early[name]]}


def main(steps=10_000):
    logging.disable()  # The mock's server reports each connection that it drops.
    folder = Path(tempfile.mkdtemp(prefix="stress"))
    model = Model(requests=deque(maxlen=0), headers=deque(maxlen=0))
    with Postgres() as postgres, provider.served(model.app()) as url:
        run = Run(folder, postgres)
        run.drive(int(steps), url)
        broken = report(run, model.faults_given)
    if failures := [f"{name}: {found[:3]}" for name, found in broken.items() if found]:
        sys.exit("\n".join([*failures, f"The ledger and the logs are in {folder}."]))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
