"""The cost of a guarded step beside the peers: same model, precision, prompts and cores.

    python benchmarks/step_cost.py --model HuggingFaceTB/SmolLM2-1.7B-Instruct

It saves every measurement, and a rerun skips what is done.
"""

import argparse
import json
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import torch
from harness import DATA, HERE, Log, alone, machine, median_of, servers, table
from transformers import AutoTokenizer
from workloads import WORKLOADS, Step

from agentguard.models import Prompt
from agentguard.models.chat_format import ChatFormat, TokenizerCodec
from agentguard.models.local.weights import best_dtype
from agentguard.models.tool_prompt import alternating, tools_as_text

EVERYWHERE = ("episode", "bfcl", "bash")
SINGLE = ("bfcl", "bash")

# The episode comes first, so that the peak memory after it is the episode's own.
CONTESTANTS = {
    "guard": ("ours", "guarded", EVERYWHERE, "agentguard, k=10 with its tree"),
    "own-greedy": ("ours", "greedy", EVERYWHERE, "agentguard's engine, greedy"),
    "cached": ("transformers", "cached", ("episode",), "generate, greedy, cache kept"),
    "greedy": ("transformers", "greedy", EVERYWHERE, "generate, greedy"),
    "sampled": ("transformers", "sampled", SINGLE, "generate, num_return_sequences=10"),
    "vllm": ("vllm", "", EVERYWHERE, "vLLM, n=10"),
    "uqlm": ("uqlm", "", EVERYWHERE, "UQLM over vLLM, 10 samples"),
}


def job_of(step, chat):
    prompt = Prompt.checked(step.messages, step.tools)
    plain = alternating(tools_as_text(step.messages, prompt.tools.definitions), system_role=True)
    return asdict(step) | {"ids": chat.prompt_ids(prompt)[0], "plain_messages": plain}


def measure(name, runs, log, args, chat):
    family, mode, workloads, _ = CONTESTANTS[name]
    done = {(row["workload"], row["run"]) for row in log.rows(contestant=name)}
    most = args.slow_runs if name in ("sampled", "uqlm") else None
    todo = [(w, i) for w in workloads for i in range(len(runs[w][:most])) if (w, i) not in done]
    if not todo:
        return
    with ExitStack() as stack:
        with alone():
            uses_server = family in ("vllm", "uqlm")
            address = (
                stack.enter_context(servers.vllm(args.model, dtype=args.dtype))
                if uses_server
                else ""
            )
            python = servers.peer("uqlm") if family == "uqlm" else sys.executable
            command = [python, HERE / "contestants.py", family, args.model, args.dtype, address]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            worker = stack.enter_context(subprocess.Popen(command, **pipes))

            def run(steps):
                jobs = [job_of(step, chat) for step in steps]
                print(json.dumps({"mode": mode, "jobs": jobs}), file=worker.stdin, flush=True)
                return json.loads(worker.stdout.readline()) | {"tokens": len(jobs[-1]["ids"])}

            run([Step([{"role": "user", "content": "Warm up."}], [], 4)])
        for workload, index in todo:
            with alone():
                log.add(contestant=name, workload=workload, run=index, **run(runs[workload][index]))


def report(log):
    for workload in EVERYWHERE[::-1]:
        ours = {row["run"]: row for row in log.rows(contestant="guard", workload=workload)}
        rows = []
        for name, (family, _, _, label) in CONTESTANTS.items():
            theirs = [r for r in log.rows(contestant=name, workload=workload) if r["run"] in ours]
            if not theirs:
                continue
            ratios = [sum(ours[row["run"]]["seconds"]) / sum(row["seconds"]) for row in theirs]
            has_peak = workload == "episode" and family in ("ours", "transformers")
            rows.append(
                [
                    label,
                    len(theirs),
                    median_of((sum(row["seconds"]) for row in theirs), digits=1),
                    median_of(ratios, digits=3),
                    f"{theirs[-1]['peak_gib']:.1f}" if has_peak else "",
                ]
            )
        if rows:
            tokens = median_of((row["tokens"] for row in ours.values()), digits=0)
            print(f"{workload}, {tokens} prompt tokens\n")
            table(["", "n", "seconds", "guard's time over this", "peak GiB"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument(
        "--dtype", default=str(best_dtype(torch.device("cpu"))).removeprefix("torch.")
    )
    parser.add_argument("--data", type=Path, default=DATA, help="holds bash/ and bfcl/")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--only", nargs="*", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--slow-runs", type=int, default=3, help="for the two slowest peers")
    for workload, count in {"bash": 3, "bfcl": 10, "episode": 1}.items():
        parser.add_argument(f"--{workload}", type=int, default=count, help="number of runs")
    args = parser.parse_args()

    chat = ChatFormat(TokenizerCodec(AutoTokenizer.from_pretrained(args.model)), context=8192)
    runs = {w: make(args.data, args.split, getattr(args, w)) for w, make in WORKLOADS.items()}
    log = Log(f"step_cost-{Path(args.model).name}-{args.dtype}-{args.split}")
    for name in args.only:
        measure(name, runs, log, args, chat)
    print(f"{args.model}, {args.dtype}, {machine()}\n")
    report(log)


if __name__ == "__main__":
    main()
