"""Reading labels from stores, files or pairs, and computing a calibration from them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.reviews.queue import ReviewQueue
from agentguard.risk import Decision
from agentguard.risk.calibration import Calibration, Label, Setup
from agentguard.risk.certification import certify
from agentguard.risk.learn_then_test import NotEnoughLabelsError
from agentguard.store import Store
from agentguard.traces.conversation import stated_id
from agentguard.traces.formats.labels import read_facts, truth
from agentguard.traces.formats.rows import CONVERSATION_IDS

_SPELLINGS = {
    "confidence": "confidence score",
    "correct": "correct right label success",
    "conversation": f"{CONVERSATION_IDS} id",
    "model": "model",
    "basis": "basis",
}
_LATEST = 50

Source = Store | str | os.PathLike[str] | Label | tuple[Decision | float, bool]


def calibrate(
    labels: Store | str | os.PathLike[str] | Iterable[Source],
    risk: float,
    certainty: float = 0.9,
    *,
    agent: str | None = None,
    risk_model: bool = True,
) -> Calibration:
    """Find the lowest threshold at which at most `risk` of the writes that run unasked are wrong.

    With labelled decisions from 100 conversations or more, a risk model is tried as well, and is
    used if it does better than the confidence. `Calibration.risk_model_note` says what happened.

    Args:
        labels: A store, a label file, or any number of these and of (decision, correct) pairs.
            A confidence can stand for a decision.
        risk: The share that may be wrong, such as 0.05.
        certainty: The chance, over the draw of the labels, that the promise holds.
        agent: Whose labels to use, if a store holds those of several agents.
        risk_model: False tries no model, which leaves all of the certainty to the confidence.

    Raises:
        InputError: No threshold can be promised. The message says what would help.
    """
    if not isinstance(labels, Store):
        sources = [labels] if isinstance(labels, str | os.PathLike) else labels
        found = (label for source in sources for label in labels_in(source, agent))
        return certify(found, risk, certainty, risk_model=risk_model)
    try:
        audits, each = labels_in(labels, agent), labels.writes_each(agent)
        return certify(audits, risk, certainty, risk_model=risk_model, writes_each=each)
    except NotEnoughLabelsError as error:
        if error.more is None:
            raise
        raise NotEnoughLabelsError(f"{error} {_cure(labels, agent)}", error.more) from None


def labels_held_back(store: Store, agent: str | None = None) -> str | None:
    """Say how many labels do not count yet because an older audit has none, or return None."""
    counted, given = ReviewQueue(store).labels_and_all(agent=agent)
    if held := len(given) - len(counted):
        return f"Labels that do not count until every older step has one: {held:,}."
    return None


def _cure(store: Store, agent: str | None) -> str:
    waiting = ReviewQueue(store).counts(agent=agent)["audits"]
    held_back = labels_held_back(store, agent)
    audits = f"Audits that await agentguard review --audits: {waiting:,}." if waiting else None
    return " ".join(filter(None, [held_back, audits])) or "Set audit_rate to collect them."


def labels_in(source: Source, agent: str | None = None) -> list[Label]:
    """Read the labels of one source. A store gives only those of the agent's current set-up."""
    if isinstance(source, Label):
        return [source]
    if isinstance(source, tuple):
        judged, correct = source
        if isinstance(judged, Decision):
            return [Label.of(judged, correct)] if judged.guarded else []
        return [_bare_label({"confidence": judged}, truth(correct))]
    if isinstance(source, Store):
        return current_labels(ReviewQueue(source).labels(agent=agent))
    rows = read_facts(os.fspath(source), _SPELLINGS, ("confidence", "correct"), _label)
    return [label for label in rows if label]


def current_labels(labels: list[Label]) -> list[Label]:
    """Keep the labels whose set-up (model and settings) is the most common among the latest 50.

    Raise an error if the labels come from more than one agent.
    """
    agents = {(label.setup.settings or {}).get("agent") for label in labels} - {None}
    if len(agents) > 1:
        raise InputError(
            f"The store has the labels of several agents ({', '.join(sorted(map(str, agents)))}): "
            "name one with agent= or --agent."
        )
    # A store outlives a change of model or settings, and only today's set-up matters.
    recent = Counter(label.setup.model_dump_json() for label in labels[-_LATEST:])
    current = [Setup.model_validate_json(setup) for setup, _ in recent.most_common(1)]
    return [label for label in labels if label.setup in current]


def _label(row: Json) -> Label | None:
    correct = truth(row["correct"])
    if "decision" in row:
        decision = Decision.model_validate(row["decision"])
        return Label.of(decision, correct, _conversation(row)) if decision.guarded else None
    return _bare_label(row, correct)


def _conversation(row: Json) -> str | None:
    return stated_id(str(row.get("conversation")).strip())


def _bare_label(row: Json, correct: bool) -> Label:
    stated = {name: str(row[name]).strip() for name in ("model", "basis") if row.get(name)}
    return Label(
        confidence=_confidence(row["confidence"]),
        pinned=row.get("pinned") is True,
        correct=correct,
        conversation=_conversation(row) or os.urandom(8).hex(),
        setup=row.get("setup") or stated,  # type: ignore[arg-type]
        schemas=row.get("schemas") or {},
        evidence=row.get("evidence") if isinstance(row.get("evidence"), list) else None,
    )


def read_share(text: str) -> float:
    """Read a share as people write one: 0.05, 0,05 or 5%."""
    text = text.strip().replace(",", ".")
    return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


def _confidence(value: Any) -> float:
    # Read a missing confidence as 0, since a step with either always waits for a reviewer.
    with suppress(ValueError):
        if 0 <= (share := read_share(str(0 if value is None else value))) <= 1:
            return share
    raise InputError(f"the confidence {value!r} is not a number between 0 and 1")
