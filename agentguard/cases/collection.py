"""Turning a store's reviewed steps into cases."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, zip_longest
from typing import NamedTuple

from agentguard.cases.file import Call, CaseFile, ReviewedCase
from agentguard.cases.grading import grade
from agentguard.errors import InputError
from agentguard.messages import Json, Toolbox, ToolCall, text_of
from agentguard.reviews.answers import EDITED, REJECTED, short_answer
from agentguard.reviews.items import Item
from agentguard.reviews.verdicts import resolve
from agentguard.store import Store
from agentguard.store.conversations import read_stored
from agentguard.store.database import batches
from agentguard.store.profiles import write_positions
from agentguard.store.reviews import review_table
from agentguard.traces import Step
from agentguard.traces.conversation import digest, instructs

LIMIT = 50

_FROM_EARLIER_REVIEWS = {"held_before", "rejected", "reviews_unknown"}
"""Signals that come from the review queue, which a run of cases does not have."""


class Added(NamedTuple):
    """The cases that `add_cases` added, and how many reviews it left out for each reason."""

    cases: list[ReviewedCase]
    left_out: Counter[str]


class _UnusableError(Exception):
    """A review cannot become a case. The message completes "Left out 3 reviews where ..."."""


def add_cases(
    path: str | os.PathLike[str],
    store: Store | str | os.PathLike[str] | None = None,
    *,
    agent: str | None = None,
    since: float = 0,
    limit: int = LIMIT,
) -> Added:
    """Add the latest reviewed steps to a file of cases. The file's own cases stay as they are.

    Mistakes and accepted steps are taken in turn, so that an agent which never writes cannot pass.
    The cases are masked as the store is.

    Args:
        path: The file, which is created if it does not exist.
        store: A `Store`, a SQLite file's path or a PostgreSQL URL. By default, AGENTGUARD_STORE.
        agent: Only this agent's steps.
        since: Only steps from this time on, in seconds since 1970.
        limit: How many of the latest steps to take, including those that the file has already.

    Raises:
        InputError: The file would hold no case, or the steps are those of several agents.
    """
    if limit < 1:
        raise InputError(f"limit is {limit}: use 1 or more.")
    file = CaseFile.load(path) if os.path.exists(path) and os.path.getsize(path) else CaseFile()
    store, added = Store.of(store), Added([], Counter())
    known, ids = {_content(case) for case in file.cases}, {case.id for case in file.cases}
    taken, agents = set[str](), set[str]()
    for item, step, tools in _reviewed_steps(store, agent, since):
        try:
            case, system = _case_of(item, step, tools)
        except _UnusableError as reason:
            added.left_out[str(reason)] += 1
            continue
        agents.add(item.agent or "(unnamed)")
        taken.add(content := _content(case))
        if content not in known and case.id not in ids:
            known.add(content)
            added.cases.append(case)
            file.tools.setdefault(case.tools, tools)
            if case.instructions:
                file.instructions.setdefault(case.instructions, system)
        if len(taken) == limit:
            break
    if len(agents) > 1:
        raise InputError(
            f"The reviews are those of several agents ({', '.join(sorted(agents))}), and a file "
            "tests one: name it with agent= or --agent."
        )
    file.cases += added.cases
    if not file.cases:
        why = "".join(f" Left out: {n:,} where {cause}." for cause, n in added.left_out.items())
        raise InputError(f"The store has no verdict or labelled audit to make a case of.{why}")
    file.save(path)
    return added


def _content(case: ReviewedCase) -> str:
    """Return a digest that is the same for two reviews of the same step with the same answer."""
    return digest(case.model_dump(mode="json", include={"messages", "right", "wrong"}))


def _reviewed_steps(
    store: Store, agent: str | None, since: float
) -> Iterator[tuple[Item, Step | None, list[Json]]]:
    """Yield each judged item with its recorded step and its conversation's tools."""
    with review_table(store.database) as table:
        mistakes, accepted = (table.judged_ids(kind, since, agent) for kind in (True, False))
    for ids in batches(filter(None, chain(*zip_longest(mistakes, accepted))), LIMIT):
        with review_table(store.database) as table:
            items = {row.id: Item.from_row(row) for row in table.masked(ids)}
        with store.database.transaction() as connection:
            stored = read_stored(connection, {str(i.conversation_id) for i in items.values()})
        for item in filter(None, map(items.get, ids)):
            # An item's own messages are shortened for the reviewer, so read the whole step.
            own = stored.get(str(item.conversation_id))
            step = next((step for step in own.steps() if step.id == item.id), None) if own else None
            yield item, step, (own and own.conversation.extras.get("tools")) or []


