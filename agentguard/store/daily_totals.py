"""Each day's totals of steps and of tokens, which the report adds up. Days are in UTC."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, Table, cast, func, select

from agentguard.models.charges import COUNTS
from agentguard.risk import Decision
from agentguard.store.agents import by_agent
from agentguard.store.database import upsert
from agentguard.store.profiles import add_profiles
from agentguard.store.retention import DAY
from agentguard.store.schema import daily_steps, daily_tokens, decisions, hours, uncounted
from agentguard.traces.conversation import as_id

SIZE_STEP = 8000
"""Requests are grouped by their prompt's length in steps of this many tokens, because some models
charge more for every token of a long prompt."""
UNSEEN = "(the caller of Guard.check)"
"""Stands for the model that chose an action which the guard only checked."""

_TOKEN_SUMS = (*COUNTS, "cost")


class Scope(NamedTuple):
    """The days from `first` to `last`, counted from 1970, and one agent or else all."""

    first: int
    last: int
    agent: str | None


def add_to_days(
    connection: Connection, steps: Sequence[tuple[float, Decision]], profiles: Sequence[int]
) -> None:
    """Add steps, each a time and a decision, to the totals. `profiles` has each one's profile."""
    counted: dict[Any, Counter[str]] = defaultdict(Counter)
    tokens: dict[Any, Counter[str]] = defaultdict(Counter)
    for (time, decision), profile in zip(steps, profiles, strict=True):
        day = int(time // DAY), decision.agent or ""
        own: Any = {"steps": 1, "audits": int(decision.sampled), "seconds": decision.usage.seconds}
        counted[*day, profile].update(own)
        size = 0
        for payer, model, spent in _spending(decision):
            prompt = spent["prompt_tokens"]
            has_tokens = prompt or spent["completion_tokens"]
            basis = "stated" if spent["cost"] is not None else "tokens" if has_tokens else "nothing"
            # Further samples from the agent's own request have no request, and share its prompt.
            if spent["requests"]:
                size = max(prompt - 1, 0) // (SIZE_STEP * spent["requests"])
            key = *day, decision.observed is not None, payer, as_id(model), basis, size
            tokens[key].update({name: spent[name] or 0 for name in _TOKEN_SUMS})
    for table, totals in ((daily_steps, counted), (daily_tokens, tokens)):
        names = table.primary_key.columns.keys()
        rows = [dict(zip(names, key, strict=True)) | totals[key] for key in sorted(totals)]
        upsert(connection, table, rows, add=True)


def _spending(decision: Decision) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield the payer, the model and the counts of everything that a step spent."""
    usage, charges = decision.usage, decision.usage.charges
    nothing = dict.fromkeys(COUNTS, 0) | {"cost": None}
    for charge in charges:
        yield charge.payer, charge.model or decision.model, vars(charge)
    if decision.basis == "given":
        yield "agent", UNSEEN, nothing | {"requests": 1}
        return
    # A model that the guard decodes itself sends no bill, and the first release kept none.
    rest = {
        name: max(getattr(usage, name, 0) - sum(getattr(charge, name) for charge in charges), 0)
        for name in COUNTS
    }
    if all(charge.payer == "guard" for charge in charges):
        is_plain = usage.samples <= 1 and usage.requests <= 1 and not decision.guarded
        yield "agent" if is_plain else "both", decision.model, nothing | rest
    elif rest["prompt_tokens"] or rest["completion_tokens"]:
        yield "guard", str(decision.settings.get("scorer") or decision.model), nothing | rest


def count_earlier_steps(connection: Connection, limit: int) -> int:
    """Add to the totals up to `limit` steps from before they were kept, and return how many.

    The caller must hold the store's exclusive lock.
    """
    ids = connection.scalars(select(uncounted.c.id).limit(limit)).all()
    query = select(decisions.c.time, decisions.c.body).where(decisions.c.id.in_(ids))
    steps = [(time, Decision.model_validate(body)) for time, body in connection.execute(query)]
    add_to_days(connection, steps, add_profiles(connection, (decision for _, decision in steps)))
    connection.execute(uncounted.delete().where(uncounted.c.id.in_(ids)))
    return len(ids)


def has_earlier_steps(connection: Connection) -> bool:
    """Return whether `count_earlier_steps` has anything left to do."""
    return connection.scalar(select(uncounted.c.id).limit(1)) is not None


def steps_by_profile(connection: Connection, scope: Scope) -> Sequence[Any]:
    """Return the `steps`, `audits` and `seconds` of each `profile` and `agent`."""
    return _totals(connection, daily_steps, scope, "profile", "agent")


def tokens_by_day(connection: Connection, scope: Scope) -> Sequence[Any]:
    """Return the rows of the table `daily_tokens`, added up over the agents."""
    keys = "day", "observed", "payer", "model", "basis", "size"
    return _totals(connection, daily_tokens, scope, *keys)


def days_with_steps(connection: Connection, scope: Scope) -> tuple[int | None, int | None]:
    """Return the first and the last day in the scope on which a step was recorded."""
    day, own = daily_steps.c.day, _within(daily_steps, scope)
    first = connection.scalar(select(func.min(day)).where(own))
    return first, connection.scalar(select(func.max(day)).where(own))


def steps_left_out(connection: Connection, scope: Scope) -> int:
    """Return how many steps of any agent were recorded in these days, but are not counted."""
    is_within = hours.c.hour.between(24 * scope.first, 24 * scope.last + 23)
    recorded = connection.scalar(select(func.sum(hours.c.decisions)).where(is_within))
    own = _within(daily_steps, scope._replace(agent=None))
    counted = connection.scalar(select(func.sum(daily_steps.c.steps)).where(own))
    return max(int(recorded or 0) - int(counted or 0), 0)


def _totals(connection: Connection, table: Table, scope: Scope, *names: str) -> Sequence[Any]:
    keys = [table.c[name] for name in names]
    # PostgreSQL's sum of integers is a decimal, unless it is cast back.
    sums = (
        cast(func.sum(column), column.type).label(column.name)
        if isinstance(column.type, BigInteger)
        else func.sum(column).label(column.name)
        for column in table.c
        if not column.primary_key
    )
    query = select(*keys, *sums).where(_within(table, scope)).group_by(*keys)
    return connection.execute(query).all()


def _within(table: Table, scope: Scope) -> ColumnElement[bool]:
    return table.c.day.between(scope.first, scope.last) & by_agent(table, scope.agent)
