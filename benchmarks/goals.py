"""The goals that the analysis finds, against the public sets' labels and beside BERTopic.

scripts/install_peer.sh bertopic && python benchmarks/goals.py [speed] [guided]
"""

import json
import os
import random
import subprocess
import sys
import tempfile

from harness import HERE, Log, alone, median_of, table, timed
from logs import is_test, load, scored, written
from sklearn.metrics import adjusted_rand_score

from agentguard.analysis import analyze
from agentguard.models.local import LocalModel

LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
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


def guided():
    """250 requests of ten goals: with all 77 there would be three requests to a goal."""
    log, rng = Log("guided"), random.Random(0)
    conversations = load("banking77")
    goals = rng.sample(sorted({c["labels"]["goal"] for c in conversations}), 10)
    chosen = rng.sample([c for c in conversations if c["labels"]["goal"] in goals], 250)
    model, rows = LocalModel(LARGE, dtype="int8"), []
    for method in ("local", "named", "guided"):
        if not log.rows(method=method):
            found = analyze(
                written(chosen),
                goals=method,
                model=None if method == "local" else model,
                progress=lambda text: print(text, file=sys.stderr),
            )
            assigned = {finding.id: finding.goal for finding in found.conversations}
            names = [goal.name for goal in found.goals]
            log.add(method=method, goals=[assigned[c["id"]] for c in chosen], names=names)
        (row,) = log.rows(method=method)
        ari = scored(adjusted_rand_score, [c["labels"]["goal"] for c in chosen], row["goals"])
        rows.append([method, len(row["names"]), ari, "; ".join(row["names"][:3])])
    table(["method", "goals", "ARI", "the largest"], rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["speed", "guided"]:
        {"speed": speed, "guided": guided}[part]()
