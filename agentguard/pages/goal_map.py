"""Laying out the map of goals: a bubble for each goal, and labels that cover nothing else."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from agentguard.messages import Json
from agentguard.triage.tally import NO_REQUEST

WIDTH = 1000
_LONGEST_LABEL = 34
_MOST_LABELS = 40
_LETTER = 7
"""The width of a Latin letter in the map's font, with a little to spare."""
_LINE = 15


class Box(NamedTuple):
    """A rectangle, given by its middle and by half of its width and height."""

    x: float
    y: float
    half_width: float
    half_height: float

    def overlaps(self, other: Box) -> bool:
        """Whether the two rectangles share any point."""
        return (
            abs(self.x - other.x) < self.half_width + other.half_width
            and abs(self.y - other.y) < self.half_height + other.half_height
        )


def map_layout(goals: Sequence[Any]) -> Json:
    """Return the map's `height`, its `bubbles` and its `labels`, for the template to draw.

    Each goal has the fields of a `GoalSummary`. The largest goals are labelled first, and a goal
    with no free space around it gets no label.
    """
    placed = [g for g in map(dict, goals) if g["x"] is not None and g["id"] != NO_REQUEST]
    placed.sort(key=lambda goal: -goal["conversations"])
    height = 130 if len(placed) < 4 else 390 if len(placed) < 40 else 560
    largest, bubbles = min(27, 130 / max(1, len(placed)) ** 0.5), []
    for goal in placed:
        radius = round(3 + largest * (goal["conversations"] / placed[0]["conversations"]) ** 0.5, 1)
        x, y = round(130 + 740 * goal["x"]), round(50 + (height - 100) * goal["y"])
        bubbles.append((goal, Box(x, y, radius, radius)))
    taken, labels = [box for _, box in bubbles], []
    for goal, bubble in bubbles[:_MOST_LABELS]:
        name = goal["name"]
        text = name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"
        for box in _places_around(bubble, text):
            if abs(box.x - WIDTH / 2) + box.half_width <= WIDTH / 2 and not any(
                map(box.overlaps, taken)
            ):
                taken.append(box)
                labels.append((text, box))
                break
    return {"height": height, "bubbles": bubbles, "labels": labels}


def _places_around(bubble: Box, text: str) -> Iterator[Box]:
    """Yield the boxes in which a label could stand: below, above, right and left of its bubble."""
    half = sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text) * _LETTER / 2
    across, down = bubble.half_width + half + 3, bubble.half_height + _LINE / 2 + 2
    for right, below in ((0, down), (0, -down), (across, 0), (-across, 0)):
        yield Box(round(bubble.x + right), round(bubble.y + below), half, _LINE / 2)
