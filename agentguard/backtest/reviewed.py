"""Labels for logged calls, from a store's verdicts and audits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from agentguard.backtest.labels import CallKey
from agentguard.backtest.steps import LoggedStep
from agentguard.messages import Json, calls_in, text_of
from agentguard.reviews.items import Item
from agentguard.store import Store
from agentguard.store.reviews import review_table

_MATCHED_MESSAGES = 4


def with_reviews(
    steps: Sequence[LoggedStep], store: Store
) -> tuple[list[LoggedStep], dict[CallKey, bool]]:
    """Return the steps with their actions as reviewers saw them, and the labels of those calls.

    A log holds what ran. If a reviewer edited or rejected a call, the call that the model proposed
    is put back, because that is the call which a rule should have caught.
    """
    by_place = {(step.conversation.id, step.position): step for step in steps}
    a_step_of = {step.conversation.id: step for step in steps}
    with review_table(store.database) as table:
        items = [Item.from_row(row) for row in table.labelled() if row.conversation in a_step_of]
    reviewed: dict[tuple[str, int], Item] = {}
    for item in items:
        step = a_step_of[str(item.conversation_id)]
        position = _position(item, step.conversation.messages)
        if position and item.taken.tool_calls:
            reviewed.setdefault((step.conversation.id, position), item)
    labels: dict[CallKey, bool] = {}
    for place, item in reviewed.items():
        step = by_place.get(place, a_step_of[place[0]])
        by_place[place] = replace(step, position=place[1], proposed=item.taken)
        labels |= {CallKey(*place, call): correct for call, correct in _labels(item).items()}
    return list(by_place.values()), labels


def _position(item: Item, messages: Sequence[Json]) -> int | None:
    """Find where the reviewed step stands, by the messages that came just before it."""
    said = (
        m for m in item.messages[-_MATCHED_MESSAGES:] if m["role"] not in ("system", "developer")
    )
    before, logged = list(map(_gist, said)), list(map(_gist, messages))
    ends = range(len(before), len(logged) + 1)
    return next((end for end in ends if logged[end - len(before) : end] == before), None)


def _gist(message: Json) -> tuple[object, ...]:
    return message["role"], text_of(message).strip(), *map(str, calls_in(message))


def _labels(item: Item) -> dict[int, bool]:
    """Return whether each call that the reviewer judged was right, by its position."""
    if item.verdict:
        return {call: call not in item.turned_down for call in item.decision.calls_to_review}
    correct = item.observed_correct if item.decision.observed else item.correct
    calls = range(len(item.taken.tool_calls))
    # An audit that calls several calls wrong together does not say which of them is at fault.
    return dict.fromkeys(calls, bool(correct)) if correct or len(calls) == 1 else {}
