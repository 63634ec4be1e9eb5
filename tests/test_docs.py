"""The manual: its examples run and print what the pages show, and its reference is up to date.

A page's blocks run in order, in one empty folder, against the practice model.

- A block whose first line is a comment such as `# agent.py` is saved as that file.
- Any other `python` block runs, and keeps its names for the next. A `bash` block runs in a shell.
  `py` and `sh` blocks do not run.
- A `text` block straight after one of those is its output. `...` there stands for any text.
- The comment `<!-- a reviewer approves -->` before a block approves the review that it waits for.
"""

import os
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import reference

from agentguard import ReviewQueue
from agentguard_openai import practice
from testkit import ROOT
from testkit.provider import served

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(
    r"^(<!-- a reviewer approves -->\n)?```(\w+)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?",
    re.DOTALL | re.MULTILINE,
)
FILE = re.compile(r"# (\w+\.(?:py|toml))\n")


@pytest.fixture
def new_project(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    with served(practice.build_app()) as url:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", "practice")
        yield


def approve_the_next_review():
    queue, deadline = ReviewQueue("agentguard.db"), time.monotonic() + 300
    while not (pending := queue.pending()) and time.monotonic() < deadline:
        time.sleep(0.1)
    queue.decide(pending[0].id, "approve", reviewer="reader")


def run_in_shell(commands):
    if not shutil.which("bash"):
        pytest.skip("bash is not installed")
    finished = subprocess.run(
        ["bash", "-ec", commands], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def matches(printed, shown):
    parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.fullmatch(".*".join(parts), " ".join(printed.split()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_examples_print_what_it_shows(page, request, capsys):
    blocks, names = BLOCK.findall(page.read_text("utf-8")), {"__name__": "__main__"}
    for is_approved, language, code, shown in blocks:
        if not (file := FILE.match(code)) and language not in ("python", "bash"):
            continue
        request.getfixturevalue("new_project")
        if file:
            Path(file[1]).write_text(code, "utf-8")
            continue
        if is_approved:
            threading.Thread(target=approve_the_next_review, daemon=True).start()
        if language == "bash":
            printed = run_in_shell(code)
        else:
            exec(compile(code, page.name, "exec"), names)
            printed = capsys.readouterr().out
        assert not shown or matches(printed, shown), f"{code}\nprinted:\n{printed}"


def test_the_reference_says_what_the_code_says():
    stale = [
        path.name for path, text in reference.pages().items() if path.read_text("utf-8") != text
    ]
    assert not stale, "Run `make docs`."
