"""What `auto` is worth on BFCL's test split, from the pools that `policies.py bfcl` stored.

python benchmarks/auto_policy.py [errors] [doubt] [coverage] [remote] [--dev]
python benchmarks/auto_policy.py corrected [--dev]    # After `policies.py bfcl-defaults`.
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
from calibration import DRAWS, RISK, share
from harness import DATA, HERE, RESULTS, Log, table
from logs import scored
from policies import load
from sklearn.metrics import roc_auc_score

from agentguard import Guard, calibrate
from agentguard._internal.flow import run
from agentguard.models import Capabilities, Prompt
from agentguard.risk.fitting import Example, fit
from agentguard.risk.label import Label
from agentguard.risk.learn_then_test import NotEnoughLabelsError
from agentguard.selection import as_policy
from agentguard_envs import make
from agentguard_envs.bench.pool import PooledModel, draw_pool
from agentguard_envs.bench.report import paired_interval
from agentguard_envs.bench.saved_results import Saved

ENV = make("bfcl", data=DATA / "bfcl", categories="simple,multiple")


@cache
def pools(eight_bit=True, split="dev" if "--dev" in sys.argv else "test"):
    wanted, found = set(ENV.tasks(split)), {}
    for settings in RESULTS.glob("pools/bfcl-*/settings.json"):
        for path in (
            settings.parent.glob("*.gz") if ("int8" in settings.read_text()) == eight_bit else ()
        ):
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
        step = Guard(model, policy=policy, retries=0, store=False).step(prompt)
        decision, (chosen, *_), *_ = run(step)
        right = ENV.step(decision.action)[1] >= 1
        steps.append(
            SimpleNamespace(decision=decision, right=right, chosen=chosen, samples=model.samples)
        )
    return steps


def spread(values, form):
    low, middle, high = np.percentile(values, [2.5, 50, 97.5])
    return f"{middle:{form}} ({low:{form}} to {high:{form}})"


def error_ratio(our_steps, greedy_steps):
    ours, greedy = (np.array([not s.right for s in steps]) for steps in (our_steps, greedy_steps))
    draws = np.random.default_rng(0).integers(len(ours), size=(DRAWS, len(ours)))
    ratios = ours[draws].sum(1) / greedy[draws].sum(1)
    return [len(ours), greedy.sum(), ours.sum(), spread(ratios, ".2f")]


def errors():
    row = error_ratio(decided("auto"), decided("greedy"))
    table(["n", "greedy's errors", "auto's", "ratio, over resamples"], [row])


class RetryingModel(PooledModel):
    """Answers a task from its pool, and a retry from the real model, whose answer is then saved."""

    def __init__(self, task, pool, opening):
        self._stand_in = SimpleNamespace(name="pool", capabilities=Capabilities(remote=False))
        super().__init__(self._stand_in, pool, black_box=False)
        self._task, self._opening = task, opening

    def sample(self, request):
        prompt = request.prompt
        if len(prompt.messages) == len(self._opening):
            return super().sample(request)

        def draw():
            guard = Guard(load(None), seed=0, store=False, **ENV.guard_settings)
            return draw_pool(guard, prompt, self._task, guard.config.sampling.k, None)

        pool = Saved(RESULTS / "pools", "retries", {}).once([self._task, prompt.messages], draw)
        return PooledModel(self._stand_in, pool, black_box=False).sample(request)


def with_defaults(split, **settings):
    steps = []
    for task, pool in pools(False, split).items():
        seen, _ = ENV.reset(options={"task": task})
        guard = Guard(RetryingModel(task, pool, seen["messages"]), store=False, **settings)
        decision = guard.decide(seen["messages"], seen["tools"], conversation_id=task)
        steps.append(SimpleNamespace(decision=decision, right=ENV.step(decision.action)[1] >= 1))
    return steps


def corrected():
    """Retries and the risk model, with every setting at its default."""
    split = "dev" if "--dev" in sys.argv else "test"
    greedy, ours = with_defaults(split, policy="greedy", retries=0), with_defaults(split)
    rows = [
        [name, *error_ratio(steps, greedy), sum(bool(s.decision.attempts) for s in steps)]
        for name, steps in (("no retries", with_defaults(split, retries=0)), ("defaults", ours))
    ]
    table(["`auto`", "n", "greedy's errors", "its errors", "ratio", "tasks retried"], rows)

    writes = [s for s in ours if s.decision.evidence]
    others = [s for s in with_defaults("dev") if s.decision.evidence] if split == "test" else []
    examples = [
        Example(s.decision.evidence, s.right, s.decision.conversation_id) for s in writes + others
    ]
    right = [s.right for s in writes]
    scores = {
        "confidence": [s.decision.confidence for s in writes],
        "risk model, cross-validated": fit(examples).scores[: len(writes)],
    }
    rows = [[name, len(writes), scored(roc_auc_score, right, s)] for name, s in scores.items()]
    table(["score", "writes", "AUROC"], rows)
    try:
        print(calibrate([(s.decision, s.right) for s in writes + others], 0.1))
    except NotEnoughLabelsError as error:
        print(error)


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
            threshold = calibrate(given, RISK, risk_model=False).threshold
        except NotEnoughLabelsError:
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
    for part in (errors, remote, doubt, coverage, corrected):
        if part.__name__ in sys.argv or not set(sys.argv[1:]) - {"--dev"}:
            part()
