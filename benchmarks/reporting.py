"""The report, cases and export at three sizes of store, on SQLite and PostgreSQL.

python benchmarks/reporting.py [CONVERSATIONS ...]

A real guard records 500 conversations of three steps, and a reviewer answers them. SQL then copies
those rows, each copy a day earlier than the last, until the store has its size.
"""

import json
import statistics
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from itertools import islice
from pathlib import Path

import httpx2
from harness import alone, table, timed
from sqlalchemy import select

from agentguard import Guard, ScriptedModel, Store
from agentguard.cases import add_cases, run_cases
from agentguard.report import build_report
from agentguard.reviews.export import exported
from agentguard.store import schema
from testkit.cli import agentguard
from testkit.dashboard import OPERATOR, serving
from testkit.postgres import Postgres
from testkit.reports import busy_shop

SIZES = (1000, 10_000, 100_000)
RECORDED = 500
DAY = 86_400
COPIED = ("conversations", "transcripts", "appended", "decisions", "reviews")
TOTALS = ("hours", "daily_steps", "daily_tokens")
SHIFTS = dict.fromkeys(("time", "started", "ended", "created", "decided", "deadline"), DAY)
SHIFTS |= {"day": 1, "hour": 24}


def recorded_rows(folder):
    """Record the conversations once, and return the rows of each table."""
    with closing(Store(folder / "recorded.db")) as store:
        busy_shop(store, RECORDED * 3 // 5, "billing")
        busy_shop(store, RECORDED // 5, "returns", audit_rate=0.2)
        busy_shop(store, RECORDED // 5, "trial", mode="observe")
        with store.database.transaction() as connection:
            tables = (schema.metadata.tables[name] for name in (*COPIED, *TOTALS, "profiles"))
            return {t: connection.execute(select(t)).mappings().all() for t in tables}


def grow(store, rows, first, last):
    """Add the copies from `first` up to `last`. Copy 0 is the recorded rows themselves."""
    with store.database.transaction() as connection:
        for own, recorded in rows.items():
            source = f"recorded_{own.name}"
            if not first:
                connection.execute(own.insert(), list(map(dict, recorded)))
                connection.exec_driver_sql(f"CREATE TABLE {source} AS SELECT * FROM {own.name}")
            if own.name == "profiles":
                continue
            names = [column.name for column in own.c if column.name in recorded[0]]
            for copy in range(first or 1, last):
                values = [
                    f"'{copy:03}-' || {name}"
                    if name in ("id", "conversation")
                    else f"{name} - {copy * SHIFTS[name]}"
                    if name in SHIFTS
                    else name
                    for name in names
                ]
                connection.exec_driver_sql(
                    f"INSERT INTO {own.name} ({', '.join(names)}) "
                    f"SELECT {', '.join(values)} FROM {source}"
                )
        if not store.database.path:
            connection.exec_driver_sql("ANALYZE")  # A server would have done so by itself.


def median(function, *arguments, runs=5, **options):
    return statistics.median(timed(function, *arguments, **options)[0] for _ in range(runs))


def measure(store, folder, size):
    """Yield the name and the seconds of each feature."""
    report = build_report(store)
    assert report.enforced.steps + report.observed.steps == 3 * size
    with serving(store) as url, httpx2.Client(base_url=url, headers=OPERATOR) as web:
        pages = {"all time": "", "30 days": "?days=30", "one agent": "?agent=billing"}
        for name, query in pages.items():
            page = f"/report{query}"
            yield f"The page, {name}", median(lambda p=page: web.get(p).raise_for_status())
    yield "`build_report`", median(build_report, store)
    seconds, done = timed(agentguard, "report", "--json", "--store", store.location)
    assert json.loads(done.stdout)["enforced"]["steps"] == report.enforced.steps
    yield "`agentguard report --json`, with Python's start", seconds
    file = folder / "cases.json"
    file.unlink(missing_ok=True)
    yield "`add_cases`, 50 cases", timed(add_cases, file, store, agent="billing")[0]
    guard = Guard(ScriptedModel(lambda prompt: "No."))
    yield "`run_cases`, those, on a scripted model", timed(run_cases, guard, file)[0]
    records = exported(store, store.conversations(), None, False)
    yield "Export with reviews, 1,000 conversations", timed(list, islice(records, 1000))[0]


def main(sizes):
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as name, Postgres() as postgres:
        folder = Path(name)
        rows = recorded_rows(folder)
        places = {"SQLite": folder / "store.db", "PostgreSQL": postgres.new_database()}
        for kind, location in places.items():
            with closing(Store(location)) as store:
                for before, size in zip((0, *sizes), sizes, strict=False):
                    grow(store, rows, before // RECORDED, size // RECORDED)
                    with alone():
                        for feature, seconds in measure(store, folder, size):
                            times[feature, kind].append(f"{1000 * seconds:,.0f}")
    header = ["milliseconds, by conversations", "store", *(f"{size:,}" for size in sizes)]
    table(header, [[*key, *row] for key, row in times.items()], name="report-sizes")


if __name__ == "__main__":
    main(sorted(map(int, sys.argv[1:])) or SIZES)
