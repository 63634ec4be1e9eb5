"""Compare the policies on the samples that `quality_runs.py` has drawn so far. No model is run.

python benchmarks/policies.py [--dev]
"""

import sys
from functools import cache

from harness import table
from quality_runs import finished_runs

from agentguard_envs.dyval.task import NO_ANSWER

PAPER_GAINS = {"bash": "+1.3", "webshop": "+6.6", "alfworld": "+4.7"}
"""The points by which Soft-SC beat voting in its paper, with larger models and k=10."""

AGGREGATES = {"soft-sc": "mean", "soft-sc-product": "geometric mean", "soft-sc-min": "minimum"}
RUNS = finished_runs("dev" if "--dev" in sys.argv else "test")
ABOUT = ["model", "tasks", "n"]


@cache
def scores(run, *policies):
    """Return each policy's score. Differences are from the first policy."""
    return list(run.report(run.finished(), policies).results.values())


def about(run):
    return [run.model, run.title, len(run.finished())]


def success(score):
    low, high = score.interval
    return f"{100 * score.success:.0f} ({100 * low:.0f} to {100 * high:.0f})"


def gain(score):
    low, high = score.difference_interval
    return f"{100 * score.difference:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def compared(run):
    """Return the scores of greedy decoding, `auto`, voting and Soft-SC, as two compared pairs."""
    greedy, voting, soft, auto = run.policies
    return *scores(run, greedy, auto), *scores(run, voting, soft)


def successes():
    rows = []
    for run in RUNS:
        greedy, auto, voting, soft = compared(run)
        rows.append([*about(run), *map(success, (greedy, voting, soft, auto))])
    table([*ABOUT, "greedy", "voting", "Soft-SC", "auto"], rows, name="policies-success")


def gains():
    rows = []
    for run in RUNS:
        _, auto, _, soft = compared(run)
        rows.append([*about(run), gain(auto), gain(soft), PAPER_GAINS.get(run.env.name, "")])
    header = [*ABOUT, "auto over greedy", "Soft-SC over voting", "the same in the paper"]
    table(header, rows, name="policies-gains")


def adaptive():
    rows = []
    for run in (run for run in RUNS if run.env.max_steps == 1):
        pair = scores(run, *run.env.paper_policies[3:])
        rows.append([*about(run), *(x for s in pair for x in (success(s), f"{s.samples:.1f}"))])
    header = [*ABOUT, "adaptive voting", "its samples", "adaptive Soft-SC", "its samples"]
    table(header, rows, name="policies-adaptive")


def aggregates():
    """Soft-SC's ways of combining token probabilities on DyVal, and how often each picks N/A."""
    rows = []
    for run in (run for run in RUNS if run.env.name == "dyval"):
        decisions = []
        report = run.report(run.finished(), ["sc", *AGGREGATES], on_decision=decisions.append)
        for policy, score in report.results.items():
            answers = [decision.action.text for decision in decisions if decision.policy == policy]
            name = f"Soft-SC, {AGGREGATES[policy]}" if policy in AGGREGATES else "voting"
            share = f"{answers.count(NO_ANSWER) / len(answers):.0%}"
            rows.append([*about(run), name, success(score), gain(score) * (policy != "sc"), share])
    header = [*ABOUT, "policy", "success, %", "points over voting", "answers N/A"]
    table(header, rows, name="policies-aggregates")


if __name__ == "__main__":
    for part in (successes, gains, adaptive, aggregates):
        part()
