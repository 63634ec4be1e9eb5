"""The time and money that a guard adds to a hosted model, on recorded runs against paced mocks.

python benchmarks/hosted.py settings    # Each provider, under several settings and conditions.
python benchmarks/hosted.py interfaces  # Each async interface, against itself without a guard.
python benchmarks/hosted.py blocking    # The blocking interfaces, in threads on the real clock.

Only the last needs a quiet machine. The others run on the clock of `simulated_time.py`.
"""

import argparse
import copy
import gzip
import json
import random
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import hosted_interfaces
from harness import DATA, alone, table
from paced_provider import WithN, WithoutN, tag
from simulated_time import simulate

from agentguard import Guard
from agentguard.selection.forecast import VoteForecast, features_of

EARLIER_RUNS = 300
"""How many runs of the dev half a guard has seen before the measured ones."""
MARKER = re.compile(r"###[A-Z-]+###")
PROVIDERS = {"with `n`": WithN, "without `n`": WithoutN}
TAU = {"airline": 0.4, "retail": 0.6}


@dataclass
class Agent:
    """One domain's agent: its tools, its runs to replay, and what a guard has learned of it."""

    tools: list
    writes: set
    runs: dict = field(default_factory=dict)
    forecast: VoteForecast = field(default_factory=VoteForecast)

    def kind_of(self, answer):
        names = {call["function"]["name"] for call in answer.get("tool_calls") or ()}
        return "write" if names & self.writes else "look-up" if names else "reply"

    def steps(self, messages):
        """Yield the history before each of the agent's answers, and that answer's kind."""
        for place, message in enumerate(messages):
            if message["role"] == "assistant" and messages[place - 1]["role"] != "assistant":
                yield messages[:place], self.kind_of(message)

    def guard(self, model=None, **settings):
        read_only = {tool["function"]["name"] for tool in self.tools} - self.writes
        guard = Guard(model, read_only=read_only, seed=0, **settings)
        # Replaying the earlier runs would teach the guard the same, at thirty times the work.
        guard._parts.vote_timing.forecast = copy.deepcopy(self.forecast)
        return guard


@cache
def agent_of(folder, domain, count):
    """Return the agent with `count` runs of the test half, drawn at random."""
    with gzip.open(folder / f"{domain}.jsonl.gz") as lines:
        records = [r for r in map(json.loads, lines) if not r["meta"].get("changed_setup")]
    random.Random(0).shuffle(records)
    writes = {
        r["messages"][w["message"]]["tool_calls"][w["call"]]["function"]["name"]
        for r in records
        for w in r["labels"]["writes"]
    }
    if domain in TAU:
        system = (folder / f"{domain}.policy.md").read_text()
        tools = json.loads((folder / f"{domain}.tools.json").read_text())
    else:  # WorkBench's runs come without their prompt and tools.
        calls = (c for r in records for m in r["messages"] for c in m.get("tool_calls") or ())
        system, schema = "Do the user's task.", {"type": "object"}
        names = sorted({call["function"]["name"] for call in calls})
        tools = [{"type": "function", "function": {"name": n, "parameters": schema}} for n in names]
    agent = Agent(tools, writes)
    dev, test = ([r for r in records if r["meta"]["split"] == half] for half in ("dev", "test"))
    for number, record in enumerate(dev[:EARLIER_RUNS]):
        for history, kind in agent.steps(replayable(record, number, system)):
            agent.forecast.learn(features_of(history), kind == "write")
    agent.runs = {n: replayable(record, n, system) for n, record in enumerate(test[:count])}
    return agent


def replayable(record, number, system):
    """Return a run's messages from the user's first, which gets the run's tag."""
    messages = [
        {key: value for key, value in message.items() if value and key != "name"}
        | {"content": MARKER.sub("", message["content"] or "")}
        for message in record["messages"]
    ]
    for message in messages:
        if not (message["content"].strip() or message.get("tool_calls")):
            message["content"] = "(nothing)"
    first = next(place for place, message in enumerate(messages) if message["role"] == "user")
    messages[first]["content"] = tag(number) + messages[first]["content"]
    return [{"role": "system", "content": system}, *messages[first:]]


@dataclass
class Replay:
    """One conversation's price, and the kind and the seconds of each of its steps."""

    dollars: float
    steps: list


async def replay(agents, interface, kind, settings, **conditions):
    """Replay every run through an async interface. `settings` is None for no guard."""
    replays = []
    for agent in agents:
        provider = kind(agent.runs, agent.writes, **conditions)
        guard_for = None if settings is None else partial(agent.guard, **settings)
        ask = interface(provider, agent.tools, guard_for)
        for number, messages in agent.runs.items():
            steps = []
            for history, step_kind in agent.steps(messages):
                started = time.monotonic()
                await ask(history)
                steps.append((step_kind, time.monotonic() - started))
            replays.append(Replay(provider.dollars[number], steps))
    return replays


