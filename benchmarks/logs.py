"""The public conversation sets, split into the half that defaults were chosen on and the rest."""

import gzip
import json
import random
import tempfile
import zlib
from pathlib import Path

import numpy as np
from harness import DATA

MULTI_TURN = ("star", "tau_bench", "intercode_sql_bash", "webshop_react")
_SCRATCH = tempfile.TemporaryDirectory()


def load(name):
    folder = "runs" if name == "workbench" else "conversations"
    with gzip.open(DATA / folder / f"{name}.jsonl.gz", "rt") as lines:
        return [json.loads(line.replace("###STOP###", "")) for line in lines]


def is_test(conversation):
    if split := conversation.get("meta", {}).get("split"):
        return split == "test"
    name = conversation.get("meta", {}).get("task_id") or conversation["id"]
    return zlib.crc32(name.encode()) % 2 == 1


def written(conversations):
    """As a file with no labels in it."""
    path = Path(tempfile.mkdtemp(dir=_SCRATCH.name), "conversations.jsonl")
    with path.open("w") as file:
        for conversation in conversations:
            print(json.dumps({key: conversation[key] for key in ("id", "messages")}), file=file)
    return path


def cut_copy(conversation):
    """Cut at a random place, but never at an unanswered call, which anyone can spot."""
    messages = conversation["messages"]
    first = 1 + (messages[0]["role"] == "system")
    places = [n for n in range(first, len(messages)) if not messages[n - 1].get("tool_calls")]
    return messages[: random.Random(conversation["id"]).choice(places)] if places else None


def scored(metric, truth, guesses):
    """With its 95% bootstrap interval."""
    rng, truth, guesses = np.random.default_rng(0), np.array(truth), np.array(guesses)
    value = metric(truth, guesses)
    draws = [
        metric(truth[at], guesses[at]) for at in rng.integers(len(truth), size=(300, len(truth)))
    ]
    # Drawing an item twice inflates a pairwise measure, so the spread is centred on the value.
    low, high = np.clip(np.nanpercentile(draws, [2.5, 97.5]) - np.nanmedian(draws) + value, -1, 1)
    return f"{value:.2f} ({low:.2f} to {high:.2f})"
