"""What the cache on disk saves: the time to load a model in int8, and to take the first step.

Each start is a new process. The first finds an empty cache, and the later ones find what it left.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

from harness import DATA, alone, table, timed
from workloads import bfcl


def start(name, index):
    """Load the model, and decide one request with the tools of eight BFCL tasks."""
    began = time.perf_counter()
    from agentguard import Guard
    from agentguard.models.local import LocalModel

    imported = time.perf_counter() - began
    loaded, model = timed(LocalModel, name, dtype="int8")
    steps = [step for (step,) in bfcl(DATA, "test", 8)]
    tools = {tool["function"]["name"]: tool for step in steps for tool in step.tools}
    guard = Guard(model, seed=0, max_tokens=128)
    decided, decision = timed(guard.decide, steps[index].messages, list(tools.values()))
    print(json.dumps([decision.usage.prompt_tokens, imported, loaded, decided]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--start", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.start is not None:
        start(args.model, args.start)
        return
    from huggingface_hub.constants import HF_HOME

    rows = []
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"XDG_CACHE_HOME": empty, "HF_HOME": HF_HOME}
        for index, label in enumerate(["first", "second", "third"]):
            command = [sys.executable, __file__, "--model", args.model, "--start", str(index)]
            with alone():
                tokens, *seconds = json.loads(subprocess.check_output(command, env=environment))
            rows.append([label, tokens, *(f"{value:.1f}" for value in seconds)])
    header = ["start", "prompt tokens", "seconds to import", "to load", "for the first step"]
    table(header, rows, name="local-restart")


if __name__ == "__main__":
    main()
