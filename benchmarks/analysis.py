"""The default analysis against the public sets' labels.

python benchmarks/analysis.py
"""

from harness import table
from logs import MULTI_TURN, cut_copy, is_test, load, scored, written
from sklearn.metrics import f1_score, roc_auc_score

from agentguard import Store
from agentguard.analysis import Monitor, analyze


def quality():
    completion, failures = [], []
    for name in MULTI_TURN:
        conversations = load(name)
        test = [c for c in conversations if is_test(c)]
        analysis = analyze(written(conversations), stability=3)
        found = {finding.id: finding for finding in analysis.conversations}
        store = Store(written([]).with_name("store.db"))
        store.import_files(written([c for c in conversations if not is_test(c)]))
        analyze(store)
        whole = [c for c in test if c["labels"].get("complete", True) and cut_copy(c)]
        monitor = Monitor(store)
        cases = [c["messages"] for c in whole] + list(map(cut_copy, whole))
        guesses = [monitor.p_complete(messages) < 0.5 for messages in cases]
        row = [
            name,
            2 * len(whole),
            scored(f1_score, [at >= len(whole) for at in range(len(cases))], guesses),
        ]
        if "complete" in test[0]["labels"]:
            truth = [not c["labels"]["complete"] for c in test]
            row += [
                f"{sum(truth)} of {len(test)}",
                scored(f1_score, truth, [not found[c["id"]].complete for c in test]),
            ]
        completion.append([*row, *["", ""][len(row) - 3 :], f"{analysis.stability:.2f}"])
        for domain in sorted(
            {c["labels"].get("domain", "") for c in test if "success" in c["labels"]}
        ):
            some = [c for c in test if c["labels"].get("domain", "") == domain]
            failed = [not c["labels"]["success"] for c in some]
            scores = [found[c["id"]].failure_risk for c in some], [len(c["messages"]) for c in some]
            failures.append(
                [f"{name} {domain}", len(some), *(scored(roc_auc_score, failed, s) for s in scores)]
            )
    table(["set", "n", "F1, cut copies", "really unfinished", "F1", "goal stability"], completion)
    table(["set", "n", "AUROC, failure risk", "length alone"], failures)


if __name__ == "__main__":
    quality()
