"""One agent for each integration, behind one interface, for tests/test_fail_closed.py.

To add a framework whose model call waits for the verdict, subclass `RequestDriver`, write
`connect`, and list the class in `DRIVERS`. `Decide` is the shortest example. A framework that
pauses and resumes implements `Driver` itself, as `GraphDriver` does.
"""

import copy
import json
import os
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Annotated, NamedTuple

import openai
from fastapi import FastAPI
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import InjectedToolCallId, StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic_ai import ModelAPIError, UnexpectedModelBehavior

from agentguard import Action, Guard, ModelError
from agentguard.integration import awaited
from agentguard.models.openai import OpenAIModel
from agentguard.wire import CODECS, ChatRequest
from agentguard_langgraph import GuardedChatModel, GuardMiddleware, resume, review_node
from agentguard_openai import wrap
from agentguard_openai.proxy import routes
from testkit.frameworks import TOOL_NAMES, OpenAIAgents, PydanticAI, client_at
from testkit.provider import served
from testkit.shop import tool

TOOLS = [tool(name, ["amount"], amount="integer") for name in TOOL_NAMES]

PROVIDER_ERRORS = (openai.OpenAIError, ModelError, json.JSONDecodeError)
_HUNG_SECONDS = 120  # This only keeps a deadlock from hanging the suite.


class Run(NamedTuple):
    """One line of the ledger. `is_kept` is False if the agent then lost the tool's result."""

    id: str
    call: tuple[str, int]
    is_kept: bool


@dataclass
class World:
    """What lies outside the guard in one conversation, and so outlasts a restart.

    Attributes:
        api: "chat" or "responses".
        options: The application's own request parameters, such as a temperature.
        ledger: Every call that a tool really ran.
        shown: Every text that the user could read.
        errors: The provider's errors that reached the agent.
    """

    api: str
    streams: bool
    conversation_id: str | None
    options: dict
    ledger: list = field(default_factory=list)
    shown: list = field(default_factory=list)
    errors: list = field(default_factory=list)


class Driver:
    """An agent that takes one step at a time. Each method returns once it has ended or waits."""

    verdicts_from = ("queue",)
    """Who can give a verdict: the "queue", the "application", or both."""
    pauses = False
    """Whether a held run is saved, so that it is still paused after its answer was lost."""
    rejoins = False
    """Whether a retry with a conversation id joins the review that the first try left."""

    def __init__(self, provider_url, stack: ExitStack):
        """Set up what all conversations share. `stack` closes it."""
        self.client = openai.OpenAI(base_url=provider_url, api_key="key", max_retries=0)
        stack.enter_context(self.client)

    def begin(self, world):
        """Begin a conversation."""
        self.world = world

    def restart(self, settings):
        """Kill the process, if there is one, and start another with these guard settings."""
        raise NotImplementedError

    def step(self, user_text=None):
        """Ask the model and run its calls. If the last step still waits, this is a retry."""
        raise NotImplementedError

    def collect(self, verdict=None, lost=None):
        """Go on from a review that has been decided, or give the application's own `verdict`.

        With `lost`, the agent loses the answer "before the tools" or "after the tools" have run.
        """
        raise NotImplementedError

    def hang_up(self):
        """Give up on whatever waits for a verdict."""

    def end(self):
        """End the conversation, and leave nothing running."""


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


class Killed(BaseException):
    """The process dies as a tool is about to run."""