def _case_of(item: Item, step: Step | None, tools: list[Json]) -> tuple[ReviewedCase, str]:
    """Return the item as a case, and the text of its system message."""
    decision = item.decision
    if not (decision.action.tool_calls or item.taken.tool_calls):
        raise _UnusableError("the action is a text, which has no one right wording")
    if decision.objections and decision.objections.keys() <= _FROM_EARLIER_REVIEWS:
        raise _UnusableError("the step was stopped only because of an earlier review")
    review, right, wrong = _verdict(item) if item.verdict else _label(item)
    if step is None or not step.inputs:
        raise _UnusableError("the step's messages are not in the store")
    toolbox = Toolbox(tools)
    if any(call.name not in toolbox.schemas for action in right for call in action):
        raise _UnusableError("the store lacks the definition of the right tool")
    messages = [*step.system, *step.inputs]
    start = next((at for at, message in enumerate(messages) if not instructs(message)), 0)
    system = "\n\n".join(map(text_of, messages[:start]))
    notes = (
        (part.message for part in (item.verdict, *(item.verdict.calls or ())))
        if item.verdict
        else ()
    )
    case = ReviewedCase(
        id=item.id[:12],
        review=review,
        note=" ".join(filter(None, notes)) or None,
        conversation=item.conversation_id,
        time=datetime.fromtimestamp(int(item.created), UTC),
        right=right,
        # Masking can make an edit look like the call that it replaced.
        wrong=[action for action in wrong if action not in right],
        baseline="wrong",
        instructions=digest(system)[:8] if system else None,
        tools=digest(tools)[:8],
        messages=messages[start:],
    )
    case.baseline = grade(case, decision, toolbox.meaning)[0]
    return case, system


Answer = tuple[str, list[list[Call]], list[list[Call]]]
"""What the reviewer did, the right actions and the wrong ones."""


def _verdict(item: Item) -> Answer:
    decision, verdict = item.decision, item.verdict
    assert verdict
    if verdict.automatic:
        raise _UnusableError("no person gave the verdict")
    types = {verdict.type, *(call.type for call in verdict.calls or ())}
    if "edit" in types and item.status != "delivered":
        raise _UnusableError("the edit never reached the agent, so the store has no masked copy")
    resolution = resolve(decision, verdict)
    letters = short_answer(decision, verdict, resolution.turned_down)
    review = "edited" if EDITED in letters else "rejected" if REJECTED in letters else "approved"
    allowed = resolution.runnable.tool_calls if resolution.runnable else []
    wrong = [decision.action.tool_calls[at] for at in resolution.turned_down]
    return review, _actions(item, allowed), _actions(item, wrong)


def _label(item: Item) -> Answer:
    judged = [(item.decision.action, item.correct)]
    if item.guard_chose_otherwise:
        judged.append((item.taken, item.observed_correct))
    right, wrong = (
        [
            calls
            for action, label in judged
            if label is wanted
            for calls in _actions(item, action.tool_calls)
        ]
        for wanted in (True, False)
    )
    return f"audited {'right' if judged[-1][1] else 'wrong'}", right, wrong


def _actions(item: Item, calls: Sequence[ToolCall]) -> list[list[Call]]:
    """Return the calls as one action, or as none, without the look-ups that went beside writes."""
    proposed, writes = item.decision.action.tool_calls, write_positions(item.decision)
    look_ups = {call.name for at, call in enumerate(proposed) if at not in writes}
    kept = [Call(name=c.name, arguments=c.arguments) for c in calls if c.name not in look_ups]
    return [kept] if kept else []
