"""An OpenAI-compatible server on loopback, with the faults of real ones."""

import asyncio
import json
import math
import queue
import re
import socket
import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route


@dataclass
class Say:
    """One sample. Each word has `probability`, and the word "other" has the rest."""

    text: str = ""
    calls: list = field(default_factory=list)
    probability: float | None = None
    finish: str | None = None

    def pieces(self):
        return re.findall(r"\s*\S+|\s+$", self.text)

    def logprobs(self, pieces):
        if self.probability is None:
            return []
        own = math.log(self.probability) if self.probability else -9999.0
        rest = {"token": "other", "logprob": math.log(1 - self.probability or 1e-9)}
        entries = [{"token": p, "bytes": list(p.encode()), "logprob": own} for p in pieces]
        return [{**entry, "top_logprobs": [entry, rest]} for entry in entries]

    def arguments(self):
        return [(name, a if isinstance(a, str) else json.dumps(a)) for name, a in self.calls]


def refunds(*amounts, text=""):
    return [Say(text, [("refund", {"order": "A", "amount": amount})]) for amount in amounts]


@dataclass
class Provider:
    says: list = field(default_factory=list)
    """Given out in order. The last one repeats."""
    most_choices: int = 128
    refuses: tuple = ()
    faults: list = field(default_factory=list)
    """One for each request: a status, "hang", "cut", a raw body, or None."""
    latency: float = 0.0
    pause: float = 0.0
    """Between the events of a stream."""
    reply_id: str | None = None
    call_id: str | None = None
    requests: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    billed: int = 0
    active: int = 0
    most_active: int = 0
    hung_up: int = 0
    url: str = ""

    def next_say(self, body):
        return self.says.pop(0) if len(self.says) > 1 else self.says[0]

    def usage(self, body, says):
        return 100, 10 * len(says)

    async def handle(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append({**request.headers, "url": str(request.url)})
        if request.url.path.endswith("/embeddings"):
            return JSONResponse({"data": [{"embedding": [0.5], "index": 0}]})
        if refused := next((name for name in self.refuses if name in body), None):
            advice = " Use 'max_completion_tokens' instead." * (refused == "max_tokens")
            message = f"Unsupported parameter: '{refused}' is not supported with this model."
            return JSONResponse({"error": {"message": message + advice, "param": refused}}, 400)
        fault = self.faults.pop(0) if self.faults else None
        if isinstance(fault, int):
            return JSONResponse(
                {"error": {"message": f"fault {fault}"}}, fault, {"retry-after-ms": "1"}
            )
        if isinstance(fault, Response):
            return fault
        if fault == "hang":
            await request.receive()
            self.hung_up += 1
            return Response()
        says = [self.next_say(body) for _ in range(min(body.get("n", 1), self.most_choices))]
        usage = self.usage(body, says)
        self.billed += sum(usage)
        self.active += 1
        self.most_active = max(self.most_active, self.active)
        await asyncio.sleep(self.latency)
        self.active -= 1
        write = _response if request.url.path.endswith("/responses") else _completion
        reply, events = write(self.reply_id or f"id-{uuid.uuid4().hex}", body, says, usage)
        if self.call_id:
            text = re.sub(r"call_\w{32}", self.call_id, json.dumps([reply, events]))
            reply, events = json.loads(text)
        if not body.get("stream"):
            return JSONResponse(reply)
        return StreamingResponse(self._sent(events, fault), media_type="text/event-stream")

    async def _sent(self, events, fault):
        for event in events[:3] if fault == "cut" else events:
            yield f"data: {json.dumps(event)}\n\n"
            await asyncio.sleep(self.pause)
        if fault != "cut":
            yield "data: [DONE]\n\n"

    def app(self):
        async def health(request):
            return JSONResponse({"billed": self.billed})

        return Starlette(
            routes=[Route("/health", health), Route("/{rest:path}", self.handle, methods=["POST"])]
        )


def _completion(id, body, says, usage):
    head = {"id": id, "created": 1, "model": body["model"]}
    usage = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    choices, deltas = [], [({"role": "assistant", "content": ""}, None)]
    for index, say in enumerate(says):

        def logprobs(pieces, say=say):
            return {"content": say.logprobs(pieces)} if body.get("logprobs") else None

        calls = [
            {
                "id": f"call_{uuid.uuid4().hex}",
                "type": "function",
                "function": {"name": n, "arguments": a},
            }
            for n, a in say.arguments()
        ]
        message = {"role": "assistant", "content": say.text or None} | (
            {"tool_calls": calls} if calls else {}
        )
        finish = say.finish or ("tool_calls" if calls else "stop")
        choices.append(
            {
                "index": index,
                "message": message,
                "finish_reason": finish,
                "logprobs": logprobs(say.pieces()),
            }
        )
        deltas += [({"content": piece}, logprobs([piece])) for piece in say.pieces()]
        for number, call in enumerate(calls):
            name, text = call["function"].values()
            parts = [
                {**call, "function": {"name": name, "arguments": text[:5]}},
                {"function": {"arguments": text[5:]}},
            ]
            deltas += [({"tool_calls": [{"index": number, **part}]}, None) for part in parts]
    streamed = [
        {"delta": delta, "logprobs": logprobs, "finish_reason": None} for delta, logprobs in deltas
    ]
    streamed.append({"delta": {}, "finish_reason": finish})
    chunk = {**head, "object": "chat.completion.chunk"}
    events = [{**chunk, "choices": [{"index": 0, **choice}]} for choice in streamed]
    if body.get("stream_options", {}).get("include_usage"):
        events.append({**chunk, "choices": [], "usage": usage})
    return {**head, "object": "chat.completion", "choices": choices, "usage": usage}, events


def _response(id, body, says, usage):
    (say,) = says
    items, events = [], []
    if say.text:
        logprobs = say.logprobs(say.pieces()) if body.get("include") else []
        part = {"type": "output_text", "text": say.text, "annotations": [], "logprobs": logprobs}
        items.append(
            {
                "type": "message",
                "id": "msg_1",
                "role": "assistant",
                "status": "completed",
                "content": [part],
            }
        )
        at = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
        events += [
            {
                "type": "response.output_item.added",
                "output_index": 0,
                "item": {**items[0], "content": []},
            },
            {"type": "response.content_part.added", **at, "part": {**part, "text": ""}},
            *(
                {"type": "response.output_text.delta", **at, "delta": p, "logprobs": []}
                for p in say.pieces()
            ),
            {"type": "response.output_text.done", **at, "text": say.text, "logprobs": []},
            {"type": "response.content_part.done", **at, "part": part},
            {"type": "response.output_item.done", "output_index": 0, "item": items[0]},
        ]
    for number, (name, arguments) in enumerate(say.arguments(), 1):
        ids = {"id": f"fc_{number}", "call_id": uuid.uuid4().hex}
        call = {"type": "function_call", **ids, "name": name}
        at = {"output_index": len(items)}
        items.append({**call, "arguments": arguments})
        events += [
            {"type": "response.output_item.added", **at, "item": {**call, "arguments": ""}},
            {
                "type": "response.function_call_arguments.delta",
                **at,
                "item_id": call["id"],
                "delta": arguments,
            },
            {"type": "response.output_item.done", **at, "item": items[-1]},
        ]
    reply = {
        "id": id,
        "object": "response",
        "created_at": 1,
        "model": body["model"],
        "status": "incomplete" if say.finish else "completed",
        "output": items,
        "usage": {"input_tokens": usage[0], "output_tokens": usage[1], "total_tokens": sum(usage)},
    }
    begun = {**reply, "status": "in_progress", "output": [], "usage": None}
    events = [
        {"type": "response.created", "response": begun},
        *events,
        {"type": "response.completed", "response": reply},
    ]
    return reply, [{**event, "sequence_number": number} for number, event in enumerate(events)]


@contextmanager
def served(app, server=None):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = server or uvicorn.Server(
            uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1)
        )
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def listening():
    """A webhook's address, and a queue of the headers and bodies that reach it."""
    received = queue.Queue()

    async def hook(request):
        received.put((request.headers, await request.body()))
        return Response()

    with served(Starlette(routes=[Route("/v1", hook, methods=["POST"])])) as url:
        yield url, received
