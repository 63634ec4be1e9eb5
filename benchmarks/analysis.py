"""How well the default analysis finds failed and unfinished conversations, on the test halves.

python benchmarks/analysis.py [failures] [completion]
"""

import gzip
import json
import random
import re
import sys

from harness import DATA, table
from logs import MULTI_TURN, cut_copy, is_test, load, scored, written
from sklearn.metrics import f1_score, roc_auc_score

from agentguard import Store
from agentguard.analysis import Monitor, analyze

FEW_OUTCOMES = 100


def load_runs(name):
    """Recorded runs with their policy, and without the marks that give an ending away."""
    with gzip.open(DATA / "runs" / f"{name}.jsonl.gz", "rt") as lines:
        runs = [json.loads(re.sub("###[A-Z-]+###", "", line)) for line in lines]
    if (policy := DATA / "runs" / f"{name}.policy.md").exists():
        instructions = {"role": "system", "content": policy.read_text()}
        for run in runs:
            run["messages"].insert(0, instructions)
    return runs


def one_run_of_each_task(runs):
    """The two tau benchmarks number the same tasks alike, as in "tau1-53" and "tau2-53"."""
    shuffled = random.Random(0).sample(runs, len(runs))
    return list({run["meta"]["task"].rpartition("-")[2]: run for run in shuffled}.values())


def store_of(conversations):
    path = written(conversations)
    store = Store(path.with_name("store.db"))
    store.import_files(path)
    return store


def failure_row(name, conversations, is_held_out):
    """Analyse both halves together, with none, 100 and all of the dev half's outcomes."""
    store, test = store_of(conversations), list(filter(is_held_out, conversations))
    dev = [(c["id"], c["labels"]["success"]) for c in conversations if not is_held_out(c)]
    random.Random(0).shuffle(dev)
    failed = [not c["labels"]["success"] for c in test]
    row = [name, len(test), scored(roc_auc_score, failed, [len(c["messages"]) for c in test])]
    for count in (0, FEW_OUTCOMES, len(dev)):
        analysis = analyze(store, outcomes=dict(dev[:count]))
        risks = {finding.id: finding.failure_risk for finding in analysis.conversations}
        row.append(scored(roc_auc_score, failed, [risks[c["id"]] for c in test]))
    return [*row, len(dev), analysis.risk_method]


def failures():
    def in_test_half(run):
        return run["meta"]["split"] == "test"

    runs = {name: load_runs(name) for name in ("airline", "retail", "workbench")}
    rows = [failure_row(name, own, in_test_half) for name, own in runs.items()]
    single = one_run_of_each_task(runs["airline"]) + one_run_of_each_task(runs["retail"])
    rows.append(failure_row("airline and retail, one run a task", single, in_test_half))
    rows += [failure_row(name, load(name), is_test) for name in MULTI_TURN if name != "star"]
    header = ["set", "n", "length alone", "no outcomes", f"{FEW_OUTCOMES} outcomes", "all outcomes"]
    table([*header, "outcomes in all", "risk_method"], rows, name="failure-risk")


def completion():
    rows = []
    for name in MULTI_TURN:
        conversations = load(name)
        test = list(filter(is_test, conversations))
        store = store_of([c for c in conversations if not is_test(c)])
        analyze(store)
        monitor = Monitor(store)
        whole = [c for c in test if c["labels"].get("complete", True) and cut_copy(c)]
        cases = [c["messages"] for c in whole] + list(map(cut_copy, whole))
        guesses = [monitor.p_complete(messages) < 0.5 for messages in cases]
        is_cut = [at >= len(whole) for at in range(len(cases))]
        row = [name, len(cases), scored(f1_score, is_cut, guesses), "", ""]
        if "complete" in test[0]["labels"]:
            store.import_files(written(test))
            found = {finding.id: finding for finding in analyze(store).conversations}
            truth = [not c["labels"]["complete"] for c in test]
            guesses = [not found[c["id"]].complete for c in test]
            row[3:] = f"{sum(truth)} of {len(test)}", scored(f1_score, truth, guesses)
        rows.append(row)
    table(["set", "n", "F1, cut copies", "really unfinished", "F1"], rows, name="completion")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["failures", "completion"]:
        {"failures": failures, "completion": completion}[part]()
