"""The risk model on recorded runs of hosted models, through `calibrate` and `Guard.check`.

python benchmarks/risk_model.py [ranking] [unseen] [recurring] [lookups] [speed] [--dev]

ranking    How well a model that is fitted on every label ranks the writes, in both of the settings
           below. `calibrate` fits on only 60% of the labels, and may certify nothing.
unseen     The dev half is labelled, and the test half's tasks and customers are all new.
recurring  The test half is scored a tenth of its runs at a time, and all other runs are labelled.
           On tau-bench the labelled runs then include other runs of the same task. On WorkBench
           every run has a task of its own, so this only gives the model more labels.
lookups    The missing look-up alone, learned from the dev half's runs with no labels.
speed      The processor time that the evidence and the score add to a step.

With --dev, the dev half is itself divided in two and the test half is not read. Each labelled call
is checked as an action of its own. Intervals come from resampling customers or tasks.
"""

import gzip
import json
import re
import sys
import time
import zlib
from collections import Counter
from datetime import datetime
from functools import cache
from typing import NamedTuple

import numpy as np
from harness import DATA, median_of, table
from sklearn.metrics import roc_auc_score

from agentguard import Action, Guard, InputError, calibrate
from agentguard.messages import Toolbox, calls_in
from agentguard.risk.evidence import gather_evidence
from agentguard.risk.fitting import Example, fit
from agentguard.risk.label import Label
from agentguard.risk.lookups import UsualLookups
from agentguard.risk.signals import Case

RUNS = DATA / "runs"
# Each risk lies well below the share of wrong writes, which is 47%, 32% and 17%.
RISKS = {"workbench": 0.1, "airline": 0.2, "retail": 0.1}
# The time that each agent was told. The retail runs have no clock, and no dates.
NOW = {
    "workbench": "2023-11-30T00:00Z",
    "airline": "2024-05-15T20:00Z",
    "retail": "2024-05-15T20:00Z",
}
FOLDS = 10
MARKER = re.compile(r"###[A-Z-]+###")


class Write(NamedTuple):
    run: str
    group: str
    is_test: bool
    messages: list
    action: Action
    right: bool


class Domain:
    """One file of runs, with a guard that has no rules, no judge and no confidence."""

    def __init__(self, name):
        with gzip.open(RUNS / f"{name}.jsonl.gz", "rt") as lines:
            self.runs = [json.loads(MARKER.sub("", line)) for line in lines]
        if "--dev" in sys.argv:
            self.runs = [run for run in self.runs if run["meta"]["split"] == "dev"]
            for run in self.runs:
                run["meta"]["split"] = ("dev", "test")[fold_of(run["meta"]["group"]) % 2]
        self.name, self.now = name, datetime.fromisoformat(NOW[name]).timestamp()
        policy, tools = RUNS / f"{name}.policy.md", RUNS / f"{name}.tools.json"
        called = {c.name for run in self.runs for m in run["messages"] for c in calls_in(m)}
        # WorkBench's runs come without instructions or schemas.
        system = [{"role": "system", "content": policy.read_text()}] if policy.exists() else []
        self.tools = json.loads(tools.read_text()) if system else [{"name": n} for n in called]
        self.writes = [
            Write(
                run["id"],
                run["meta"]["group"],
                run["meta"]["split"] == "test",
                system + run["messages"][: label["message"]],
                Action(tool_calls=[calls_in(run["messages"][label["message"]])[label["call"]]]),
                label["label"] == "right",
            )
            for run in self.runs
            for label in run["labels"]["writes"]
            if label["label"] in ("right", "wrong")
        ]
        self.read_only = called - {write.action.tool_calls[0].name for write in self.writes}
        self.guard = Guard(read_only=self.read_only, store=False)
        self.decisions = [self.check(self.guard, write) for write in self.writes]

    def check(self, guard, write):
        return guard.check(write.messages, write.action, self.tools, now=self.now)

    def ranked(self, is_scored):
        """Fit a model on all the other writes, and return each scored write with its score."""
        pairs = list(zip(self.writes, self.decisions, strict=True))
        model = fit(
            [Example(d.evidence, w.right, w.run) for w, d in pairs if not is_scored(w)]
        ).model
        return [(w, model.score(d.evidence)) for w, d in pairs if is_scored(w)]

    def enforce(self, is_scored, by="run", risk=None, risk_model=True):
        """Calibrate on the other writes, and return what became of each write that is scored."""
        labels = [
            Label.of(decision, write.right, getattr(write, by))
            for write, decision in zip(self.writes, self.decisions, strict=True)
            if not is_scored(write)
        ]
        scored = [write for write in self.writes if is_scored(write)]
        try:
            calibration = calibrate(labels, risk or RISKS[self.name], risk_model=risk_model)
        except InputError as error:
            print(f"{self.name}: {error}", file=sys.stderr)
            return "no calibration", len(labels), [(write, None, False) for write in scored]
        print(f"{self.name}: {str(calibration).partition('threshold  runs')[0]}", file=sys.stderr)
        guard, outcomes = self.guard.replace(calibration=calibration), []
        for write in scored:
            decision = self.check(guard, write)
            score = next((s.value for s in decision.signals if s.name == "risk_model"), None)
            outcomes.append((write, score, not decision.escalate))
        return "model used" if calibration.risk_model else "model declined", len(labels), outcomes


domain = cache(Domain)


def fold_of(id):
    return zlib.crc32(id.encode()) % FOLDS


