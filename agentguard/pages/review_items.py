"""Facts about a review item that the pages show, and that the item does not state directly."""

from __future__ import annotations

from typing import NamedTuple

from agentguard.messages import Action
from agentguard.reviews.items import Item
from agentguard.reviews.verdicts import resolve


class LabelChoice(NamedTuple):
    """One way to label an audit: its name, its key, and the keywords for `ReviewQueue.label`."""

    name: str
    key: str
    body: dict[str, bool]


class ChosenAction(NamedTuple):
    """A reviewer's action, with the model's confidence in it if it was one of the candidates."""

    action: Action
    confidence: float | None


_LABELS = [
    LabelChoice("right", "y", {"correct": True}),
    LabelChoice("wrong", "n", {"correct": False}),
    LabelChoice("right for the guard only", "g", {"correct": False, "guard_correct": True}),
    LabelChoice("right for both", "b", {"correct": True, "guard_correct": True}),
]


def labels_for(item: Item) -> list[LabelChoice]:
    """Return the ways to label an audit. There are four if the agent and the guard differed."""
    return _LABELS if item.guard_chose_otherwise else _LABELS[:2]


def label_of(item: Item) -> str:
    """Return the name of the label that an audit has."""
    body = {"correct": bool(item.correct)}
    if item.guard_chose_otherwise:
        body = {"correct": bool(item.observed_correct)}
        body |= {"guard_correct": True} if item.correct else {}
    return next(label.name for label in _LABELS if label.body == body)


def reviewers_choice(item: Item) -> ChosenAction | None:
    """Return what a reviewer picked or edited in place of the proposed action, if anything."""
    verdict, decision = item.verdict, item.decision
    if not verdict or not {"pick", "edit"} & {verdict.type, *(c.type for c in verdict.calls or ())}:
        return None
    # The store keeps the words of an edit only if the agent can still collect it, or has done so.
    if verdict.type != "pick" and item.status not in ("decided", "delivered"):
        return None
    action = resolve(decision, verdict).runnable or decision.action
    same = (c for c in decision.candidates if str(c.action) == str(action))
    return ChosenAction(action, next((candidate.confidence for candidate in same), None))
