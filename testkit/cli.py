"""Running the command line."""

import subprocess
import sys

from typer.testing import CliRunner

from agentguard.cli import build
from testkit import downloads

AGENTGUARD = [sys.executable, "-m", "agentguard.cli"]


def agentguard(*arguments, input=""):
    finished = subprocess.run(
        [*AGENTGUARD, *map(str, arguments)], capture_output=True, text=True, input=input
    )
    downloads.skip_if_offline(finished.stderr)
    return finished


def in_process(*arguments):
    """Run a command without starting Python again. Return what it printed, or raise its error."""
    return CliRunner().invoke(build(), list(map(str, arguments)), catch_exceptions=False).stdout
