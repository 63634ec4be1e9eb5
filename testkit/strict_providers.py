"""Mock providers that enforce the rules which the real ones document.

Each plays a model that first calls the request's first tool twice, with other amounts in every
sample, and says "Done." once the conversation goes on. None of them uses the product's codecs.
"""

import itertools
import json
import re
import uuid

from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from testkit.shop import ASK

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


def _made(arguments):
    return [(a["order"], a["amount"]) for a in arguments]


class Chat(StrictProvider):
    """Chat Completions: each call is answered by one tool message, straight after it."""

    parameters = ("messages", "max_tokens", "stream_options", "seed", "logprobs", "top_logprobs")
    ending = True

    def check(self, body):
        waiting, arguments = set(), []
        for message in body["messages"]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "A tool message must answer a call.")
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting, "Each of 'tool_calls' must be followed by a tool message.")
            if calls := message.get("tool_calls"):
                self.check_calls(message)
                waiting = {call["id"] for call in calls}
                arguments += [json.loads(call["function"]["arguments"]) for call in calls]
        require(not waiting, "Each of 'tool_calls' must be followed by a tool message.")
        has_answered = any(message["role"] == "assistant" for message in body["messages"])
        return _made(arguments) if has_answered else None

    def check_calls(self, message):
        pass

    def state(self):
        """Return the deltas before the words, and the fields that come with the first call."""
        return [], {}

    def call(self, place):
        return {"id": new_id("call_")}

    def usage(self):
        return {
            "prompt_tokens": 100,
            "completion_tokens": 10,
            "total_tokens": 110,
            "prompt_tokens_details": {"cached_tokens": 60},
            "completion_tokens_details": {"reasoning_tokens": 4},
        }

    def message(self, early, text):
        joined = {key: "".join(delta[key] for delta in early) for key in (early or [{}])[0]}
        return {"role": "assistant", "content": text or None, **joined}

    def answer(self, body, text, calls):
        head = {"id": new_id("chatcmpl-"), "created": 1, "model": body["model"]}
        calls = [
            {
                **self.call(place),
                "type": "function",
                "function": {"name": n, "arguments": json.dumps(a)},
            }
            for place, (n, a) in enumerate(calls)
        ]
        early, late = self.state()
        ending = "tool_calls" if calls else "stop"
        message = self.message(early, text) | late | ({"tool_calls": calls} if calls else {})
        choice = {"index": 0, "message": message, "finish_reason": ending}
        reply = {**head, "object": "chat.completion", "choices": [choice], "usage": self.usage()}
        deltas = [
            {"role": "assistant"},
            *early,
            *({"content": w} for w in re.findall(r"\s*\S+", text)),
        ]
        deltas += [late, *({"tool_calls": [{**c, "index": i}]} for i, c in enumerate(calls))]
        parts = [{"delta": delta, "finish_reason": None} for delta in deltas]
        parts += [{"delta": {}, "finish_reason": ending}] * self.ending
        head["object"] = "chat.completion.chunk"
        events = [{**head, "choices": [{"index": 0, **part}]} for part in parts]
        if body.get("stream_options", {}).get("include_usage"):
            events.append({**head, "choices": [], "usage": self.usage()})
        return reply, events

    def token(self):
        self.issued[token := new_id("state-")] = True
        return token


class Gateway(Chat):
    """A gateway that ends a stream with [DONE] and no finish_reason."""

    ending = False


class Gemini(Chat):
    """Gemini 3 signs the first call of a turn, and wants the signature back on the first call."""

    parameters = ("messages", "max_tokens", "stream_options")

    def call(self, place):
        signature = {"extra_content": {"google": {"thought_signature": self.token()}}}
        return super().call(place) | ({} if place else signature)

    def check_calls(self, message):
        google = message["tool_calls"][0].get("extra_content", {}).get("google", {})
        require(
            google.get("thought_signature") in self.issued,
            "Function call is missing a thought_signature.",
        )


class DeepSeek(Chat):
    """In thinking mode, a message with calls must bring its reasoning_content back."""

    def state(self):
        token = self.token()
        return [{"reasoning_content": token[:9]}, {"reasoning_content": token[9:]}], {}

    def check_calls(self, message):
        require(
            message.get("reasoning_content") in self.issued,
            "The `reasoning_content` must be passed back.",
        )


