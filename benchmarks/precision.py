"""How far bfloat16 and int8 move a local model's probabilities and decisions from float32's.

It saves every measurement, and a rerun skips what is done. The table shows every saved model.
"""

import argparse
import math
import random
import statistics
from pathlib import Path

from harness import DATA, RESULTS, Log, table
from workloads import bash, bfcl

from agentguard import Action, Guard
from agentguard.models import Meter, Prompt
from agentguard.models.local import LocalModel
from agentguard.models.local.int8_kernels import has_vnni

THRESHOLD = 0.5


def measure(name, dtype, steps, log):
    """Decide each step, and score float32's action so that all precisions see the same tokens."""
    done = {row["step"] for row in log.rows(dtype=dtype)}
    todo = {key: step for key, step in steps.items() if key not in done}
    model = todo and LocalModel(name, device="cpu", dtype=dtype)
    for key, step in todo.items():
        guard = Guard(model, k=10, seed=0, max_tokens=step.max_tokens, extract=step.extract)
        decision = guard.decide(step.messages, step.tools)
        row = {"action": decision.action.model_dump(), "confidence": decision.confidence or 0}
        reference = next(iter(log.rows(dtype="float32", step=key)), row)
        prompt = Prompt.checked(step.messages, step.tools)
        (scored,) = model.score(prompt, [Action.model_validate(reference["action"])], Meter())
        log.add(dtype=dtype, step=key, tokens=[math.exp(t.logprob) for t in scored.tokens], **row)


def meaning(action):
    calls = [(call["name"], call["arguments"]) for call in action["tool_calls"]]
    return calls or action["text"]


def mean_of(values):
    """Return a mean with its 95% bootstrap interval."""
    rng = random.Random(0)
    means = sorted(statistics.mean(rng.choices(values, k=len(values))) for _ in range(2000))
    return f"{statistics.mean(values):.4f} ({means[49]:.4f} to {means[-50]:.4f})"


def count_of(flags):
    """Return a count with the 95% Wilson interval of its share."""
    hits, n = sum(flags), len(flags)
    half = 1.96 * math.sqrt(hits * (n - hits) / n + 0.96)
    low, high = (max(0, hits + 1.92 + sign * half) / (n + 3.84) for sign in (-1, 1))
    return f"{hits} ({low:.0%} to {high:.0%})"


def compared(log, dtype):
    """Return the table's cells for the steps that were measured in all three precisions."""
    keys = [row["step"] for row in log.rows(dtype="int8")]
    pairs = [log.rows(dtype="float32", step=key) + log.rows(dtype=dtype, step=key) for key in keys]
    tokens = [zip(a["tokens"], b["tokens"], strict=True) for a, b in pairs]
    confidences = [(a["confidence"], b["confidence"]) for a, b in pairs]
    return [
        len(pairs),
        mean_of([statistics.mean(abs(p - q) for p, q in step) for step in tokens]),
        mean_of([abs(a - b) for a, b in confidences]),
        count_of([meaning(a["action"]) != meaning(b["action"]) for a, b in pairs]),
        count_of([(a < THRESHOLD) != (b < THRESHOLD) for a, b in confidences]),
    ]


def report():
    logs = [Log(path.stem) for path in sorted(RESULTS.glob("precision-*.jsonl"))]
    rows = [
        [log.path.stem.removeprefix("precision-"), dtype, *compared(log, dtype)]
        for log in logs
        for dtype in ("bfloat16", "int8")
        if log.rows(dtype="int8")
    ]
    changes = ["change in a token's probability", "change in the confidence"]
    flips = ["another action", f"other side of {THRESHOLD}"]
    name = "local-precision" if has_vnni() else "local-precision-avx2"
    table(["model", "precision", "steps", *changes, *flips], rows, name=name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--data", type=Path, default=DATA, help="holds bash/ and bfcl/")
    parser.add_argument("--steps", type=int, default=15, help="from each of BFCL and Bash")
    args = parser.parse_args()
    steps = {
        f"{workload.__name__}-{index}": step
        for workload in (bfcl, bash)
        for index, (step,) in enumerate(workload(args.data, "test", args.steps))
    }
    log = Log(f"precision-{Path(args.model).name}")
    for dtype in ("float32", "bfloat16", "int8"):
        measure(args.model, dtype, steps, log)
    report()


if __name__ == "__main__":
    main()