def ratio(pairs):
    """Return the ratio of two totals, with its 95% interval from resampling the conversations."""

    def of(drawn):
        return sum(guarded for _, guarded in drawn) / (sum(plain for plain, _ in drawn) or 1)

    rng = random.Random(0)
    ratios = sorted(of(rng.choices(pairs, k=len(pairs))) for _ in range(1000))
    return f"{of(pairs):.2f} ({ratios[24]:.2f} to {ratios[-25]:.2f})"


COLUMNS = ["writes", "median write", "all writes", "replies", "look-ups", "money"]


def compared(plain, guarded):
    """Return a table's cells: the guarded replay's time and money over the plain one's."""

    def seconds(kind, one):
        return [taken for step_kind, taken in one.steps if step_kind == kind]

    pairs = list(zip(plain, guarded, strict=True))
    writes = [
        after / before
        for pair in pairs
        for before, after in zip(*(seconds("write", one) for one in pair), strict=True)
    ]
    times = (
        ratio([[sum(seconds(kind, one)) for one in pair] for pair in pairs])
        for kind in ("write", "reply", "look-up")
    )
    money = ratio([[one.dollars for one in pair] for pair in pairs])
    return [len(writes), f"{statistics.median(writes):.2f}", *times, money]


def settings_tables(folder, count, providers):
    tau = tuple((domain, round(count * share)) for domain, share in TAU.items())
    cases = {
        "the defaults": {},
        "streamed by the caller": {"stream": True},
        '`early_votes="seen"`': {"settings": {"early_votes": "seen"}},
        '`early_votes="never"`': {"settings": {"early_votes": "never"}},
        "with the judge": {"settings": {"verify": "self"}},
        "with the judge, streamed": {"settings": {"verify": "self"}, "stream": True},
        "a tenth of the votes dissent": {"dissent": 0.1},
        "300 tokens of reasoning": {"reasoning": 300},
        "WorkBench": {"domains": (("workbench", count),)},
    }

    def measure(kind, settings, domains=tau, stream=False, **conditions):
        agents = [agent_of(folder, *domain) for domain in domains]
        interface = partial(hosted_interfaces.wrapped_client, stream=stream)
        return simulate(replay(agents, interface, kind, settings, **conditions))

    unguarded = cache(partial(measure, settings=None))
    for label, kind in PROVIDERS.items():
        name = label.replace(" `n`", "-n")
        if name not in providers:
            continue
        rows = []
        for case, options in cases.items():
            shared = {k: v for k, v in options.items() if k not in ("settings", "dissent")}
            guarded = measure(kind, **{"settings": {}} | options)
            rows.append([case, *compared(unguarded(kind, **shared), guarded)])
        table([f"{label}, {count} conversations", *COLUMNS], rows, name=f"hosted-{name}")


def interfaces_table(folder, count):
    agents = [agent_of(folder, "retail", count)]
    rows = [
        [label, *compared(*(simulate(replay(agents, interface, WithN, s)) for s in (None, {})))]
        for label, interface in hosted_interfaces.ASYNC.items()
    ]
    table([f"{count} retail conversations", *COLUMNS], rows, name="hosted-interfaces")


def blocking_table(folder, count):
    agent = agent_of(folder, "retail", count)

    def converse(provider, ask, number):
        steps = []
        for history, kind in agent.steps(agent.runs[number]):
            started = time.monotonic()
            ask(history)
            steps.append((kind, time.monotonic() - started))
        return Replay(provider.dollars[number], steps)

    def start(interface, guard_for):
        provider = WithN(agent.runs, agent.writes)
        ask = interface(provider, agent.tools, guard_for)
        return pool.map(partial(converse, provider, ask), agent.runs)

    with alone(), ThreadPoolExecutor(2 * count * len(hosted_interfaces.BLOCKING)) as pool:
        started = {
            label: [start(interface, guard_for) for guard_for in (None, agent.guard)]
            for label, interface in hosted_interfaces.BLOCKING.items()
        }
        rows = [[label, *compared(*map(list, pair))] for label, pair in started.items()]
    table([f"{count} retail conversations", *COLUMNS], rows, name="hosted-blocking")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["settings", "interfaces", "blocking"])
    parser.add_argument("--runs", type=Path, default=DATA / "runs", help="the recorded runs")
    parser.add_argument("--conversations", type=int, help="80 for settings, and otherwise 20")
    names = ["with-n", "without-n"]
    parser.add_argument("--providers", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    if args.part == "settings":
        settings_tables(args.runs, args.conversations or 80, args.providers)
    else:
        measure = interfaces_table if args.part == "interfaces" else blocking_table
        measure(args.runs, args.conversations or 20)


if __name__ == "__main__":
    main()
