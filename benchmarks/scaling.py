"""How a step's time and memory grow with k, alpha and the length of the prompt."""

import argparse
import random
import statistics
from pathlib import Path

import psutil
from harness import DATA, Log, alone, machine, table, timed
from workloads import bfcl, listing

from agentguard import Guard
from agentguard.models.local import LocalModel

GRID = {"k": [1, 3, 10, 30, 100], "alpha": [0.1, 0.01, 0.001], "tokens": [100, 1000, 4000, 8000]}


def peak_gib_of(function):
    """Linux only: resets this process's high-water mark, and reads it afterwards."""
    Path("/proc/self/clear_refs").write_text("5")
    seconds, result = timed(function)
    status = Path("/proc/self/status").read_text()
    return seconds, int(status.split("VmHWM:")[1].split()[0]) / 2**20, result


def prompt_of(model, tokens):
    ids = model.format.codec.encode(listing(random.Random(0), tokens // 10))[: tokens - 50]
    return (
        model.format.codec.decode([ids])[0] + "\n\nWrite a Bash command that deletes the last file."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--runs", type=int, default=3, help="BFCL prompts for each k and alpha")
    args = parser.parse_args()
    log = Log(f"scaling-{Path(args.model).name}")
    with alone():
        model = LocalModel(args.model, dtype="int8")
    idle = psutil.Process().memory_info().rss / 2**30
    steps = [step for (step,) in bfcl(args.data, "test", args.runs)]
    rows = []
    for axis, values in GRID.items():
        for value in values:
            if axis == "tokens":
                guard, jobs = Guard(model, seed=0, max_tokens=32), [(prompt_of(model, value), None)]
            else:
                guard = Guard(model, seed=0, max_tokens=64, **{axis: value})
                jobs = [(step.messages, step.tools) for step in steps]
            for job in jobs[len(log.rows(axis=axis, value=value)) :]:
                model.clear_cache()
                with alone():
                    seconds, peak, decision = peak_gib_of(lambda g=guard, job=job: g.decide(*job))
                nodes = decision.usage.completion_tokens
                log.add(axis=axis, value=value, seconds=seconds, gib=peak - idle, nodes=nodes)
            done = log.rows(axis=axis, value=value)
            medians = (
                statistics.median(row[key] for row in done) for key in ("seconds", "nodes", "gib")
            )
            rows.append(
                [f"{axis} = {value}", len(done), *"{:.1f} {:.0f} {:.2f}".format(*medians).split()]
            )
    print(f"{args.model}, {model.dtype}, {idle:.2f} GiB when idle, {machine()}\n")
    table(["", "n", "seconds", "trie nodes", "peak GiB above idle"], rows)


if __name__ == "__main__":
    main()
