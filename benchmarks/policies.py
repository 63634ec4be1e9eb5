"""The policies on each environment. Every run resumes.

python benchmarks/policies.py [RUN ...]
"""

import argparse
import math
import shutil
from contextlib import closing
from functools import lru_cache

import eight_bit
from harness import DATA, RESULTS, Log

from agentguard import Action
from agentguard.models import Meter, Prompt
from agentguard.models.local import LocalModel
from agentguard_envs import benchmark, make
from agentguard_envs.webshop import WebShopEnv

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
POOLS = RESULTS / "pools"
QUESTION = "Is your answer above correct? Answer Yes or No."
ASKED = 200

PAPER = ["greedy", "sc", "soft-sc", "adaptive-sc", "adaptive-soft-sc"]
POOLED = {"policies": [*PAPER, "auto"]}
EPISODES = {"policies": [*PAPER[:3], "auto"], "k": 5, "limit": 30}
ROLLOUTS = EPISODES | {"policies": [*WebShopEnv.paper_policies, "auto"]}
SCORER = "HuggingFaceTB/SmolLM2-360M-Instruct"


def bfcl(categories):
    return "bfcl", {"data": DATA / "bfcl", "categories": categories}


RUNS = {
    "bfcl": (*bfcl("simple,multiple"), POOLED | {"split": "all"}),
    "bfcl-defaults": (*bfcl("simple,multiple"), {"policies": ["greedy", "auto"], "split": "all"}),
    "bfcl-dev": (*bfcl("simple,multiple"), POOLED | {"split": "dev"}),
    "bash": ("bash", {"data": DATA / "bash"}, POOLED),
    "black-box": (*bfcl("simple,multiple"), POOLED | {"black_box": True, "limit": 200}),
    **{kind: (*bfcl(kind), POOLED | {"limit": 100}) for kind in ("parallel", "irrelevance")},
    **{
        f"dyval-{n}": (
            "dyval",
            {"difficulty": n, "count": 25, "prompt": "zero-shot"},
            POOLED | {"split": "all"},
        )
        for n in (1, 2)
    },
    "webshop": ("webshop", {"data": DATA / "webshop", "page_size": 3}, ROLLOUTS),
    "webshop-easiest": ("webshop", {"difficulty": 1, "page_size": 3}, ROLLOUTS),
    "alfworld": ("alfworld", {"data": RESULTS / "alfworld"}, EPISODES),
    "alfworld-easiest": ("alfworld", {"difficulty": 1}, EPISODES),
}

DTYPES = {"bash": "float32", "bfcl-defaults": None}
"""The other runs use 8-bit layers. None is what a user gets by default."""


@lru_cache(maxsize=1)
def load(dtype):
    return eight_bit.load(MODEL) if dtype == "int8" else LocalModel(MODEL, dtype=dtype)


def stated_confidence(model, observation, action):
    """The probability of Yes against No, when the model is asked about its own answer."""
    asked = [*observation["messages"], action.to_message(), {"role": "user", "content": QUESTION}]
    answers = [Action(text="Yes"), Action(text="No")]
    scored = model.score(Prompt.checked(asked, observation["tools"]), answers, Meter())
    yes, no = (math.exp(sample.tokens[0].logprob) for sample in scored)
    return yes / (yes + no)


def run(name, model, backwards=False, limit=None):
    kind, options, settings = RUNS[name]
    settings = settings | ({"limit": limit} if limit else {})
    decisions, log = [], Log(f"stated-{name}")
    for archive in (DATA / kind).glob("*.tar.xz") if "data" in options else ():
        shutil.unpack_archive(archive, options["data"])

    def progress(tasks):
        # Asked straight after sampling, while the prompt is still cached.
        to_ask = set(tasks[:ASKED] if name == "bfcl" else ()) & set(env.tasks("test"))
        to_ask -= {row["task"] for row in log.rows()}
        for task in tasks[::-1] if backwards else tasks:
            decisions.clear()
            yield task
            if task in to_ask:
                observation, _ = env.reset(options={"task": task})
                greedy = next(d for d in decisions if d.policy == "greedy")
                log.add(task=task, stated=stated_confidence(model, observation, greedy.action))

    if settings.get("black_box"):
        settings = settings | {"scorer": eight_bit.load(SCORER)}
    with closing(make(kind, **options)) as env:
        report = benchmark(
            env, model, save_to=POOLS, progress=progress, on_decision=decisions.append, **settings
        )
    print(report, end="\n\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS))
    parser.add_argument("--backwards", action="store_true", help="For a second process.")
    parser.add_argument("--limit", type=int, help="Only the first tasks of each run.")
    arguments = parser.parse_args()
    for name in arguments.runs:
        run(name, load(DTYPES.get(name, "int8")), arguments.backwards, arguments.limit)