class OpenRouter(Chat):
    """reasoning_details can arrive after the words, and must come back unchanged. n is ignored."""

    parameters = (*Chat.parameters, "n", "top_k")

    def state(self):
        return [], {
            "reasoning_details": [{"type": "reasoning.encrypted", "data": self.token(), "index": 0}]
        }

    def check_calls(self, message):
        details = [detail.get("data") for detail in message.get("reasoning_details") or ()]
        require(
            len(details) == 1 and details[0] in self.issued, "Reasoning details must be preserved."
        )

    def usage(self):
        return super().usage() | {"cost": 0.25}


class Mistral(Chat):
    """Content is blocks, call ids have nine characters, and no user message follows a tool's."""

    parameters = ("messages", "max_tokens", "stream_options")
    status = 422

    def check(self, body):
        roles = [message["role"] for message in body["messages"]]
        require(
            ("tool", "user") not in itertools.pairwise(roles),
            "Unexpected role 'user' after role 'tool'",
        )
        return super().check(body)

    def state(self):
        return [
            {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]}
        ], {}

    def message(self, early, text):
        words = [{"type": "text", "text": text}] if text else []
        return {"role": "assistant", "content": [*early[0]["content"], *words]}

    def call(self, place):
        return {"id": uuid.uuid4().hex[:9]}

    def check_calls(self, message):
        ids = (call["id"] for call in message["tool_calls"])
        require(
            all(re.fullmatch("[a-zA-Z0-9]{9}", id) for id in ids),
            "Tool call id must have a length of 9.",
        )


class OpenAIReasoning(StrictProvider):
    """Responses: a reasoning item and its follower come back together, by id, or not at all."""

    format = "responses"
    parameters = ("input", "max_output_tokens", "include", "instructions")

    def check(self, body):
        require(body.get("temperature", 1) == 1, "Unsupported parameter: 'temperature'.")
        require("top_p" not in body, "Unsupported parameter: 'top_p'.")
        require(
            "logprobs" not in str(body.get("include")),
            "logprobs are not supported with reasoning models.",
        )
        items = body["input"]
        for before, item in zip([{}, *items], [*items, {}], strict=True):
            if before.get("type") == "reasoning":
                require(
                    self.issued.get(item.get("id")) == before["id"],
                    "Item of type 'reasoning' was provided without its required following item.",
                )
            elif item.get("id") in self.issued:
                raise Rejection("Item was provided without its required 'reasoning' item.")
        calls = [item for item in items if item.get("type") == "function_call"]
        results = [item["call_id"] for item in items if item.get("type") == "function_call_output"]
        require(
            sorted(results) == sorted(c["call_id"] for c in calls),
            "No tool output found for function call.",
        )
        has_answered = calls or any(item.get("role") == "assistant" for item in items)
        return _made(json.loads(call["arguments"]) for call in calls) if has_answered else None

    def answer(self, body, text, calls):
        done = {"status": "completed"}
        items = [{"type": "reasoning", "id": new_id("rs_"), "summary": []}]
        part = {"type": "output_text", "text": text, "annotations": []}
        if text:
            items.append(
                {
                    "type": "message",
                    "id": new_id("msg_"),
                    "role": "assistant",
                    "content": [part],
                    **done,
                }
            )
        for name, arguments in calls:
            ids = {"id": new_id("fc_"), "call_id": new_id("call_")}
            items.append(
                {
                    "type": "function_call",
                    **ids,
                    "name": name,
                    "arguments": json.dumps(arguments),
                    **done,
                }
            )
        self.issued[items[1]["id"]] = items[0]["id"]
        usage = {
            "input_tokens": 100,
            "output_tokens": 10,
            "total_tokens": 110,
            "input_tokens_details": {"cached_tokens": 60},
            "output_tokens_details": {"reasoning_tokens": 4},
        }
        head = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": 1,
            "model": body["model"],
        }
        reply = {**head, **done, "output": items, "usage": usage}
        events = [("created", {"response": {**head, "status": "in_progress", "output": []}})]
        for index, item in enumerate(items):
            at = {"item_id": item["id"], "output_index": index}
            blank = {"message": {"content": []}, "function_call": {"arguments": ""}}
            events.append(("output_item.added", {**at, "item": item | blank.get(item["type"], {})}))
            if item["type"] == "message":
                at["content_index"] = 0
                events.append(("content_part.added", {**at, "part": {**part, "text": ""}}))
                events += [
                    ("output_text.delta", {**at, "delta": w}) for w in re.findall(r"\s*\S+", text)
                ]
                events.append(("output_text.done", {**at, "text": text}))
            elif item["type"] == "function_call":
                events.append(("function_call_arguments.delta", {**at, "delta": item["arguments"]}))
            events.append(("output_item.done", {"output_index": index, "item": item}))
        events.append(("completed", {"response": reply}))
        return reply, [
            {"type": f"response.{kind}", "sequence_number": number, **event}
            for number, (kind, event) in enumerate(events)
        ]


