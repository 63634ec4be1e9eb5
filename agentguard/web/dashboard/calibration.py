"""The Calibration page: how many reviews each level of risk would cost, on the store's labels."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field, TypeAdapter, ValidationError

from agentguard.messages import Json
from agentguard.reviews.labels import current_labels
from agentguard.risk.calibration import Calibration, Label
from agentguard.risk.certification import certify
from agentguard.risk.curves import curve
from agentguard.risk.learn_then_test import NotEnoughLabelsError
from agentguard.store.calibrations import agent_of, latest_calibration
from agentguard.web.dashboard.site import Site

_DEFAULT_RISK = 0.05
_PERCENT: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(gt=0, lt=100)])


def routes(site: Site) -> APIRouter:
    """Return the routes of the Calibration page."""
    router = APIRouter()

    @router.get("/api/calibration")
    def data(risk: Annotated[float, Query(gt=0, lt=1)] = _DEFAULT_RISK) -> Json:
        return _calibration(site, risk)

    @router.get("/calibration")
    def page(percent: str = f"{100 * _DEFAULT_RISK:g}") -> Response:
        try:
            risk, is_valid = _PERCENT.validate_python(percent) / 100, True
        except ValidationError:
            risk, is_valid = _DEFAULT_RISK, False
        return site.page("calibration.html", typed=percent, is_valid=is_valid, **data(risk))

    return router


def _calibration(site: Site, risk: float) -> Json:
    counted, given = site.queue.labels_and_all()
    named = [str(agent) for label in given if (agent := _agent_of(label))]
    # A calibration is for one agent. Of several, the one that was labelled last is shown first.
    agent = site.agent or (named[-1] if len(set(named)) > 1 else None)
    counted = [label for label in counted if agent in (None, _agent_of(label))]
    labels, writes_each = current_labels(counted), site.store.writes_each(agent)
    try:
        found = certify(labels, risk, risk_model=False, writes_each=writes_each)
        chosen, problem = found.chosen, None
    except NotEnoughLabelsError as error:
        chosen, problem = None, str(error)
    stored, own = latest_calibration(site.store, agent), site.calibration
    own = own if own and agent in (None, agent_of(own)) else None
    in_use = own or stored
    served, saved = (_summary(calibration, given) for calibration in (own, stored))
    held_back = sum(agent in (None, _agent_of(label)) for label in given) - len(counted)
    unlabelled = site.queue.audits(1, agent=agent) if held_back else []
    old_curve = in_use.curve if in_use else []
    return {
        "risk": risk,
        "agent": agent,
        "agents": sorted(set(named)),
        "labels": len(labels),
        "held_back": held_back,
        "oldest_audit": unlabelled[0].id if unlabelled else None,
        "setups": _setups(counted, labels),
        "curve": curve((x.scored for x in labels), writes_each) if labels else old_curve,
        "chosen": chosen,
        "problem": problem,
        "served": served,
        "stored": saved,
        "in_use": served or saved,
        "warning": (served or saved or {}).get("lapse"),
    }


def _agent_of(label: Label) -> object:
    return (label.setup.settings or {}).get("agent")


def _summary(calibration: Calibration | None, labels: list[Label]) -> Json | None:
    if calibration is None:
        return None
    later = (label for label in labels if (label.time or 0) >= calibration.created)
    return calibration.model_dump(include={"risk", "threshold", "created", "tool_thresholds"}) | {
        "risk_model": calibration.risk_model_note if calibration.risk_model else None,
        "coverage": calibration.chosen.coverage,
        "agent": agent_of(calibration),
        "lapse": calibration.contradiction(later),
    }


def _setups(counted: list[Label], used: list[Label]) -> list[Json]:
    """List the labels' set-ups, each with its count and the settings that set it apart."""

    def settings(label: Label) -> frozenset[tuple[str, object]]:
        flat = label.setup.model_dump(exclude={"settings"}) | (label.setup.settings or {})
        return frozenset(flat.items())

    counts = Counter(map(settings, counted))
    shared = frozenset.intersection(*counts) if counts else frozenset()
    return [
        {
            "labels": count,
            "is_used": own == settings(used[0]),
            "differs": dict(sorted(own - shared)),
        }
        for own, count in counts.most_common()
    ]
