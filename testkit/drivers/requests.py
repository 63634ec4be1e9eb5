"""Drivers for the integrations in which a request waits for its verdict."""

import json
import os
import threading
from functools import partial
from types import SimpleNamespace

import openai
from fastapi import FastAPI

from agentguard import Action, Guard
from agentguard.models.openai import OpenAIModel
from agentguard.wire import CODECS, ChatRequest
from agentguard_openai import wrap
from agentguard_openai.proxy import routes
from testkit.drivers.base import PROVIDER_ERRORS, TOOLS, Driver, Run
from testkit.provider import served

_HUNG_SECONDS = 120  # This only keeps a deadlock from hanging the suite.


class HangUpError(Exception):
    """Raised inside a waiting request, where a cancellation would be."""


class Waits:
    """Stands in for the wait for a change in the queue, so that no test depends on timing.

    A request that waits stays parked until `wake`. `settle` returns once every request has ended
    or is parked.
    """

    def __init__(self):
        self._changed = threading.Condition()
        self._running, self._parked, self._killed = 0, [], []

    def park(self):
        order = []
        with self._changed:
            self._parked.append(order)
            self._running -= 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: order)
        if order == ["hang up"]:
            raise HangUpError

    def start(self, request):
        def work():
            try:
                request()
            finally:
                with self._changed:
                    self._running -= 1
                    self._changed.notify_all()

        with self._changed:
            self._running += 1
        threading.Thread(target=work, daemon=True).start()
        self.settle()

    def wake(self, order="look"):
        """Wake the parked requests one by one, oldest first."""
        for parked in self._take_parked():
            with self._changed:
                parked.append(order)
                self._running += 1
                self._changed.notify_all()
            self.settle()

    def kill(self):
        """Leave the parked requests asleep for good, like those of a process that was killed."""
        self._killed += self._take_parked()

    def end(self):
        self._parked, self._killed = self._parked + self._killed, []
        self.wake("hang up")

    def settle(self):
        with self._changed:
            assert self._changed.wait_for(lambda: not self._running, _HUNG_SECONDS)

    def _take_parked(self):
        parked, self._parked = self._parked, []
        return parked


WAITS = Waits()


class RequestDriver(Driver):
    """A hand-written agent loop. A try that the agent gave up on still runs what it is given."""

    rejoins = True

    def connect(self, settings):
        """Return a function from the messages to the `Action` that the agent is to take."""
        raise NotImplementedError

    def begin(self, world):
        super().begin(world)
        self._messages, self._latest, self._lost, self._crashes = [], None, None, []

    def restart(self, settings):
        WAITS.kill()
        self._ask = self.connect(settings)

    def step(self, user_text=None):
        self._messages += [{"role": "user", "content": user_text}] if user_text else []
        self._latest = this_try = object()
        WAITS.start(lambda: self._try(this_try))
        self._raise_crashes()

    def collect(self, verdict=None, lost=None):
        self.verdict, self._lost = verdict, lost
        WAITS.wake()
        self._lost = None
        self._raise_crashes()

    def hang_up(self):
        WAITS.wake("hang up")

    def end(self):
        WAITS.end()

    def _try(self, this_try):
        try:
            action = self._ask(list(self._messages))
        except (*PROVIDER_ERRORS, HangUpError) as error:
            self.world.errors.append(error)
        except Exception as error:
            self._crashes.append(error)
        else:
            self._take(action, self._lost if this_try is self._latest else "after the tools")

    def _take(self, action, lost):
        self.world.shown.append(action.content)
        for call in action.tool_calls if lost != "before the tools" else ():
            self.world.ledger.append(Run(call.id, (call.name, call.arguments["amount"]), not lost))
        if not lost:
            results = [
                {"role": "tool", "tool_call_id": call.id, "content": "ok"}
                for call in action.tool_calls
            ]
            self._messages += [action.to_message(), *results]

    def _raise_crashes(self):
        if self._crashes:
            raise self._crashes.pop()

    def model(self, client=None):
        """Return the mock provider as a guard's own model."""
        world = self.world
        return OpenAIModel("m", client=client or self.client, api=world.api, body=world.options)

    def through(self, client):
        """Return the function for `connect`, given an OpenAI client that is guarded."""
        world, codec = self.world, CODECS[self.world.api]
        api = client.chat.completions if world.api == "chat" else client.responses
        named = {"x-agentguard-conversation": world.conversation_id}

        def ask(messages):
            body = codec.write_request(ChatRequest(messages, TOOLS)) | world.options
            headers = named if world.conversation_id else {}
            reply = api.create(model="m", stream=world.streams, extra_headers=headers, **body)
            parts = [part.to_dict(warnings=False) for part in (reply if world.streams else [reply])]
            world.shown.append(json.dumps(parts))  # An application may pass all of it on.
            return codec.read_reply(codec.assemble(parts)[0] if world.streams else parts[0])[
                0
            ].action

        return ask


class Decide(RequestDriver):
    def connect(self, settings):
        guard, id = Guard(self.model(), **settings), self.world.conversation_id

        def ask(messages):
            decision = guard.decide(messages, TOOLS, conversation_id=id)
            return Action(text=decision.public_reason) if decision.escalate else decision.action

        return ask


class WrapWithHold(RequestDriver):
    def connect(self, settings):
        return self.through(wrap(self.client, **settings))


class WrapWithHandler(RequestDriver):
    verdicts_from = ("application",)
    rejoins = False

    def connect(self, settings):
        return self.through(wrap(self.client, on_escalate=self._review, **settings | {"hold": 0}))

    def _review(self, decision):
        self.verdict = None
        while not self.verdict:
            WAITS.park()
        if self.verdict.pick is not None:
            return decision.candidates[self.verdict.pick].action
        types = {call["type"] for call in self.verdict.calls}
        if types == {"approve"}:
            return True
        if self.verdict.allowed:
            return Action(tool_calls=self.verdict.allowed)
        return Action(text="That is settled.") if "respond" in types else False


class Proxy(RequestDriver):
    def __init__(self, provider_url, stack):
        super().__init__(provider_url, stack)

        async def latest_app(scope, receive, send):
            if scope["type"] == "http":
                await self._app(scope, receive, send)

        address = stack.enter_context(served(latest_app))
        self._front = self.client.with_options(base_url=address)
        self._upstream = openai.AsyncOpenAI(base_url=provider_url, api_key="key", max_retries=0)

    def connect(self, settings):
        self._app = FastAPI()
        self._app.include_router(routes(Guard(self.model(self._upstream), **settings)))
        return self.through(self._front)


class LiteLLMProxy(Proxy):
    """An agent that reaches the proxy through LiteLLM."""

    def through(self, client):
        # LiteLLM would otherwise download its price list when it is imported.
        os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        import litellm

        def api(function):
            def create(model, **body):
                address = {"api_base": str(client.base_url), "api_key": "key", "max_retries": 0}
                reply = function(model=f"openai/{model}", **address, **body)
                return map(as_written, reply) if body["stream"] else as_written(reply)

            return SimpleNamespace(create=create)

        def as_written(part):
            return SimpleNamespace(to_dict=partial(part.model_dump, mode="json", exclude_none=True))

        chat = SimpleNamespace(completions=api(litellm.completion))
        return super().through(SimpleNamespace(chat=chat, responses=api(litellm.responses)))