class GraphDriver(Driver):
    """A LangGraph agent. Its thread's id is its conversation id, so it always has one."""

    verdicts_from = ("queue", "application")
    pauses = True

    def build(self, model, tools, settings, checkpointer):
        """Return the compiled graph."""
        raise NotImplementedError

    def __init__(self, provider_url, stack):
        super().__init__(provider_url, stack)
        self._model = ChatOpenAI(model="m", base_url=provider_url, api_key="key", max_retries=0)
        self._tools, self._threads = list(map(self._tool, TOOL_NAMES)), 0

    def begin(self, world):
        super().begin(world)
        self._threads += 1
        self._config = {"configurable": {"thread_id": world.conversation_id or f"t{self._threads}"}}
        self._saver, self._lost, self._said = InMemorySaver(), None, []

    def restart(self, settings):
        own = {"use_responses_api": self.world.api == "responses", **self.world.options}
        model, self._store = self._model.model_copy(update=own), settings["store"]
        self._graph = self.build(model, self._tools, settings, self._saver)

    def step(self, user_text=None):
        # A message that is sent again under its id is no new message: the graph only starts anew.
        self._said += [HumanMessage(user_text, id=f"u{len(self._said)}")] if user_text else []
        self._run({"messages": self._said[-1:]})

    def collect(self, verdict=None, lost=None):
        saver, self._lost = self._saver, lost
        saved = lost and copy.deepcopy((saver.storage, saver.writes))
        with suppress(Killed):
            if verdict:
                self._run(Command(resume={"decisions": self._decisions(verdict)}))
            elif self._graph.get_state(self._config).interrupts:
                self._show(resume(self._graph, self._config, self._store, timeout=0))
        if lost:
            saver.storage, saver.writes = saved
        self._lost = None

    def _run(self, given):
        modes = ["values", "messages"] if self.world.streams else ["values"]
        try:
            for mode, event in self._graph.stream(given, self._config, stream_mode=modes):
                self._show(event if mode == "values" else {"messages": event[:1]})
        except PROVIDER_ERRORS as error:
            self.world.errors.append(error)

    def _show(self, state):
        """A chat window shows every message except the results of tools."""
        messages = (state or {}).get("messages", ())
        self.world.shown += [message.text for message in messages if message.type != "tool"]

    def _decisions(self, verdict):
        if verdict.pick is not None:
            return [{"type": "pick", "index": verdict.pick}]
        return [
            call | {"edited_action": {"name": call.get("name"), "args": call.get("arguments")}}
            for call in verdict.calls
        ]

    def _tool(self, name):
        def run(amount: int, id: Annotated[str, InjectedToolCallId]):
            if self._lost == "before the tools":
                raise Killed
            self.world.ledger.append(Run(id, (name, amount), not self._lost))
            return "ok"

        return StructuredTool.from_function(run, name=name, description=f"The {name} tool.")


class Middleware(GraphDriver):
    def build(self, model, tools, settings, checkpointer):
        middleware = [GuardMiddleware(**settings)]
        return create_agent(model, tools, middleware=middleware, checkpointer=checkpointer)


class ReviewNode(GraphDriver):
    def build(self, model, tools, settings, checkpointer):
        graph, guard = StateGraph(MessagesState), Guard(model, **settings)
        guarded = GuardedChatModel(guard).bind_tools(tools)
        graph.add_node("model", lambda state: {"messages": [guarded.invoke(state["messages"])]})
        graph.add_node("review", review_node(guard))
        graph.add_node("tools", ToolNode(tools))
        for edge in [(START, "model"), ("model", "review"), ("tools", "model")]:
            graph.add_edge(*edge)
        return graph.compile(checkpointer)


class PausingDriver(Driver):
    """An agent in a framework that ends its run at a held call, and is resumed from saved state."""

    framework = None
    pauses = True

    def __init__(self, provider_url, stack):
        self._client, self._conversations = client_at(provider_url), 0

    def begin(self, world):
        super().begin(world)
        self._conversations += 1
        id = world.conversation_id or f"c{self._conversations}"
        self._options = {"conversation_id": id, "streams": world.streams}
        self._history, self._paused, self._lost = [], None, None

    def restart(self, settings):
        world = self.world
        self._app = self.framework(self._client, self._on_call, settings, world.api, world.options)

    def step(self, user_text=None):
        self._history += [self._app.user_message(user_text)] if user_text else []
        self._paused = None
        self._run(lambda: self._app.run(None, self._history, **self._options))

    def collect(self, verdict=None, lost=None):
        if self._paused:
            self._lost = lost
            self._run(lambda: self._app.resume(self._paused, **self._options))
            self._lost = None

    def _run(self, run):
        try:
            result = awaited(run).blocking()
        except* (*PROVIDER_ERRORS, ModelAPIError, UnexpectedModelBehavior) as errors:
            self.world.errors += errors.exceptions
        except* Killed:
            pass
        else:
            if not self._lost:
                self._history = self._app.history(result)
                self._paused = result if self._app.paused(result) else None
                self.world.shown.append(str(self._app.output(result)))

    def _on_call(self, id, name, amount):
        if self._lost == "before the tools":
            raise Killed
        self.world.ledger.append(Run(id, (name, amount), not self._lost))
        return "ok"


class AgentsRunner(PausingDriver):
    framework = OpenAIAgents


class PydanticCapability(PausingDriver):
    framework = PydanticAI


DRIVERS = [
    Decide,
    WrapWithHold,
    WrapWithHandler,
    Proxy,
    LiteLLMProxy,
    Middleware,
    ReviewNode,
    AgentsRunner,
    PydanticCapability,
]
