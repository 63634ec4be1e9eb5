"""From labels, wherever they are kept, to a calibration."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from sqlalchemy import func, select

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.reviews import ReviewQueue
from agentguard.risk import Decision, learn_then_test
from agentguard.risk.calibration import Calibration, Label, Setup
from agentguard.store import Store
from agentguard.store.schema import reviews
from agentguard.traces.formats.labels import read_facts, truth

_SPELLINGS = {
    "confidence": "confidence score",
    "correct": "correct right label success",
    "conversation": "conversationid conversation sessionid threadid",
    "model": "model",
    "basis": "basis",
}
_LATEST = 50

Source = Store | str | os.PathLike[str] | Label | tuple[Decision | float, bool]


def calibrate(
    labels: Store | str | os.PathLike[str] | Iterable[Source], risk: float, certainty: float = 0.9
) -> Calibration:
    """The lowest threshold at which at most `risk` of the writes that run unasked are wrong.

    `labels` is a store, a file, or any number of these and of (decision, correct) pairs.
    A confidence can stand for a decision.
    """
    if not isinstance(labels, Store):
        sources = [labels] if isinstance(labels, str | os.PathLike) else labels
        return learn_then_test.calibrate(
            (x for s in sources for x in labels_in(s)), risk, certainty
        )
    try:
        each = labels.writes_each()
        return learn_then_test.calibrate(labels_in(labels), risk, certainty, writes_each=each)
    except learn_then_test.NotEnoughLabelsError as error:
        raise learn_then_test.NotEnoughLabelsError(f"{error} {_cure(labels)}", error.more) from None


def labels_held_back(store: Store) -> str | None:
    """Says so, if labels were given that do not count because an older step has none."""
    given = select(func.count()).where(reviews.c.sampled.is_(True), reviews.c.correct.is_not(None))
    counted = len(ReviewQueue(store).labels())
    with store.database.transaction() as connection:
        held = (connection.scalar(given) or 0) - counted
    if not held:
        return None
    return f"Labels that do not count until every older step has one: {held:,}."


def _cure(store: Store) -> str:
    waiting, held_back = ReviewQueue(store).counts()["audits"], labels_held_back(store)
    audits = f"Audits that await agentguard review --audits: {waiting:,}." if waiting else None
    return " ".join(filter(None, [held_back, audits])) or "Set audit_rate to collect them."


def labels_in(source: Source) -> list[Label]:
    if isinstance(source, Label):
        return [source]
    if isinstance(source, tuple):
        judged, correct = source
        if isinstance(judged, Decision):
            return [Label.of(judged, correct)] if judged.guarded else []
        return [_bare_label({"confidence": judged}, truth(correct))]
    if isinstance(source, Store):
        labels = ReviewQueue(source).labels()
        # A store outlives a change of model or settings, and only today's set-up matters.
        recent = Counter(label.setup.model_dump_json() for label in labels[-_LATEST:])
        current = [Setup.model_validate_json(setup) for setup, _ in recent.most_common(1)]
        return [label for label in labels if label.setup in current]
    rows = read_facts(os.fspath(source), _SPELLINGS, ("confidence", "correct"), _label)
    return [label for label in rows if label]


def _label(row: Json) -> Label | None:
    correct = truth(row["correct"])
    if "decision" in row:
        decision = Decision.model_validate(row["decision"])
        return Label.of(decision, correct, row.get("conversation")) if decision.guarded else None
    return _bare_label(row, correct)


def _bare_label(row: Json, correct: bool) -> Label:
    stated = {name: str(row[name]).strip() for name in ("model", "basis") if row.get(name)}
    return Label(
        confidence=_confidence(row["confidence"]),
        correct=correct,
        conversation=str(row.get("conversation") or os.urandom(8).hex()).strip(),
        setup=row.get("setup") or stated,  # type: ignore[arg-type]
        schemas=row.get("schemas") or {},
    )


def read_share(text: str) -> float:
    """As people write one: 0.05, 0,05 or 5%."""
    text = text.strip().replace(",", ".")
    return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


def _confidence(value: Any) -> float:
    # A step with no confidence never runs unasked, and neither does one at 0.
    with suppress(ValueError):
        if 0 <= (share := read_share(str(0 if value is None else value))) <= 1:
            return share
    raise InputError(f"the confidence {value!r} is not a number between 0 and 1")
