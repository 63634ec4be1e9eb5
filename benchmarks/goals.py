"""The goals that the analysis finds, against the labels of the public sets.

python benchmarks/goals.py quality [dev]     # ARI on the test halves, or on the dev halves.
python benchmarks/goals.py embedders         # The same on Banking77, with other embedders.
python benchmarks/goals.py guided            # With SmolLM3-3B. It resumes if it is stopped.
python benchmarks/goals.py speed             # After scripts/install_peer.sh bertopic.

goal_names.py measures whether a reader can tell the goals by their names.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time

from harness import HERE, alone, median_of, table, timed
from logs import is_test, load, scored, written
from sklearn.metrics import adjusted_rand_score

from agentguard.analysis import analyze
from agentguard.analysis.goals.embeddings import ENGLISH, MULTILINGUAL, Embedder

EMBEDDERS = [
    ENGLISH,
    "sentence-transformers/all-mpnet-base-v2",
    MULTILINGUAL,
]
BERTOPIC = """
import json, sys
from bertopic import BERTopic
logs = [json.loads(line)["messages"] for line in open(sys.argv[1])]
texts = [" ".join(m["content"] for m in messages if m["role"] == "user") for messages in logs]
topics, _ = BERTopic(embedding_model="all-MiniLM-L6-v2").fit_transform(texts)
print(json.dumps(topics))
"""


def agreement(conversations, analysis, counts=is_test):
    """The ARI between the labels and the goals, over the conversations that `counts` accepts."""
    goals = {finding.id: finding.goal for finding in analysis.conversations}
    some = list(filter(counts, conversations))
    truth = [c["labels"]["goal"] for c in some]
    return scored(adjusted_rand_score, truth, [goals[c["id"]] for c in some])


def without_tools(conversation):
    said = [m for m in conversation["messages"] if m["role"] != "tool" and not m.get("tool_calls")]
    return conversation | {"messages": said}


def quality(half="test"):
    def counts(conversation):
        return is_test(conversation) == (half == "test")

    sets = {
        "Banking77": load("banking77"),
        "STAR": load("star"),
        "STAR without its tool calls": list(map(without_tools, load("star"))),
        "WorkBench": load("workbench"),
        "tau-bench": load("tau_bench"),
    }
    rows = []
    for name, conversations in sets.items():
        analysis = analyze(written(conversations))
        labels = {c["labels"]["goal"] for c in conversations}
        topics = {goal.topic for goal in analysis.goals} - {None}
        sizes = sum(map(counts, conversations)), len(labels), len(analysis.goals), len(topics)
        rows.append([name, *sizes, agreement(conversations, analysis, counts)])
    header = ["set", "n", "labels", "goals", "topics", "ARI"]
    table(header, rows, name="goals-quality" if half == "test" else None)


def embedders():
    conversations, rows = load("banking77"), []
    texts = [c["messages"][0]["content"] for c in conversations[::20]]
    for name in EMBEDDERS:
        analysis = analyze(written(conversations), embedder=name)
        embed = Embedder(name)
        embed(texts[:2])  # Loading is not timed.
        started = time.process_time()
        embed(texts)
        cost = f"{1000 * (time.process_time() - started) / len(texts):.0f}"
        rows.append(
            [name.split("/")[1], len(analysis.goals), agreement(conversations, analysis), cost]
        )
    table(["embedder", "goals", "ARI", "core-ms a request"], rows, name="goals-embedders")


def guided():
    """A hundred requests of eight goals: with all 77 there would be one request to a goal."""
    from agentguard.models.local import LocalModel

    rng, conversations = random.Random(0), list(filter(is_test, load("banking77")))
    goals = rng.sample(sorted({c["labels"]["goal"] for c in conversations}), 8)
    chosen = rng.sample([c for c in conversations if c["labels"]["goal"] in goals], 100)
    model = LocalModel(
        "HuggingFaceTB/SmolLM3-3B", dtype="int8", template_options={"enable_thinking": False}
    )
    rows = []
    for method in ("guided", "named", "local"):
        found = analyze(
            written(chosen),
            goals=method,
            model=None if method == "local" else model,
            progress=lambda text: print(f"{time.process_time():.0f} s: {text}", file=sys.stderr),
        )
        largest = sorted(found.goals, key=lambda goal: -goal.conversations)[:3]
        names = "; ".join(goal.name for goal in largest)
        rows.append([f"`{method}`", len(found.goals), agreement(chosen, found), names])
        print(rows[-1], [goal.name for goal in found.goals], file=sys.stderr)
    table(["`--goals`", "goals", "ARI", "the three largest"], rows, name="goals-guided")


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
        path = written(conversations)
        test = [at for at, c in enumerate(conversations) if is_test(c)]
        for label, contestant in (("agentguard", ours), ("BERTopic", bertopic)):
            with alone():
                runs = [timed(contestant, path) for _ in range(repeats)]
            goals, truth = runs[-1][1], [conversations[at]["labels"]["goal"] for at in test]
            ari = scored(adjusted_rand_score, truth, [goals[at] for at in test])
            seconds = median_of((seconds for seconds, _ in runs), digits=0)
            rows.append([name, label, len(test), len(set(goals)), ari, seconds])
    table(["set", "", "n", "goals", "ARI", "seconds"], rows, name="goals-bertopic")


if __name__ == "__main__":
    parts = {"quality": quality, "embedders": embedders, "guided": guided, "speed": speed}
    parts[sys.argv[1]](*sys.argv[2:])
