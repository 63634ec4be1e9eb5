"""Where a response tree's branches go on the page."""

from __future__ import annotations

from typing import Any

from agentguard.uncertainty import ResponseTree

_ROW = 30
_LINK = 46
_CHARACTER = 7.3
_LABEL = 34
_MOST_SEGMENTS = 150


def tree_layout(tree: ResponseTree) -> dict[str, Any]:
    """Return the nodes of a response tree with their coordinates, and the drawing's size.

    The likeliest path runs straight across, and each other branch drops to a row of its own.
    """
    likely = sorted((s.probability for s in tree.segments), reverse=True)[:_MOST_SEGMENTS]
    nodes: dict[int | None, dict[str, Any]] = {None: {"end": 0, "y": _ROW / 2, "path": ""}}
    continued: set[int | None] = set()
    rows = 0
    for index, segment in enumerate(tree.segments):
        if segment.probability < likely[-1] or segment.parent not in nodes:
            continue
        parent = nodes[segment.parent]
        rows += segment.parent in continued
        continued.add(segment.parent)
        text = segment.text.replace("\n", "\u21b5")
        label = text if len(text) <= _LABEL else f"{text[:8]}\u2026{text[9 - _LABEL :]}"
        label += " \u220e" * segment.finished
        x = parent["end"] + _LINK
        nodes[index] = {
            "from": (parent["end"], parent["y"]),
            "x": x,
            "y": (rows + 0.5) * _ROW,
            "end": round(x + _CHARACTER * (len(label) + 5) + 14),
            "label": label,
            "path": parent["path"] + segment.text,
            "probability": segment.probability,
        }
    width = max(node["end"] for node in nodes.values())
    return {"nodes": list(nodes.values())[1:], "width": width + 4, "height": (rows + 1) * _ROW}
