"""The default analysis against the public sets' labels, beside BERTopic.

scripts/install_peer.sh bertopic && python benchmarks/analysis.py [quality] [speed]
"""

import json
import os
import subprocess
import sys
import tempfile

from harness import HERE, alone, median_of, table, timed
from logs import MULTI_TURN, cut_copy, is_test, load, scored, written
from sklearn.metrics import adjusted_rand_score, f1_score, roc_auc_score

from agentguard import Store
from agentguard.analysis import Monitor, analyze

BERTOPIC = """
import json, sys
from bertopic import BERTopic
logs = [json.loads(line)["messages"] for line in open(sys.argv[1])]
texts = [" ".join(m["content"] for m in messages if m["role"] == "user") for messages in logs]
topics, _ = BERTopic(embedding_model="all-MiniLM-L6-v2").fit_transform(texts)
print(json.dumps(topics))
"""


def ours(path):
    with tempfile.TemporaryDirectory() as cache:
        home = os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
        environment = os.environ | {"XDG_CACHE_HOME": cache, "HF_HOME": home}
        command = [sys.executable, "-m", "agentguard.cli", "analyze", path, "--json"]
        found = json.loads(subprocess.check_output(command, env=environment))["conversations"]
    goals = {finding["id"]: finding["goal"] for finding in found}
    return [goals[json.loads(line)["id"]] for line in path.read_text().splitlines()]


def bertopic(path):
    python = HERE.parent / ".venv-bertopic" / "bin" / "python"
    return json.loads(
        subprocess.check_output([python, "-c", BERTOPIC, path], stderr=subprocess.DEVNULL)
    )


def speed():
    """Whole commands, with nothing cached but the embedder's files. ARI is on the test half."""
    rows = []
    for name, repeats in (("star", 2), ("banking77", 1)):
        conversations = load(name)
        path, test = (
            written(conversations),
            [at for at, c in enumerate(conversations) if is_test(c)],
        )
        for contestant in (ours, bertopic):
            with alone():
                runs = [timed(contestant, path) for _ in range(repeats)]
            goals, truth = runs[-1][1], [conversations[at]["labels"]["goal"] for at in test]
            ari = scored(adjusted_rand_score, truth, [goals[at] for at in test])
            seconds = median_of((seconds for seconds, _ in runs), digits=0)
            rows.append([name, contestant.__name__, len(test), len(set(goals)), ari, seconds])
    table(["set", "", "n", "goals", "ARI", "seconds"], rows)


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
    for part in sys.argv[1:] or ["quality", "speed"]:
        {"quality": quality, "speed": speed}[part]()
