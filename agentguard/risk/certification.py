"""Making a calibration from labels, using a risk model if it does better than confidence."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from agentguard.errors import InputError, MissingExtraError, needs_extra
from agentguard.risk.calibration import Calibration
from agentguard.risk.curves import curve, probability_map
from agentguard.risk.label import Label
from agentguard.risk.learn_then_test import (
    SPREAD_OUT,
    NotEnoughLabelsError,
    RiskTest,
    Scored,
    Starts,
)
from agentguard.risk.lookups import UsualLookups

LEAST_CONVERSATIONS = 100
"""With fewer labelled conversations than this, no risk model is tried."""


class _Request(NamedTuple):
    """What the user asked `certify` for."""

    labels: Sequence[Label]
    risk: float
    certainty: float
    writes_each: float | None

    @property
    def promise(self) -> str:
        """The request in words."""
        return f"a risk of {self.risk * 100:g}% with {self.certainty:.0%} certainty"


def certify(
    labels: Iterable[Label],
    risk: float,
    certainty: float = 0.9,
    *,
    risk_model: bool = True,
    writes_each: float | None = None,
) -> Calibration:
    """Return a calibration for these labels. `agentguard.calibrate` describes the parameters.

    Args:
        writes_each: The mean number of guarded writes in a conversation. Give it if only a sample
            of each conversation's writes is labelled.

    Raises:
        NotEnoughLabelsError: The labels support no threshold at this risk.
    """
    request = _Request(list(labels), risk, certainty, writes_each)
    _validate(request)
    usable = [label for label in request.labels if label.has_evidence]
    conversations = len({label.conversation for label in usable})
    if not risk_model:
        return _on_confidence(request, 1 - certainty, "")
    if conversations < LEAST_CONVERSATIONS:
        return _on_confidence(
            request,
            1 - certainty,
            f"No risk model was tried: that takes labelled decisions, with their evidence, from "
            f"{LEAST_CONVERSATIONS} conversations, and there are {conversations}.",
        )
    try:
        with needs_extra("analysis", "A risk model"):
            from agentguard.risk.model_trial import try_model
    except MissingExtraError as error:
        return _on_confidence(request, 1 - certainty, str(error))

    # Split the allowed failure chance ("doubt", 1 - certainty) between the test on confidence and
    # the test on the model, since either may be used. Decisions from `Guard.check` have no
    # confidence, so their test on confidence can only pass everything, and gets a small share.
    share = 0.1 if usable[0].setup.basis == "given" else 0.5
    doubt, model_doubt = (1 - certainty) * share, (1 - certainty) * (1 - share)
    trial = try_model(usable, risk, model_doubt)
    if not trial.wins:
        return _on_confidence(request, doubt, f"No risk model is used. {trial.summary}")
    try:
        with_model = _calibration(
            request,
            trial.standings,
            trial.scores,
            model_doubt,
            trial.starts,
            risk_model=trial.model,
            tool_thresholds=trial.tool_thresholds,
            risk_model_note=f"A risk model gives the scores. {trial.summary}",
        )
    except NotEnoughLabelsError as error:
        try:
            note = f"No risk model is used, because it needs more labels. {trial.summary}"
            return _on_confidence(request, doubt, note)
        except NotEnoughLabelsError:
            # Cap the estimate: it assumes a fixed model, but more labels also improve the model.
            more = min(error.more or len(usable), len(usable))
            raise NotEnoughLabelsError(
                f"{len(usable)} labels are too few to certify a risk model for {request.promise}: "
                f"label about {more} more and try again, or raise the risk. {trial.summary}",
                more,
            ) from None
    plain = RiskTest((label.scored for label in request.labels), risk).lowest_threshold(doubt)
    held_out = curve(label.scored for label in trial.held_out)
    if any(p.threshold == plain and p.coverage > with_model.chosen.coverage for p in held_out):
        note = f"No risk model is used, because it would let fewer writes run. {trial.summary}"
        return _on_confidence(request, doubt, note)
    return with_model


def _validate(request: _Request) -> None:
    for name, value in (("risk", request.risk), ("certainty", request.certainty)):
        if not 0 < value < 1:
            raise InputError(
                f"{name} is {value}: use a share between 0 and 1, such as 0.05 for 5%."
            )
    setups = Counter(label.setup.model_dump_json(exclude_none=True) for label in request.labels)
    if len(setups) > 1:
        listed = "; ".join(f"{count} of {setup}" for setup, count in setups.most_common(3))
        raise InputError(f"The labels come from several set-ups ({listed}): calibrate each alone.")


def _on_confidence(request: _Request, doubt: float, note: str) -> Calibration:
    """Return the calibration that uses confidence alone. The note says why it has no model."""
    standings = [label.scored for label in request.labels]
    scores = [label.scored for label in request.labels if not label.pinned]
    try:
        return _calibration(request, standings, scores, doubt, SPREAD_OUT, risk_model_note=note)
    except NotEnoughLabelsError as error:
        raise NotEnoughLabelsError(f"{error} {note}".strip(), error.more) from None


def _calibration(
    request: _Request,
    standings: Sequence[Scored],
    scores: Sequence[Scored],
    doubt: float,
    starts: Starts,
    **about_the_model: Any,
) -> Calibration:
    """Test the thresholds on the `standings`, and fit `p_correct` to the plain `scores`."""
    labels, risk, certainty, writes_each = request
    test = RiskTest(standings, risk)
    threshold = test.lowest_threshold(doubt, starts)
    if threshold is None:
        raise test.shortage(doubt, request.promise, starts, len(labels))
    schemas = defaultdict(set)
    for tool, schema in (pair for label in labels for pair in label.schemas.items()):
        schemas[tool].add(schema)
    writes = ((label.conversation, write) for label in labels for write in label.evidence or ())
    return Calibration(
        risk=risk,
        certainty=certainty,
        threshold=threshold,
        setup=labels[0].setup,
        labels=len(standings),
        conversations=len({action.conversation for action in standings}),
        most_writes=test.most_writes,
        schemas={tool: sorted(known) for tool, known in schemas.items()},
        probability_map=probability_map(scores or standings),
        curve=curve(standings, writes_each),
        created=time.time(),
        usual_lookups=UsualLookups.from_evidence(writes),
        **about_the_model,
    )
