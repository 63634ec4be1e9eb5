"""Guarding an OpenAI client.

The guard sits under the SDK, as its HTTP transport. So `create`, `parse`, `stream`, raw
responses and `with_options` are all guarded, and all give the SDK's own types.
"""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from typing import Any, TypeVar, cast

import httpx2
import openai
from pydantic_core import from_json

from agentguard import Action, Decision, Guard, GuardError, InputError
from agentguard._internal.flow import Call, Flow, astream, stream
from agentguard.models import Model, Prompt
from agentguard.models.openai import OpenAIModel
from agentguard_openai.exchange import CONVERSATION_HEADER, FORMATS, Exchange

ClientT = TypeVar("ClientT", bound=openai.OpenAI | openai.AsyncOpenAI)

Handler = Callable[[Decision], Any]

_OF_ONE_REQUEST = ("host", "content-length", CONVERSATION_HEADER)


class EscalationError(GuardError, openai.OpenAIError):
    """A step needs a person, and there was no handler to ask."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(
            f"{decision.reason} Look at this error's `decision`, "
            "or pass on_escalate= or hold= to wrap()."
        )
        self.decision = decision


def wrap(
    client: ClientT,
    guard: Guard | None = None,
    *,
    on_escalate: Handler | None = None,
    **settings: Any,
) -> ClientT:
    """A copy of the client whose chat completions and responses are guarded.

    Takes the settings of `Guard`, or a guard. `on_escalate` gets the decision and returns True
    to approve it, an `Action` to use instead, or False or None to withhold it.
    """
    if not isinstance(client, openai.OpenAI | openai.AsyncOpenAI):
        raise InputError(
            f"wrap() takes an OpenAI or AsyncOpenAI client, not {type(client).__name__}."
        )
    is_async = isinstance(client, openai.AsyncOpenAI)
    if inspect.iscoroutinefunction(on_escalate) and not is_async:
        raise InputError("An async on_escalate needs an AsyncOpenAI client.")
    guard = guard.replace(**settings) if guard else Guard(**settings)
    if on_escalate and guard.hold:
        raise InputError("on_escalate and hold each decide escalations: give one of them.")
    transport = _Transport(client, guard, on_escalate)
    http: Any = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport)
    return cast(ClientT, client.copy(http_client=http))


def decision_of(reply: Any) -> Decision | None:
    """The decision attached to a completion, a response, or the last event of a stream."""
    attached = getattr(reply, "agentguard", None)
    return Decision.model_validate(attached) if attached else None


class _Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self, client: Any, guard: Guard, on_escalate: Handler | None) -> None:
        self._client, self._guard, self._on_escalate = client, guard, on_escalate
        self._model: Model = guard.backend or OpenAIModel("", client=client)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = self._exchange(request)
        if exchange is None:
            return cast(httpx2.Response, self._client._client.send(request, stream=True))
        parts = stream(exchange.answer())
        return _response(exchange, _Parts(next(parts), parts))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = self._exchange(request)
        if exchange is None:
            return cast(httpx2.Response, await self._client._client.send(request, stream=True))
        parts = astream(exchange.answer())
        return _response(exchange, _AsyncParts(await anext(parts), parts))

    def close(self) -> None:
        self._client.close()

    async def aclose(self) -> None:
        await self._client.close()

    def _exchange(self, request: httpx2.Request) -> Exchange | None:
        side = next((s for path, s in FORMATS.items() if request.url.path.endswith(path)), None)
        if side is None or request.method != "POST":
            return None
        headers = {k: v for k, v in request.headers.items() if k not in _OF_ONE_REQUEST}
        headers = {k: v for k, v in headers.items() if not k.startswith("x-stainless")}
        upstream = {
            "path": str(request.url.copy_with(query=None)),
            "params": dict(request.url.params),
            "headers": headers,
            "timeout": httpx2.Timeout(**request.extensions["timeout"]),
        }
        return Exchange(
            self._guard,
            self._model,
            side,
            from_json(request.content),
            request.headers.get(CONVERSATION_HEADER),
            self._review,
            # The caller's address and key are for the caller's provider alone.
            {} if self._guard.backend else upstream,
        )

    def _review(self, decision: Decision, prompt: Prompt) -> Flow[Action | None]:
        handler = self._on_escalate
        if handler is None:
            raise EscalationError(decision)
        proposed = decision.action.model_copy(deep=True)
        verdict = yield Call(lambda: handler(decision))
        if inspect.isawaitable(verdict):
            pending = verdict
            verdict = yield Call(lambda: pending, lambda: pending)
        if verdict is None or verdict is False:
            return None
        action = decision.action if verdict is True else verdict
        if not isinstance(action, Action):
            raise InputError(f"on_escalate returned {verdict!r:.80}: return a bool or an Action.")
        if action != proposed:
            for problem in filter(None, map(prompt.tools.problem, action.tool_calls)):
                raise InputError(f"on_escalate returned an action that is not valid: {problem}.")
        return action


def _response(exchange: Exchange, parts: _Parts | _AsyncParts) -> httpx2.Response:
    kind = "text/event-stream" if exchange.streams else "application/json"
    return httpx2.Response(200, headers={"content-type": kind}, stream=parts)


class _Parts(httpx2.SyncByteStream):
    """The first part is read beforehand, so that a failed request raises where it was made."""

    def __init__(self, first: bytes, rest: Generator[bytes, None, None]) -> None:
        self._first, self._rest = first, rest

    def __iter__(self) -> Iterator[bytes]:
        yield self._first
        yield from self._rest

    def close(self) -> None:
        self._rest.close()


class _AsyncParts(httpx2.AsyncByteStream):
    def __init__(self, first: bytes, rest: AsyncGenerator[bytes, None]) -> None:
        self._first, self._rest = first, rest

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._first
        async for part in self._rest:
            yield part

    async def aclose(self) -> None:
        await self._rest.aclose()
