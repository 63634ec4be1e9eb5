"""The Calibration page: how many reviews each level of risk would cost, on the store's labels."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from agentguard.messages import Json
from agentguard.reviews.labels import labels_in
from agentguard.risk import learn_then_test
from agentguard.risk.calibration import Calibration
from agentguard.store import Store
from agentguard.web.dashboard.site import Site


def routes(site: Site) -> APIRouter:
    """Return the routes of the Calibration page."""
    router = APIRouter()

    @router.get("/api/calibration")
    def data(risk: Annotated[float, Query(gt=0, lt=1)] = 0.05) -> Json:
        return _calibration(site.store, site.calibration, risk)

    @router.get("/calibration")
    def page(percent: Annotated[float, Query(gt=0, lt=100)] = 5) -> Response:
        return site.page("calibration.html", **data(percent / 100))

    return router


def _calibration(store: Store, in_use: Calibration | None, risk: float) -> Json:
    labels, each = labels_in(store), store.writes_each()
    found, problem = None, None
    try:
        found = learn_then_test.calibrate(labels, risk, writes_each=each)
    except learn_then_test.NotEnoughLabelsError as error:
        problem = str(error)
    if in_use is None and (stored := store.document("calibration")):
        in_use = Calibration.model_validate(stored)
    later = [label for label in labels if in_use and (label.time or 0) > in_use.created]
    return {
        "risk": risk,
        "labels": len(labels),
        "curve": learn_then_test.curve(labels, each) if labels else in_use.curve if in_use else [],
        "chosen": found.chosen if found else None,
        "problem": problem,
        "in_use": in_use.model_dump(include={"risk", "threshold", "created"}) if in_use else None,
        "warning": in_use.contradiction(later) if in_use else None,
    }
