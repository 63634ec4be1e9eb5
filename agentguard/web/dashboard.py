"""The JSON API, and the pages, each of which shows what one of its routes gives."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.pages import render
from agentguard.reviews import ReviewQueue
from agentguard.reviews.labels import labels_in
from agentguard.risk import learn_then_test
from agentguard.risk.calibration import Calibration
from agentguard.store import Store
from agentguard.web import overview
from agentguard.web.analysis_job import Job
from agentguard.web.conversations import detail, search
from agentguard.web.requests import read_json

Days = Annotated[float | None, Query(ge=0, le=3660)]
Page = Annotated[int, Query(ge=0, le=1_000_000)]
Risk = Annotated[float, Query(gt=0, lt=1)]
GoalId = Annotated[str, Query(pattern=r"^[0-9]{0,9}$")]

_INBOX = 30


def routes(store: Store, in_use: Calibration | None) -> APIRouter:
    router, queue, job = APIRouter(), ReviewQueue(store), Job(store)

    def page_of(template: str, **data: Any) -> HTMLResponse:
        return HTMLResponse(render(template, counts=queue.counts(), **data))

    @router.get("/api/overview")
    def totals(days: Days = None) -> Json:
        return overview.overview(store, days)

    @router.get("/")
    def overview_page(days: Days = None) -> HTMLResponse:
        return page_of("overview.html", **totals(days))

    @router.get("/api/reviews")
    def reviews(audits: bool = False) -> Json:
        return {**queue.counts(), "items": (queue.audits if audits else queue.pending)(_INBOX)}

    @router.get("/inbox")
    def inbox_page(audits: bool = False) -> HTMLResponse:
        return page_of("inbox.html", items=reviews(audits)["items"], is_audit=audits)

    @router.post("/api/reviews/{id}")
    async def decide(id: str, request: Request) -> Json:
        body = await read_json(request)
        reviewer = str(body.get("reviewer") or "operator")
        if isinstance(body.get("correct"), bool):
            item = await run_in_threadpool(queue.label, id, body["correct"], reviewer=reviewer)
        else:
            details = {name: body.get(name) for name in ("index", "arguments", "message")}
            item = await run_in_threadpool(
                queue.decide, id, str(body.get("type")), reviewer=reviewer, **details
            )
        return item.model_dump(mode="json")

    @router.get("/api/conversations")
    def listing(
        q: str = "", goal: GoalId = "", status: str = "", escalated: bool = False, page: Page = 0
    ) -> Json:
        return search(store, q[:200], int(goal or 0), status, escalated, page)

    @router.get("/conversations")
    def list_page(
        q: str = "", goal: GoalId = "", status: str = "", escalated: bool = False, page: Page = 0
    ) -> HTMLResponse:
        asked = {"q": q, "goal": goal, "status": status, "escalated": escalated or ""}
        filters = {name: value for name, value in asked.items() if value}
        return page_of(
            "conversations.html",
            filters=filters,
            page=page,
            **listing(q, goal, status, escalated, page),
        )

    @router.get("/api/conversations/{id:path}")
    def conversation(id: str) -> Response:
        # The standard encoder, since a message can hold half of a surrogate pair.
        body = json.dumps(detail(store, id), default=lambda d: d.model_dump(mode="json"))
        return Response(body, media_type="application/json")

    @router.get("/conversations/{id:path}")
    def conversation_page(id: str) -> HTMLResponse:
        return page_of("conversation.html", **detail(store, id))

    @router.get("/api/goals")
    def goals() -> Json:
        return {**overview.goal_table(store), "job": job.state}

    @router.get("/goals")
    def goals_page() -> HTMLResponse:
        return page_of("goals.html", **goals())

    @router.post("/api/goals/{id}")
    async def change_goal(id: int, request: Request) -> Json:
        body = await read_json(request)
        name, target = body.get("name"), body.get("merge_into")
        if not isinstance(name, str | None) or type(target) not in (int, type(None)):
            raise InputError("Send a `name`, or the id to `merge_into`.")
        await run_in_threadpool(overview.change_goal, store, id, name, target)
        return {}

    @router.post("/api/analysis")
    def start_analysis() -> Json:
        return job.start()

    @router.get("/api/calibration")
    def calibration(risk: Risk = 0.05) -> Json:
        return _calibration(store, in_use, risk)

    @router.get("/calibration")
    def calibration_page(percent: Annotated[float, Query(gt=0, lt=100)] = 5) -> HTMLResponse:
        return page_of("calibration.html", **calibration(percent / 100))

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
