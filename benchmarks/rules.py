"""What the example rules catch on recorded tau-bench runs, and how long rules take.

python benchmarks/rules.py catches [--split dev]  # Backtest examples/rules/ on half of the runs.
python benchmarks/rules.py speed                  # 50 rules on a conversation of 200 messages.

The rules were written from each domain's policy and corrected on the dev half. Many runs share a
customer and a task, so each rate has two 95% intervals: Wilson's, which takes writes to be
independent, and a bootstrap over customers, which says more about new customers.
"""

import argparse
import gzip
import json
import random
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import DATA, machine, median_of, table
from judge import MARKER, NOW, example_config, rate

from agentguard import Action, Guard
from agentguard.backtest import CallKey, backtest, read_steps
from agentguard.messages import Toolbox, calls_in
from agentguard.risk.rules import RuleSet
from agentguard.risk.signals import Case

RUNS = DATA / "runs"
LABELS = {
    "wrong": "wrong writes",
    "right": "right writes",
    "refused": "writes that the tool rejected",
}


def runs_of(domain, split):
    with gzip.open(RUNS / f"{domain}.jsonl.gz") as lines:
        return [run for run in map(json.loads, lines) if run["meta"]["split"] == split]


def tools_of(domain):
    return json.loads((RUNS / f"{domain}.tools.json").read_text())


def objections_in(domain, runs):
    """Return the names of each call's objections. The backtest sees no label and no `meta`."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "runs.jsonl")
        lines = (json.dumps({"id": run["id"], "messages": run["messages"]}) for run in runs)
        path.write_text(MARKER.sub("", "\n".join(lines)))
        steps = read_steps(path, tools_of(domain), (RUNS / f"{domain}.policy.md").read_text())
    report = backtest(Guard(config=example_config(domain), store=False), steps, now=NOW)
    return {
        CallKey(call.conversation, call.message, call.position): [s.name for s in call.objections]
        for call in report.calls
    }


def by_customer(flags):
    """Format the 95% bootstrap interval of a rate, given each customer's list of flags."""
    rng, groups = random.Random(0), [(sum(own), len(own)) for own in flags.values()]
    draws = (rng.choices(groups, k=len(groups)) for _ in range(2000))
    rates = sorted(sum(hits for hits, _ in drawn) / sum(n for _, n in drawn) for drawn in draws)
    return f"{rates[49]:.0%} to {rates[-50]:.0%}, {len(groups)} customers"


def catches(split):
    rows = []
    for domain in ("airline", "retail"):
        runs = runs_of(domain, split)
        objections = objections_in(domain, runs)
        by_rule = {label: defaultdict(list) for label in LABELS}
        by_any = defaultdict(list)
        for run in runs:
            for write in (w for w in run["labels"]["writes"] if w["label"] in LABELS):
                names = objections[CallKey(run["id"], write["message"], write["call"])]
                is_ruled_out = any(name.startswith("rule:") for name in names)
                by_rule[write["label"]][run["meta"]["group"]].append(is_ruled_out)
                by_any[write["label"]].append(bool(names))
        for label, name in LABELS.items():
            flags = [flag for own in by_rule[label].values() for flag in own]
            rates = [rate(flags), by_customer(by_rule[label]), rate(by_any[label])]
            rows.append([domain, name, *rates])
    header = ["stopped by a rule", "resampling customers", "with the schema and repeat checks"]
    table(["domain", "calls", *header], rows, name=f"rules-{split}")


def speed(tool="modify_pending_order_items", count=50):
    """Time a growing conversation, in which all the rules cover the call and none is broken."""
    covering = [rule for rule in example_config("retail").gate.rules if rule.covers(tool)]
    rules = [covering[n % len(covering)].model_copy(update={"name": f"r{n}"}) for n in range(count)]
    compiled, tools, runs = RuleSet(rules), Toolbox(tools_of("retail")), runs_of("retail", "dev")
    cases = (
        Case(run["messages"][:at], tools, Action(tool_calls=calls_in(message)), [0])
        for run in runs
        for at, message in enumerate(run["messages"])
        if [call.name for call in calls_in(message)] == [tool]
    )
    times = defaultdict(list)
    for number, case in enumerate([case for case in cases if not compiled.signals(case)][:20]):
        others = [message for run in runs[-20 * (number + 1) :][:20] for message in run["messages"]]
        for length in range(180, 222, 2):
            # A client parses each request anew, so no text is the same object as in the last step.
            messages = json.loads(
                json.dumps([*others[: length - len(case.messages)], *case.messages])
            )
            step = Case(messages, tools, case.action, case.writes)
            started = time.process_time()
            broken = compiled.signals(step)
            kind = "the first that a process sees" if length == 180 else "each later step"
            times[kind].append(1000 * (time.process_time() - started))
            assert not broken
    print(f"{count} rules on 180 to 220 messages. CPU time on {machine()}.\n")
    rows = [[kind, len(ms), median_of(ms, " ms")] for kind, ms in times.items()]
    table(["step", "n", "median"], rows, name="rules-speed")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["catches", "speed"])
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    options = parser.parse_args()
    if options.command == "catches":
        catches(options.split)
    else:
        speed()


if __name__ == "__main__":
    main()
