"""What the benchmarks share: saved results, a quiet machine, and medians with intervals."""

import fcntl
import importlib
import json
import os
import platform
import random
import shlex
import statistics
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results"
TABLES = RESULTS / "tables"
DATA = HERE.parents[1] / "shared" / "data"

sys.path += [str(HERE.parent / "scripts")]
servers = importlib.import_module("servers")


class Log:
    """One JSON line for each measurement, so that a rerun skips what is done."""

    def __init__(self, name):
        RESULTS.mkdir(exist_ok=True)
        self.path = RESULTS / f"{name}.jsonl"

    def rows(self, **match):
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [row for row in map(json.loads, lines) if match.items() <= row.items()]

    def add(self, **row):
        with self.path.open("a") as file:
            print(json.dumps(row), file=file)


@contextmanager
def alone():
    """Benchmarks take turns, and start only when nothing else is using the cores."""
    RESULTS.mkdir(exist_ok=True)
    time.sleep(0.2)  # Lets another that is waiting take its turn.
    with (RESULTS / "turn.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        while psutil.cpu_percent(0.3) > 25:
            pass
        yield


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def median_of(values, unit="", digits=2):
    """A median with its 95% bootstrap interval. For a handful of values that is their range."""
    rng, values = random.Random(0), list(values)
    middle = f"{statistics.median(values):.{digits}f}{unit}"
    if len(values) == 1:
        return middle
    medians = sorted(statistics.median(rng.choices(values, k=len(values))) for _ in range(400))
    return f"{middle} ({medians[9]:.{digits}f} to {medians[-10]:.{digits}f})"


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def table(header, rows, name=None):
    """Print a table. A table with a name is also saved, for `publish.py` to put into the docs."""
    print(markdown(header, rows))
    if name:
        summary = {
            "command": shlex.join(
                os.path.basename(a) if os.path.exists(a) else a for a in sys.argv
            ),
            "date": date.today().isoformat(),
            "machine": machine(),
            "header": list(header),
            "rows": [list(map(str, row)) for row in rows],
        }
        TABLES.mkdir(parents=True, exist_ok=True)
        (TABLES / f"{name}.json").write_text(json.dumps(summary, ensure_ascii=False) + "\n")


def table_by_size(name, title, sizes, measure, digits=1):
    """Print a table with a column for each size. `measure(size)` yields labels and values."""
    rows = defaultdict(list)
    for size in sizes:
        for label, value in measure(size):
            rows[label].append(f"{value:.{digits}f}")
    header = [title, *(f"{size:,}" for size in sizes)]
    table(header, [[label, *row] for label, row in rows.items()], name)


def machine():
    """Describe this machine. Its vector instructions decide how fast a model runs."""
    path = Path("/proc/cpuinfo")
    flags = path.read_text().split() if path.exists() else []
    named = [flag for flag in ("avx2", "avx512_vnni", "avx512_bf16") if flag in flags]
    processor = " ".join([platform.machine(), *named])
    return f"{psutil.cpu_count()} cores, {processor}, Python {platform.python_version()}"
