"""A mock provider whose model is exactly as sure as a test says, and whose faults are on cue."""

import asyncio
import json
from dataclasses import dataclass

from starlette.responses import JSONResponse, Response

from testkit.provider import Provider, Say

FAULTS = ["429", "429 on votes", "429 on dissent", "400", "garbage", "bad call", "cut", "cache"]
SERVERS = ["warm", "cold by default", "cold only"]
"""A "cold only" server rejects every temperature but 0, so none of its samples is a vote."""


@dataclass
class FickleModel(Provider):
    """Proposes the planned calls at one point of a conversation, and then says "Done.".

    A sure model gives the planned calls in every sample. A torn model gives them in its first two
    samples, and other amounts in each later one. So a torn model looks sure only if it is sampled
    cold, if a cache copies its answer, or if the samples that dissent are lost.
    """

    server: str = "warm"

    def plan(self, calls=(), is_sure=True, fault=None):
        """Set the (tool, amount) pairs of the next step, and the fault that the step meets."""
        self._calls, self._is_sure, self._fault = calls, is_sure, fault
        self._place, self._asked, self._sampled, self._cached = None, 0, 0, None
        # With one choice for each request, a single vote can fail.
        self.most_choices = 1 if fault == "429 on dissent" else 128
        self.faults = ["cut"] if fault == "cut" else []

    def next_say(self, body):
        if not self._is_planned(body):
            return Say("Done.")
        self._sampled += 1
        if self._fault == "bad call" and self._sampled == 2:
            return Say(calls=[(self._calls[0][0], '{"amount": ')])
        is_cold = body.get("temperature", 1 if self.server == "warm" else 0) == 0
        shift = 0 if self._is_sure or is_cold or self._sampled <= 2 else 100 * self._sampled
        return Say("One moment.", [(tool, {"amount": n + shift}) for tool, n in self._calls])

    async def handle(self, request):
        body = await request.json()
        if self.server == "cold only" and body.get("temperature"):
            return _error(400, "Unsupported value: 'temperature' must be 0.")
        if not self._is_planned(body):
            return await super().handle(request)
        self._asked += 1
        fault, number = self._fault, self._asked
        if number > {"429": 0, "429 on votes": 1, "429 on dissent": 2}.get(fault, number):
            return _error(429, "Rate limit reached.")
        if fault == "400" and number == 2:
            return _error(400, "Could not apply the temperature. Please try again.")
        if fault == "garbage" and number == 2:
            return Response("<html>Bad gateway</html>", media_type="application/json")
        if fault == "cache" and not body.get("stream"):
            if self._cached is None:
                self._cached = asyncio.ensure_future(super().handle(request))
            return Response((await self._cached).body, media_type="application/json")
        return await super().handle(request)

    def _is_planned(self, body):
        """The plan holds for the history that the first request has, and for no later one."""
        history = body.get("messages") or body["input"]
        place = json.dumps([entry for entry in history if entry.get("role") != "user"])
        self._place = self._place or place
        return bool(self._calls) and place == self._place


def _error(status, message):
    return JSONResponse({"error": {"message": message}}, status)
