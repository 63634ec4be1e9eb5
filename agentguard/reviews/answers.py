"""A verdict in short: one letter for each call under review, which SQL can count by."""

from __future__ import annotations

from collections.abc import Collection

from agentguard.reviews.verdicts import Verdict
from agentguard.risk import Decision

APPROVED, EDITED, REJECTED = "a", "e", "r"


def short_answer(decision: Decision, verdict: Verdict, turned_down: Collection[int]) -> str:
    """Return a text such as "ar" for two calls. An automatic verdict judges none, and gives "".

    Picking another candidate counts as an edit, and answering in a call's place as a rejection.
    """
    positions = decision.calls_to_review or [0]
    types: list[str] = [call.type for call in verdict.calls or ()]
    types = types or [verdict.type] * len(positions)
    letters = (
        APPROVED if at not in turned_down else REJECTED if type in ("reject", "respond") else EDITED
        for at, type in zip(positions, types, strict=False)
    )
    return "" if verdict.automatic else "".join(letters)
