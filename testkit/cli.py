"""The command line, run in a process of its own."""

import subprocess
import sys

AGENTGUARD = [sys.executable, "-m", "agentguard.cli"]


def agentguard(*arguments, input=""):
    return subprocess.run(
        [*AGENTGUARD, *map(str, arguments)], capture_output=True, text=True, input=input
    )
