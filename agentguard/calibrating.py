"""From labels, wherever they are kept, to a calibration."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from typing import Any

from agentguard.errors import InputError
from agentguard.escalation import Decision, bounding
from agentguard.escalation.calibration import Calibration, Label, Setup
from agentguard.reviews import ReviewQueue
from agentguard.store import Store
from agentguard.traces.conversation import Json
from agentguard.traces.formats.labels import read_facts, truth

_SPELLINGS = {
    "confidence": "confidence score",
    "correct": "correct right label success",
    "conversation": "conversationid conversation sessionid threadid",
    "model": "model",
    "basis": "basis",
}
_LATEST = 50

Source = Store | str | os.PathLike[str] | Label | tuple[Decision, bool]


def calibrate(
    labels: Store | str | os.PathLike[str] | Iterable[Source], risk: float, certainty: float = 0.9
) -> Calibration:
    """The lowest threshold at which at most `risk` of the writes that run unasked are wrong.

    `labels` is a store, a file, or any number of these and of (decision, correct) pairs.
    """
    if not isinstance(labels, Store):
        sources = [labels] if isinstance(labels, str | os.PathLike) else labels
        return bounding.calibrate((x for s in sources for x in labels_in(s)), risk, certainty)
    try:
        each = labels.writes_each()
        return bounding.calibrate(labels_in(labels), risk, certainty, writes_each=each)
    except bounding.NotEnoughLabelsError as error:
        waiting = ReviewQueue(labels).counts()["audits"]
        cure = f"{waiting} audits await a label." if waiting else "Set audit_rate to collect them."
        raise bounding.NotEnoughLabelsError(f"{error} {cure}", error.more) from None


def labels_in(source: Source) -> list[Label]:
    if isinstance(source, Label):
        return [source]
    if isinstance(source, tuple):
        return [Label.of(*source)] if source[0].guarded else []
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
    stated = {name: str(row[name]).strip() for name in ("model", "basis") if row.get(name)}
    return Label(
        confidence=_share(row["confidence"]),
        correct=correct,
        conversation=str(row.get("conversation") or os.urandom(8).hex()).strip(),
        setup=row.get("setup") or stated,  # type: ignore[arg-type]
        schemas=row.get("schemas") or {},
    )


def _share(value: Any) -> float:
    text = str(0 if value is None else value).strip().replace(",", ".")
    share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= share <= 1:
        raise InputError(f"the confidence {value!r} is not between 0 and 1")
    return share
