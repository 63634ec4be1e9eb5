"""The policies on each environment. Every run resumes.

python benchmarks/policies.py [RUN ...]
"""

import argparse
import math
from contextlib import closing

from harness import DATA, RESULTS, Log

from agentguard import Action
from agentguard.models import Meter, Prompt, load_model
from agentguard_envs import benchmark, make

MODEL = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct"
POOLS = RESULTS / "pools"
QUESTION = "Is your answer above correct? Answer Yes or No."
ASKED = 200

RUNS = {
    "bfcl": ("bfcl", {"data": DATA / "bfcl", "categories": "simple,multiple"}, {"split": "all"}),
    "bash": ("bash", {"data": DATA / "bash"}, {"split": "test"}),
}


def stated_confidence(model, observation, action):
    """The probability of Yes against No, when the model is asked about its own answer."""
    asked = [*observation["messages"], action.to_message(), {"role": "user", "content": QUESTION}]
    answers = [Action(text="Yes"), Action(text="No")]
    scored = model.score(Prompt.checked(asked, observation["tools"]), answers, Meter())
    yes, no = (math.exp(sample.tokens[0].logprob) for sample in scored)
    return yes / (yes + no)


def run(name, model, backwards=False):
    kind, options, settings = RUNS[name]
    decisions, log = [], Log(f"stated-{name}")

    def progress(tasks):
        # Asked straight after sampling, while the prompt is still cached.
        to_ask = set(tasks[:ASKED] if name == "bfcl" else ()) - {r["task"] for r in log.rows()}
        for task in tasks[::-1] if backwards else tasks:
            decisions.clear()
            yield task
            if task in to_ask:
                observation, _ = env.reset(options={"task": task})
                greedy = next(d for d in decisions if d.policy == "greedy")
                log.add(task=task, stated=stated_confidence(model, observation, greedy.action))

    with closing(make(kind, **options)) as env:
        return benchmark(
            env, model, save_to=POOLS, progress=progress, on_decision=decisions.append, **settings
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS))
    parser.add_argument("--backwards", action="store_true", help="For a second process.")
    arguments = parser.parse_args()
    loaded = load_model(MODEL)
    for name in arguments.runs:
        print(run(name, loaded, arguments.backwards))
