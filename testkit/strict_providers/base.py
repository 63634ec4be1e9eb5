"""What the strict providers of every wire format share."""

import itertools
import json
import uuid

from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

DONE = "Done."


class Rejection(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Rejection(message)


def new_id(prefix):
    return prefix + uuid.uuid4().hex


class StrictProvider:
    format = "chat"
    parameters = ()
    """The keys that a request may have, beside the common ones."""
    status = 400

    def __init__(self):
        self.preamble = ""
        """Words before the calls."""
        self.amounts = itertools.count(1)
        self.requests, self.headers, self.history = [], [], None
        self.billed = 0
        self.issued = {}

    async def handle(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        common = {"model", "tools", "tool_choice", "stream", "temperature", "top_p"}
        try:
            for name in body.keys() - common - set(self.parameters):
                raise Rejection(f"Unknown parameter: '{name}'.")
            history = self.check(body)
        except Rejection as rejection:
            error = {"type": "invalid_request_error", "message": str(rejection)}
            return JSONResponse({"type": "error", "error": error}, self.status)
        if history is None and body.get("tools"):
            tool, amount = body["tools"][0], next(self.amounts)
            name = tool.get("function", tool)["name"]
            text, calls = self.preamble, [(name, {"order": o, "amount": amount}) for o in "AB"]
        else:
            self.history, text, calls = history, DONE, []
        self.billed += 110
        reply, events = self.answer(body, text, calls)
        headers = {"x-request-id": "req_1", "request-id": "req_1"}
        if not body.get("stream"):
            return JSONResponse(reply, headers=headers)
        lines = [
            (f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n"
            for e in events
        ]
        lines += ["data: [DONE]\n\n"] * (self.format == "chat")
        return StreamingResponse(iter(["".join(lines)]), 200, headers, "text/event-stream")

    def check(self, body):
        """Return the (order, amount) of the calls in the history, or None on the first turn."""
        raise NotImplementedError


def app_for(current):
    """A server that answers as the provider which `current()` returns."""

    async def handle(request):
        return await current().handle(request)

    return Starlette(routes=[Route("/{rest:path}", handle, methods=["POST"])])


def refunds_in(arguments):
    return [(a["order"], a["amount"]) for a in arguments]