def _words(turns):
    contents = (turn["content"] for turn in turns)
    return [b.get("text") for c in contents for b in ([{"text": c}] if isinstance(c, str) else c)]


class Claude(StrictProvider):
    """With thinking on, a turn with calls begins with its thought, and the temperature is 1.

    A thought's signature covers the messages before it.
    """

    format = "anthropic"
    parameters = ("messages", "max_tokens", "system", "thinking", "cache_control")

    def check(self, body):
        require("max_tokens" in body, "max_tokens: Field required")
        require(
            body.get("temperature", 1) == 1,
            "`temperature` may only be set to 1 when thinking is enabled.",
        )
        waiting, arguments = set(), []
        for place, turn in enumerate(body["messages"]):
            content = turn["content"]
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            require(
                blocks and all(b["text"].strip() for b in blocks if b["type"] == "text"),
                "text content blocks must be non-empty",
            )
            for block in blocks:
                if block["type"] == "thinking":
                    require(
                        self.issued.get(block["signature"])
                        == (block["thinking"], _words(body["messages"][:place])),
                        "Invalid `signature` in `thinking` block",
                    )
            results = {block["tool_use_id"] for block in blocks if block["type"] == "tool_result"}
            require(
                results == waiting,
                "Each `tool_use` block must have a `tool_result` in the next message.",
            )
            calls = [block for block in blocks if block["type"] == "tool_use"]
            require(
                not calls or blocks[0]["type"] == "thinking",
                "A final `assistant` message must start with a thinking block.",
            )
            waiting = {call["id"] for call in calls}
            arguments += [call["input"] for call in calls]
        require(
            body["messages"][-1]["role"] == "user", "The conversation must end with a user message."
        )
        return _made(arguments) if any(t["role"] == "assistant" for t in body["messages"]) else None

    def answer(self, body, text, calls):
        thought = {"type": "thinking", "thinking": new_id("Hm "), "signature": new_id("sig")}
        self.issued[thought["signature"]] = thought["thinking"], _words(body.get("messages", ASK))
        blocks = [thought, *([{"type": "text", "text": text}] if text else [])]
        blocks += [
            {"type": "tool_use", "id": new_id("toolu_"), "name": n, "input": a} for n, a in calls
        ]
        usage = {
            "input_tokens": 40,
            "cache_read_input_tokens": 60,
            "output_tokens": 10,
            "output_tokens_details": {"thinking_tokens": 4},
        }
        ending = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
        head = {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
        }
        begun = {**head, "content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
        for index, block in enumerate(blocks):
            if block["type"] == "tool_use":
                blank, written = {"input": {}}, json.dumps(block["input"])
                deltas = [("input_json", "partial_json", p) for p in (written[:5], written[5:])]
            elif block["type"] == "text":
                blank, deltas = (
                    {"text": ""},
                    [("text", "text", w) for w in re.findall(r"\s*\S+", text)],
                )
            else:
                blank = {"thinking": "", "signature": ""}
                deltas = [(key, key, block[key]) for key in blank]
            events.append(
                {"type": "content_block_start", "index": index, "content_block": block | blank}
            )
            events += [
                {
                    "type": "content_block_delta",
                    "index": index,
                    "delta": {"type": f"{kind}_delta", key: value},
                }
                for kind, key, value in deltas
            ]
            events.append({"type": "content_block_stop", "index": index})
        events += [
            {"type": "message_delta", "delta": ending, "usage": usage},
            {"type": "message_stop"},
        ]
        return {**head, "content": blocks, **ending, "usage": usage}, events


STRICT_PROVIDERS = [Gateway, Gemini, DeepSeek, OpenRouter, Mistral, OpenAIReasoning, Claude]
