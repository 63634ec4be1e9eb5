"""The time of a guarded step beside the peers, with the same token ids, stop and cores.

    python benchmarks/step_cost.py --model HuggingFaceTB/SmolLM2-1.7B-Instruct

It saves every measurement, and a rerun skips what is done. The table shows all that is saved.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack, nullcontext
from dataclasses import asdict
from pathlib import Path

import torch
from contestants import OPTIONS, K
from harness import DATA, HERE, Log, alone, median_of, servers, table
from make_gguf import make_gguf
from transformers import AutoTokenizer
from workloads import WORKLOADS, Step

from agentguard.models import Prompt
from agentguard.models.chat_format import ChatFormat, TokenizerCodec
from agentguard.models.local.weights import best_dtype
from agentguard.models.tool_prompt import alternating, tools_as_text

TITLES = {"bfcl": "BFCL", "bash": "Bash", "episode": "episode"}
FLOAT = str(best_dtype(torch.device("cpu"))).removeprefix("torch.")

# Each contestant's family in contestants.py, its mode, its precision and its label.
CONTESTANTS = {
    "guard": ("ours", "sampled", "int8", "agentguard, int8, guarded"),
    "own-greedy": ("ours", "greedy", "int8", "agentguard, int8, one answer"),
    "guard-default": ("ours", "sampled", FLOAT, f"agentguard, {FLOAT}, guarded"),
    "llamacpp-greedy": ("llamacpp", "greedy", "q8_0", "llama.cpp, Q8_0, one answer"),
    "llamacpp-ten": ("llamacpp", "sampled", "q8_0", "llama.cpp, Q8_0, ten answers"),
    "generate": ("transformers", "greedy", FLOAT, f"generate, {FLOAT}, one answer"),
    "generate-ten": ("transformers", "sampled", FLOAT, f"generate, {FLOAT}, ten answers"),
    "vllm": ("vllm", "sampled", FLOAT, f"vLLM, {FLOAT}, ten answers"),
    "uqlm": ("uqlm", "sampled", FLOAT, f"UQLM over vLLM, {FLOAT}, ten answers"),
}
USUAL = ["guard", "own-greedy", "llamacpp-greedy", "llamacpp-ten"]


def job_of(step, chat):
    prompt = Prompt.checked(step.messages, step.tools)
    plain = alternating(tools_as_text(step.messages, prompt.tools.definitions), system_role=True)
    return asdict(step) | {"ids": chat.prompt_ids(prompt)[0], "plain_messages": plain}


def server_for(contestant, model, jobs):
    family, mode, dtype, _ = CONTESTANTS[contestant]
    if family in ("vllm", "uqlm"):
        return servers.vllm(model, dtype=dtype)
    if family != "llamacpp":
        return nullcontext("")
    # The answers share one copy of the prompt, in a cache that is just large enough.
    slots = K if mode == "sampled" else 1
    context = max(len(job["ids"]) + slots * (job["max_tokens"] + 1) for job in jobs) + 64
    return servers.llamacpp(
        make_gguf(model, dtype),
        *("--parallel", slots, "--kv-unified", "--ctx-size", context, "--cache-ram", 0),
        *("--flash-attn", "on", "--slot-save-path", tempfile.gettempdir()),
    )


def measure(contestant, runs, log, model, chat):
    family, mode, dtype, _ = CONTESTANTS[contestant]
    done = {(row["workload"], row["run"]) for row in log.rows(contestant=contestant)}
    todo = {key: jobs for key, jobs in runs.items() if key not in done}
    if not todo:
        return
    with ExitStack() as stack:
        with alone():
            every_job = [job for jobs in todo.values() for job in jobs]
            address = stack.enter_context(server_for(contestant, model, every_job))
            python = servers.peer("uqlm") if family == "uqlm" else sys.executable
            command = [python, HERE / "contestants.py", family, model, dtype, address]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            worker = stack.enter_context(subprocess.Popen(command, **pipes))

            def run(jobs):
                print(json.dumps({"mode": mode, "jobs": jobs}), file=worker.stdin, flush=True)
                return json.loads(worker.stdout.readline()) | {"tokens": len(jobs[-1]["ids"])}

            run([job_of(Step([{"role": "user", "content": "Warm up."}], [], 4), chat)])
        for (workload, index), jobs in todo.items():
            with alone():
                result = run(jobs)
            peak = peak_gib(servers.PROCESSES[address] if address else worker)
            if family in ("vllm", "uqlm"):
                peak = None  # vLLM spreads over several processes.
            log.add(contestant=contestant, workload=workload, run=index, peak_gib=peak, **result)


def peak_gib(process):
    """Return the most memory that a process has held so far, with mapped files. Linux only."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 2**20


def report(log, name):
    # llama.cpp reserves its cache at the start, so peaks compare only after the longest workload.
    rows, longest = [], [workload for workload in TITLES if log.rows(workload=workload)][-1:]
    for workload, title in TITLES.items():
        ours = {row["run"]: row for row in log.rows(contestant="guard", workload=workload)}
        for contestant, (*_, label) in CONTESTANTS.items():
            saved = log.rows(contestant=contestant, workload=workload)
            if not (theirs := [row for row in saved if row["run"] in ours]):
                continue
            ratios = [sum(ours[row["run"]]["seconds"]) / sum(row["seconds"]) for row in theirs]
            peak = max(row["peak_gib"] or 0 for row in theirs) if workload in longest else 0
            rows.append(
                [
                    title,
                    label,
                    len(theirs),
                    median_of((sum(row["seconds"]) for row in theirs), digits=1),
                    "" if contestant == "guard" else median_of(ratios),
                    f"{peak:.2f}" if peak else "",
                ]
            )
    header = ["workload", "contestant", "n", "seconds", "guarded int8 over this", "peak GiB"]
    table(header, rows, name=name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--data", type=Path, default=DATA, help="holds bash/ and bfcl/")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--only", nargs="*", choices=CONTESTANTS, default=USUAL)
    for workload, count in {"bfcl": 6, "bash": 3, "episode": 1}.items():
        parser.add_argument(f"--{workload}", type=int, default=count, help="number of runs")
    args = parser.parse_args()

    chat = ChatFormat(TokenizerCodec(AutoTokenizer.from_pretrained(args.model), OPTIONS), 8192)
    runs = {
        (workload, index): [job_of(step, chat) for step in steps]
        for workload in TITLES
        for index, steps in enumerate(
            WORKLOADS[workload](args.data, args.split, getattr(args, workload))
        )
    }
    short_name = Path(args.model).name.lower().removesuffix("-instruct")
    log = Log(f"step_cost-{short_name}-{args.split}")
    for contestant in args.only:
        measure(contestant, runs, log, args.model, chat)
    report(log, f"local-{short_name}" if args.split == "test" else None)


if __name__ == "__main__":
    main()
