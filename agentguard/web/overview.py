"""Totals over a period, and the goals with their rates."""

from __future__ import annotations

import math
import time
from collections import Counter
from typing import Any

from sqlalchemy import Connection, func, select

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.store import Store
from agentguard.store.database import rows_in
from agentguard.store.schema import conversations, findings, goals, hours
from agentguard.traces.conversation import plain

_HOUR = 3600
_BARS = 28
_WORST = 8
_MAX_NAME = 100


def overview(store: Store, days: float | None) -> Json:
    """`days` is 0 for all time. Without it, a week if anything happened in it."""
    now, moment = time.time(), conversations.c.time
    with store.database.transaction() as connection:
        first, last = (connection.scalar(select(end(moment))) for end in (func.min, func.max))
        days = (7 if last is None or now - last < 7 * 24 * _HOUR else 0) if days is None else days
        end = math.floor((now if days else last or now) / _HOUR) + 1
        span = math.ceil(days * 24) if days else end - math.floor((first or now) / _HOUR)
        width = math.ceil(max(span, 12) / _BARS)
        start = end - max(span, 12)
        by_hour = connection.execute(select(hours).where(hours.c.hour >= start)).mappings().all()
        series = []
        for hour in range(start, end, width):
            within = (moment >= hour * _HOUR) & (moment < (hour + width) * _HOUR)
            count = connection.scalar(select(func.count()).where(within))
            own = _rates([row for row in by_hour if hour <= row["hour"] < hour + width])
            series.append({"time": hour * _HOUR, "conversations": count, **own})
        listed = _goals(connection, start * _HOUR)
    finished, settled = (sum(goal[name] for goal in listed) for name in ("finished", "settled"))
    return {
        "days": days,
        "is_empty": last is None,
        "conversations": sum(bar["conversations"] or 0 for bar in series),
        **_rates(by_hour),
        "completion": finished / settled if settled else None,
        "series": series,
        "goals": listed[:_WORST],
    }


def _rates(rows: Any) -> Json:
    def total(name: str) -> Any:
        return sum(row[name] for row in rows)

    def share(part: str, whole: str) -> float | None:
        return total(part) / total(whole) if total(whole) else None

    return {
        **{name: total(name) for name in ("decisions", "guarded", "escalations", "tokens")},
        "escalation_rate": share("escalations", "decisions"),
        "confidence": share("confidence", "measured"),
        "tokens_each": share("tokens", "decisions"),
        "samples_each": share("samples", "decisions"),
        "seconds_each": share("seconds", "decisions"),
    }


def goal_names(connection: Connection) -> dict[int, str]:
    query = (
        select(goals.c.id, goals.c.name).where(goals.c.merged_into.is_(None)).order_by(goals.c.name)
    )
    return {row.id: row.name for row in connection.execute(query)}


def _goals(connection: Connection, since: float = 0) -> list[Json]:
    counts: dict[int, Counter[str]] = {}
    kinds = findings.c.goal, findings.c.status
    query = select(*kinds, func.count().filter(findings.c.time >= since)).group_by(*kinds)
    for goal, status, count in connection.execute(query):
        counts.setdefault(goal, Counter())[status] = count
    listed: list[Json] = []
    for id, name in goal_names(connection).items():
        own = counts.get(id, Counter())
        settled = own["finished"] + own["unfinished"] + own["handed off"]
        settled *= not own["unknown"]  # With no model of endings, only hand-offs would count.
        if own.total():
            listed.append(
                {
                    "id": id,
                    "name": name,
                    "conversations": own.total(),
                    "finished": own["finished"] if settled else 0,
                    "unfinished": own["unfinished"],
                    "handed_off": own["handed off"],
                    "settled": settled,
                    "completion": own["finished"] / settled if settled else None,
                }
            )
    return sorted(listed, key=lambda goal: (-goal["unfinished"], -goal["conversations"]))


def goal_table(store: Store) -> Json:
    analysis = store.document("analysis") or {"goals": [], "created": None, "notes": []}
    measured = {goal["id"]: goal for goal in analysis["goals"]}
    with store.database.transaction() as connection:
        listed = _goals(connection)
        ids = [id for goal in measured.values() for id in goal["example_ids"]]
        query = select(conversations.c.id, conversations.c.opening)
        openings = {r.id: r.opening for r in rows_in(connection, query, conversations.c.id, ids)}
        merges = connection.execute(select(goals).where(goals.c.merged_into.is_not(None))).all()
    for merge in merges:
        if (absorbed := measured.get(merge.id)) and (heir := measured.get(merge.merged_into)):
            heir["escalations"] += absorbed["escalations"]
            heir["confidence"] = None  # A mean over both needs the next analysis.
    for goal in listed:
        own = measured.get(goal["id"], {})
        goal |= {name: own.get(name) for name in ("x", "y", "confidence", "escalations", "is_new")}
        examples = (id for id in own.get("example_ids", ()) if id in openings)
        goal["examples"] = [{"id": id, "opening": openings[id]} for id in examples]
    return {"analysed": analysis["created"], "notes": analysis["notes"], "goals": listed}


def change_goal(store: Store, id: int, name: str | None, merge_into: int | None) -> None:
    with store.database.exclusive() as connection:
        names = goal_names(connection)
        if id not in names or merge_into == id or merge_into not in (None, *names):
            raise InputError("That goal does not exist, or has been merged: reload the list.")
        if name is not None:
            if not 0 < len(name.strip()) <= _MAX_NAME:
                raise InputError(f"A goal's name must have 1 to {_MAX_NAME} characters.")
            connection.execute(
                goals.update().filter_by(id=id).values(name=plain(name.strip()), renamed=True)
            )
        if merge_into is not None:
            absorbed = (goals.c.id == id) | (goals.c.merged_into == id)
            connection.execute(goals.update().where(absorbed).values(merged_into=merge_into))
            connection.execute(findings.update().filter_by(goal=id).values(goal=merge_into))
