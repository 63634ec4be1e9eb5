"""The calibration's bound and drift warning in simulation, and the identifier check on tau-bench.

python benchmarks/calibration.py [bound] [model] [identifiers]
"""

import random
import statistics
import sys

from harness import table
from logs import is_test, load
from scipy.stats import binomtest

from agentguard import Action, Guard, ToolCall
from agentguard.risk.calibration import Label, Setup
from agentguard.risk.certification import certify
from agentguard.risk.checks import unknown_identifiers
from agentguard.risk.learn_then_test import THRESHOLDS, NotEnoughLabelsError
from testkit import orders

RISK, DRAWS = 0.05, 1000
LOOK_UPS = ("get_", "find_", "search_", "list_", "calculate", "think")


def share(count, total):
    low, high = binomtest(count, total).proportion_ci(method="wilson")
    return f"{count} of {total}, {count / total:.1%} ({low:.1%} to {high:.1%})"


def population(most_writes):
    """Long conversations err more, and a conversation's writes are right or wrong together."""
    rng, conversations = random.Random(0), []
    for _ in range(40_000):
        writes, confidence = rng.randint(1, most_writes), rng.betavariate(1.6, 0.8)
        chance = (0.01 + 0.45 * (1 - confidence) ** 2) * 2 * writes / (most_writes + 1)
        conversations.append((writes, confidence, rng.random() > chance))
    return conversations


def bound():
    rows, setup = [], Setup()
    for most_writes, size in ((1, 100), (1, 200), (1, 450), (1, 1500), (4, 1500)):
        everyone, truth = population(most_writes), {}
        for threshold in THRESHOLDS:
            passed = [(writes, right) for writes, score, right in everyone if score >= threshold]
            ran = sum(writes for writes, _ in passed)
            truth[threshold] = (
                sum(w for w, right in passed if not right) / ran,
                ran / sum(c[0] for c in everyone),
            )
        failures, coverages, alarms = 0, [], [0, 0]
        for seed in range(DRAWS):
            rng = random.Random(seed)
            labels = [
                Label.model_construct(
                    confidence=score, correct=right, conversation=str(number), setup=setup
                )
                for number, (writes, score, right) in enumerate(rng.sample(everyone, size))
                for _ in range(writes)
            ]
            try:
                calibration = certify(labels, RISK)
            except NotEnoughLabelsError:
                coverages.append(0)
                continue
            risk, coverage = truth[calibration.threshold]
            failures += risk > RISK
            coverages.append(coverage)
            live = [score for _, score, _ in rng.sample(everyone, 200)]
            for at, scores in enumerate((live, [0.7 * score for score in live])):
                alarms[at] += bool(calibration.drift(scores))
        made = sum(map(bool, coverages))
        middle = sorted(coverages)[DRAWS // 2]
        rows.append([size, most_writes, made, share(failures, DRAWS), f"{middle:.0%}", *alarms])
    header = ["conversations", "most writes", "calibrated", "risk exceeded", "median coverage"]
    table([*header, "warned, no shift", "warned, shifted"], rows, name="calibration-bound")


def model(risk=0.1, draws=60):
    """The bound with a risk model, for a simulated agent whose true chance of error is known."""
    guard, rng = Guard(read_only=orders.READ_ONLY, store=False), random.Random(0)
    steps = orders.steps(0, 3000) + orders.steps(1, 1000, name="add_note")
    known = [Label.of(guard.check(s.messages, s.action, orders.TOOLS), True) for s in steps]
    everyone, rows = list(zip(known, (s.chance_wrong for s in steps), strict=True)), []
    for size in (200, 500):
        failures, own, coverages = 0, 0, []
        for _ in range(draws):
            labels = [
                label.model_copy(update={"correct": rng.random() >= wrong, "conversation": str(n)})
                for n, (label, wrong) in enumerate(rng.choices(everyone, k=size))
            ]
            try:
                found = certify(labels, risk)
            except NotEnoughLabelsError:
                coverages.append(0)
                continue
            ran = [wrong for label, wrong in everyone if found.standing(label) >= found.threshold]
            failures += statistics.fmean(ran) > risk
            own += bool(found.tool_thresholds)
            coverages.append(len(ran) / len(everyone))
        made, middle = sum(map(bool, coverages)), statistics.median(coverages)
        rows.append([size, made, own, share(failures, draws), f"{middle:.0%}"])
    header = ["labels", "calibrated", "with a tool's own", "risk exceeded", "median coverage"]
    table(header, rows, name="calibration-model")


def identifiers():
    """Steps have no labels: a flag in a failed run is a catch, and in a good one a false alarm."""
    rows = []
    for success in (False, True):
        runs = [c for c in load("tau_bench") if is_test(c) and c["labels"]["success"] == success]
        flags = [
            [
                bool(
                    unknown_identifiers(
                        c["messages"][:at],
                        Action(tool_calls=[ToolCall.from_json(**call["function"])]),
                    )
                )
                for at, message in enumerate(c["messages"])
                for call in message.get("tool_calls") or ()
                if not call["function"]["name"].startswith(LOOK_UPS)
            ]
            for c in runs
        ]
        writes = share(sum(map(sum, flags)), sum(map(len, flags)))
        rows.append(
            ["succeeded" if success else "failed", share(sum(map(any, flags)), len(runs)), writes]
        )
    table(["runs that", "with a flagged write", "flagged writes"], rows, name="identifier-check")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["identifiers", "bound", "model"]:
        {"bound": bound, "model": model, "identifiers": identifiers}[part]()