def with_interval(statistic, outcomes, form):
    """`statistic` takes a weight for each outcome."""
    names, group = np.unique([write.group for write, *_ in outcomes], return_inverse=True)
    rng = np.random.default_rng(0)
    draws = [statistic(rng.exponential(size=len(names))[group]) for _ in range(500)]
    low, high = np.percentile(draws, [2.5, 97.5])
    return f"{statistic(np.ones(len(outcomes))):{form}} ({low:{form}} to {high:{form}})"


def auroc(outcomes):
    right, scores = [w.right for w, *_ in outcomes], [score for _, score, *_ in outcomes]
    return with_interval(lambda w: roc_auc_score(right, scores, sample_weight=w), outcomes, ".2f")


def share(outcomes, holds):
    values = [holds(*outcome) for outcome in outcomes]
    count = f"{sum(values)} of {len(values)}"
    if len(set(values)) < 2:
        return count  # Resampling would give an interval of no width.
    return f"{count}, {with_interval(lambda w: np.average(values, weights=w), outcomes, '.1%')}"


def row(name, results):
    outcomes = [outcome for *_, some in results for outcome in some]
    scored = [outcome for outcome in outcomes if outcome[1] is not None]
    ran = [outcome for outcome in outcomes if outcome[2]]
    verdicts = Counter(verdict for verdict, *_ in results).most_common()
    return [
        name,
        round(np.mean([labels for _, labels, _ in results])),
        ", ".join(v if len(results) == 1 else f"{v} in {n} of {FOLDS}" for v, n in verdicts),
        auroc(scored) if scored else "",
        share(outcomes, lambda write, score, runs: runs),
        share(ran, lambda write, score, runs: not write.right),
    ]


HEADER = ["labels", "`calibrate`", "AUROC", "run unasked", "wrong among those"]


def unseen():
    rows = [row(name, [domain(name).enforce(lambda w: w.is_test)]) for name in RISKS]
    for name in ("airline", "retail"):
        grouped = domain(name).enforce(lambda w: w.is_test, by="group")
        rows.append(row(f"{name}, grouped by customer", [grouped]))
        # At a laxer risk the model is certified on the old customers, and then meets new ones.
        lax = domain(name).enforce(lambda w: w.is_test, risk=RISKS[name] + 0.05)
        rows.append(row(f"{name}, at {RISKS[name] + 0.05:.0%}", [lax]))
    plain = domain("retail").enforce(lambda w: w.is_test, risk=0.15, risk_model=False)
    rows.append(row("retail, at 15%, with `risk_model=False`", [plain]))
    table(["new tasks or customers", *HEADER], rows, name="risk-model-unseen")


def tenths():
    """Yield the test that a write belongs to each tenth of the test runs."""
    for fold in range(FOLDS):
        yield lambda w, fold=fold: w.is_test and fold_of(w.run) == fold


def ranking():
    rows = []
    for name in RISKS:
        new = domain(name).ranked(lambda w: w.is_test)
        known = [pair for tenth in tenths() for pair in domain(name).ranked(tenth)]
        rows.append([name, len(new), sum(not w.right for w, _ in new), auroc(known), auroc(new)])
    header = ["AUROC", "test writes", "wrong", "all other runs labelled", "the dev half labelled"]
    table(header, rows, name="risk-model-ranking")


def recurring():
    rows = [row(name, list(map(domain(name).enforce, tenths()))) for name in RISKS]
    table(["all other runs labelled", *HEADER], rows, name="risk-model-recurring")


def lookups():
    rows = []
    for name in RISKS:
        found = domain(name)
        recorded = (run["messages"] for run in found.runs if run["meta"]["split"] == "dev")
        usual = UsualLookups.learn(recorded, found.read_only)
        flags = [(w, bool(usual(w.messages, w.action))) for w in found.writes if w.is_test]
        parts = ([flag for w, flag in flags if w.right is right] for right in (False, True))
        rows.append([name, *(f"{sum(part)} of {len(part)}" for part in parts)])
    table(
        ["missing look-up", "wrong writes flagged", "right writes flagged"],
        rows,
        name="missing-look-up",
    )


def speed():
    """Each write is timed on its second pass, when earlier results are parsed, as in a live run."""
    rows = []
    for name in RISKS:
        found, gathering, scoring = domain(name), [], []
        pairs = zip(found.decisions, found.writes, strict=True)
        model = fit([Example(d.evidence, w.right, w.run) for d, w in pairs if not w.is_test]).model
        tools = Toolbox(found.tools)
        for write in found.writes:
            for _ in range(2):
                case, start = Case(write.messages, tools, write.action, [0]), time.process_time()
                evidence = gather_evidence(case, [], lambda n, f=found: n not in f.read_only)
                middle = time.process_time()
                model.score(evidence)
            gathering.append(1000 * (middle - start))
            scoring.append(1000 * (time.process_time() - middle))
        sizes = [len(d.evidence[0].model_dump_json()) for d in found.decisions]
        file = len(model.model_dump_json()) // 1000
        rows.append([name, median_of(gathering), median_of(scoring), int(np.median(sizes)), file])
    header = ["median", "evidence, ms", "score, ms", "evidence, bytes", "model, kB"]
    table(header, rows, name="risk-model-speed")


if __name__ == "__main__":
    for part in (ranking, unseen, recurring, lookups, speed):
        if part.__name__ in sys.argv or not set(sys.argv[1:]) - {"--dev"}:
            part()
