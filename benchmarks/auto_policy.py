"""What `auto` and its confidence are worth, on the samples that `quality_runs.py` has drawn so far.

python benchmarks/auto_policy.py [corrected] [doubt] [no_tool] [peers] [coverage] [remote] [--dev]
"""

import json
import random
import statistics
import subprocess
import sys
import warnings
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
from calibration import RISK
from harness import HERE, servers, table
from logs import scored
from quality_runs import finished_runs
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from agentguard import Guard, calibrate
from agentguard._internal.flow import run as complete
from agentguard.models import Capabilities
from agentguard.risk.fitting import Example, fit
from agentguard.risk.label import Label
from agentguard.risk.learn_then_test import NotEnoughLabelsError
from agentguard.selection import as_policy
from agentguard_envs.bench.pool import PooledModel
from agentguard_envs.bench.report import ece, paired_interval

RUNS = [r for r in finished_runs("dev" if "--dev" in sys.argv else "test") if r.env.max_steps == 1]
CALLS = [run for run in RUNS if run.benchmark == "bfcl"]
"""The runs in which one of the tools fits the request."""
DRAWS = 1000
FEWEST = 3
"""A figure that compares right with wrong actions needs this many of each."""
FOLDS = 5
SPLITS = 100


@cache
def decided(run, policy="auto", remote=False, black_box=False):
    """Return each task's first decision. The samples without their tree play a remote model."""
    stand_in = SimpleNamespace(name=run.model, capabilities=Capabilities(remote=remote))
    steps = []
    for task in run.finished():
        pool = run.pool(task) | ({"paths": None} if remote else {})
        model = PooledModel(stand_in, pool, black_box)
        guard = Guard(model, policy=policy, retries=0, store=False, **run.env.guard_settings)
        decision, (chosen, *_), *_ = complete(guard.step(run.prompt(task)))
        right = run.env.step(decision.action)[1] >= 1
        steps.append(
            SimpleNamespace(decision=decision, right=right, chosen=chosen, samples=model.samples)
        )
    return steps


def auroc(steps, scores=None):
    """Return the AUROC of the scores, or of the confidences, with its interval."""
    right = [step.right for step in steps]
    if min(right.count(True), right.count(False)) < FEWEST:
        return "too few"
    scores = [step.decision.confidence or 0 for step in steps] if scores is None else scores
    with warnings.catch_warnings(action="ignore"):  # Some resamples hold no wrong action.
        return scored(roc_auc_score, right, scores)


def spread(values, form):
    low, middle, high = np.percentile(values, [2.5, 50, 97.5])
    return f"{middle:{form}} ({low:{form}} to {high:{form}})"


def error_ratio(our_steps, greedy_steps):
    ours, greedy = (np.array([not s.right for s in steps]) for steps in (our_steps, greedy_steps))
    if greedy.sum() < FEWEST:
        return "too few"
    draws = np.random.default_rng(0).integers(len(ours), size=(DRAWS, len(ours)))
    low, high = np.percentile(ours[draws].sum(1) / greedy[draws].sum(1).clip(1), [2.5, 97.5])
    return f"{ours.sum() / greedy.sum():.2f} ({low:.2f} to {high:.2f})"


def risk_model_auroc(writes):
    """Score each fifth of the writes with a risk model that was fitted to the others."""
    if sum(not s.right for s in writes) < 2 * FOLDS:
        return "too few"
    examples = [Example(s.decision.evidence, s.right, s.decision.conversation_id) for s in writes]
    scores = np.zeros(len(writes))
    for fitted, held_out in StratifiedKFold(FOLDS).split(scores, [s.right for s in writes]):
        model = fit([examples[at] for at in fitted]).model
        scores[held_out] = [model.score(examples[at].writes) for at in held_out]
    return auroc(writes, scores)


def corrected():
    """Errors with every setting at its default, retries included, and the risk model's AUROC."""
    rows = []
    for run in CALLS:
        greedy = decided(run, "greedy")
        ours = [SimpleNamespace(decision=d, right=r) for d, r in map(run.decide, run.finished())]
        writes = [s for s in ours if s.decision.evidence]
        errors = [sum(not s.right for s in steps) for steps in (greedy, decided(run), ours)]
        ratio = error_ratio(ours, greedy)
        rows.append([run.model, len(ours), *errors, ratio, auroc(writes), risk_model_auroc(writes)])
    header = ["model", "n", "greedy's errors", "auto's", "auto's after retries"]
    header += ["as a share of greedy's", "AUROC of the confidence", "AUROC of a risk model"]
    table(header, rows, name="auto-corrected")


