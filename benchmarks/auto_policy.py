"""What `auto` is worth on BFCL's test split, from the pools that `policies.py bfcl` stored.

python benchmarks/auto_policy.py [errors] [doubt] [coverage] [remote] [--dev]
"""

import gzip
import json
import random
import statistics
import subprocess
import sys
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
from doubting import DRAWS, RISK, share
from harness import DATA, HERE, RESULTS, Log, table
from logs import scored
from sklearn.metrics import roc_auc_score

from agentguard import Guard
from agentguard._internal.flow import run
from agentguard.models import Capabilities, Prompt
from agentguard.risk import learn_then_test
from agentguard.risk.calibration import Label
from agentguard.selection import as_policy
from agentguard_envs import make
from agentguard_envs.bench.pool import PooledModel
from agentguard_envs.bench.report import paired_interval

ENV = make("bfcl", data=DATA / "bfcl", categories="simple,multiple")


@cache
def pools():
    wanted, found = set(ENV.tasks("dev" if "--dev" in sys.argv else "test")), {}
    for settings in RESULTS.glob("pools/bfcl-*/settings.json"):
        for path in settings.parent.glob("*.gz") if "int8" in settings.read_text() else ():
            entry = json.loads(gzip.decompress(path.read_bytes()))
            kind, task, *rest = entry["key"]
            if kind == "pool" and len(rest) == 1 and task in wanted:
                found[task] = entry["value"]
    return dict(sorted(found.items()))


@cache
def decided(policy, remote=False, black_box=False):
    """A remote model is played by the same samples, without the tree."""
    steps, abilities = [], Capabilities(remote=remote)
    for task, pool in pools().items():
        pool = pool | {"paths": None} if remote else pool
        model = PooledModel(SimpleNamespace(name="pool", capabilities=abilities), pool, black_box)
        seen, _ = ENV.reset(options={"task": task})
        prompt = Prompt.checked(seen["messages"], seen["tools"], conversation_id=task)
        decision, (chosen, *_) = run(Guard(model, policy=policy, store=False).step(prompt))
        right = ENV.step(decision.action)[1] >= 1
        steps.append(
            SimpleNamespace(decision=decision, right=right, chosen=chosen, samples=model.samples)
        )
    return steps


def spread(values, form):
    low, middle, high = np.percentile(values, [2.5, 50, 97.5])
    return f"{middle:{form}} ({low:{form}} to {high:{form}})"


def errors():
    ours, greedy = (np.array([not s.right for s in decided(p)]) for p in ("auto", "greedy"))
    draws = np.random.default_rng(0).integers(len(ours), size=(DRAWS, len(ours)))
    ratios = ours[draws].sum(1) / greedy[draws].sum(1)
    row = [len(ours), greedy.sum(), ours.sum(), spread(ratios, ".2f")]
    table(["n", "greedy's errors", "auto's", "ratio, over resamples"], [row])


def in_openai_form(sample):
    return {"text": sample.text, "tokens": [{"logprob": token.logprob} for token in sample.tokens]}


def uqlm_scores(steps):
    given = [
        {"chosen": in_openai_form(s.chosen), "samples": list(map(in_openai_form, s.samples))}
        for s in steps
    ]
    command = [HERE.parent / ".venv-uqlm/bin/python", HERE / "uqlm_scores.py"]
    printed = subprocess.check_output(command, input=json.dumps(given), text=True)
    return {f"UQLM {name}": values for name, values in json.loads(printed).items()}


def doubt():
    columns = {}
    for policy in ("auto", "greedy"):
        steps = decided(policy)
        right = [s.right for s in steps]
        scores = {
            "confidence": [s.decision.confidence for s in steps],
            "summed log-probability": [sum(t.logprob for t in s.chosen.tokens) for s in steps],
            **uqlm_scores(steps),
        }
        for name, values in scores.items():
            columns.setdefault(name, []).append(scored(roc_auc_score, right, values))
    table(["AUROC", "auto's choice", "greedy's"], [[name, *row] for name, row in columns.items()])
    stated = {row["task"]: row["stated"] for row in Log("stated-bfcl").rows()}
    asked = [s for s in decided("greedy") if s.decision.conversation_id in stated]
    ways = {
        "confidence": [s.decision.confidence for s in asked],
        "asking the model": [stated[s.decision.conversation_id] for s in asked],
    }
    right = [s.right for s in asked]
    rows = [[way, len(asked), scored(roc_auc_score, right, some)] for way, some in ways.items()]
    table(["doubting greedy's call by", "n", "AUROC"], rows)


def coverage():
    """Splits give the coverage. Draws with replacement test the bound against a known truth."""
    labels = [Label.of(s.decision, s.right) for s in decided("auto") if s.decision.guarded]

    def let_through(given, others):
        given = [x.model_copy(update={"conversation": str(n)}) for n, x in enumerate(given)]
        try:
            threshold = learn_then_test.calibrate(given, RISK).threshold
        except learn_then_test.NotEnoughLabelsError:
            return []
        return [x.correct for x in others if x.confidence >= threshold - 1e-9]

    rows = []
    for size in (100, 200, 300, 400, 1000, 3000):
        held_out, drawn, exceeded = [], [], 0
        for seed in range(DRAWS):
            rng = random.Random(seed)
            if size < len(labels):
                mixed = rng.sample(labels, len(labels))
                held_out.append(len(let_through(mixed[:size], mixed[size:])) / len(mixed[size:]))
            passed = let_through(rng.choices(labels, k=size), labels)
            drawn.append(len(passed) / len(labels))
            exceeded += passed.count(False) > RISK * len(passed)
        apart = spread(held_out, ".0%") if held_out else ""
        rows.append([size, apart, spread(drawn, ".0%"), share(exceeded, DRAWS)])
    print(len(labels), "writes")
    table(["labels", "coverage, held out", "coverage, redrawn", "risk exceeded"], rows)


def remote():
    rows, every = [], replace(as_policy("auto"), frugal=False)
    for basis, black_box in (("log-probabilities", False), ("votes", True)):
        ours, full = decided("auto", True, black_box), decided(every, True, black_box)
        gaps = np.array([a.right - b.right for a, b in zip(ours, full, strict=True)])
        low, high = (100 * end for end in paired_interval(gaps))
        drawn = [s.decision.usage.samples for s in ours]
        margin = 1.96 * statistics.stdev(drawn) / len(drawn) ** 0.5
        rows.append(
            [
                basis,
                f"{statistics.fmean(drawn):.1f} ± {margin:.1f}",
                f"{100 * statistics.fmean(s.right for s in ours):.1f}",
                f"{100 * gaps.mean():+.1f} ({low:+.1f} to {high:+.1f})",
                *(sum(s.decision.escalate for s in steps) for steps in (ours, full)),
            ]
        )
    table(["basis", "samples", "success, %", "points over k=10", "escalated", "at k=10"], rows)


if __name__ == "__main__":
    for part in (errors, remote, doubt, coverage):
        if part.__name__ in sys.argv or not set(sys.argv[1:]) - {"--dev"}:
            part()