def doubt():
    rows = []
    for run in RUNS:
        ours = decided(run)
        pairs = np.array([(s.decision.confidence or 0, s.right) for s in ours])
        figures = auroc(decided(run, "greedy")), auroc(ours), f"{ece(*pairs.T):.2f}"
        rows.append([run.model, run.title, len(ours), *figures])
    header = ["model", "tasks", "n", "AUROC, greedy's action", "AUROC, auto's", "ECE, auto's"]
    table(header, rows, name="auto-doubt")


def no_tool():
    """The confidence where no tool fits: alone, and among tasks where one does."""
    rows = []
    for run in (run for run in RUNS if run.benchmark == "bfcl-irrelevance"):
        alone, fitting = decided(run), decided(replace(run, benchmark="bfcl"))
        calls = [step for step in alone + fitting if step.decision.guarded]
        groups = {
            "no tool fits": alone,
            "a tool fits": fitting,
            "both together": alone + fitting,
            "both, calls only": calls,
        }
        for name, steps in groups.items():
            right = sum(step.right for step in steps)
            held = [
                [s.decision.escalate for s in steps if s.decision.guarded and s.right is is_right]
                for is_right in (False, True)
            ]
            shares = (f"{sum(some)} of {len(some)}" for some in held)
            rows.append([run.model, name, len(steps), right, auroc(steps), *shares])
    header = ["model", "tasks", "n", "right", "AUROC", "wrong calls paused", "right calls paused"]
    table(header, rows, name="auto-no-tool")


def in_openai_form(sample):
    return {"text": sample.text, "tokens": [{"logprob": token.logprob} for token in sample.tokens]}


def uqlm_scores(steps):
    given = [
        {"chosen": in_openai_form(s.chosen), "samples": list(map(in_openai_form, s.samples))}
        for s in steps
    ]
    command = [servers.peer("uqlm"), HERE / "uqlm_scores.py"]
    printed = subprocess.check_output(command, input=json.dumps(given), text=True)
    return {f"UQLM's `{name}`": values for name, values in json.loads(printed).items()}


def peers():
    """Other scores for the same chosen calls, from the same samples."""
    run = CALLS[0]
    steps = decided(run)
    scores = {
        "agentguard's confidence": None,
        "the summed log-probability": [sum(t.logprob for t in s.chosen.tokens) for s in steps],
        **uqlm_scores(steps),
    }
    rows = [[run.model, len(steps), name, auroc(steps, values)] for name, values in scores.items()]
    table(["model", "n", "score", "AUROC"], rows, name="auto-peers")


def coverage():
    """The share of held-out writes that a calibrated threshold lets run, over random splits."""
    run, rows = CALLS[0], []
    labels = [Label.of(s.decision, s.right) for s in decided(run) if s.decision.guarded]
    for size in (len(labels) // 2, len(labels) * 3 // 4):
        shares, passed = [], []
        for seed in range(SPLITS):
            mixed = random.Random(seed).sample(labels, len(labels))
            try:
                threshold = calibrate(mixed[:size], RISK, risk_model=False).threshold
            except NotEnoughLabelsError:
                threshold = np.inf
            ran = [x.correct for x in mixed[size:] if x.confidence >= threshold - 1e-9]
            shares.append(len(ran) / len(mixed[size:]))
            passed += ran
        wrong = f"{passed.count(False) / len(passed):.1%}" if passed else ""
        rows.append([run.model, size, len(labels) - size, spread(shares, ".0%"), wrong])
    header = ["model", "labels", "held-out writes", "run unasked", "wrong among those"]
    table(header, rows, name="auto-coverage")


def remote():
    """What is lost by drawing as few samples as `auto` does on a hosted model."""
    run, rows, every = CALLS[0], [], replace(as_policy("auto"), frugal=False)
    for basis, black_box in (("log-probabilities", False), ("only its samples", True)):
        ours, full = decided(run, "auto", True, black_box), decided(run, every, True, black_box)
        gaps = np.array([a.right - b.right for a, b in zip(ours, full, strict=True)])
        low, high = (100 * end for end in paired_interval(gaps))
        drawn = statistics.fmean(s.decision.usage.samples for s in ours)
        success = 100 * statistics.fmean(s.right for s in ours)
        gain = f"{100 * gaps.mean():+.1f} ({low:+.1f} to {high:+.1f})"
        rows.append([basis, len(ours), f"{drawn:.1f}", f"{success:.0f}", gain, auroc(ours)])
    header = ["the model gives", "n", "samples", "success, %", "points over ten samples", "AUROC"]
    table(header, rows, name="auto-remote")


if __name__ == "__main__":
    for part in (corrected, doubt, no_tool, peers, coverage, remote):
        if part.__name__ in sys.argv or not set(sys.argv[1:]) - {"--dev"}:
            part()
