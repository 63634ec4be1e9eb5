"""Mock providers that replay recorded runs with a hosted model's pace, prompt cache and prices.

Both are HTTP transports for the providers' own SDKs. They use none of the product's codecs.
"""

import asyncio
import json
import random
import re
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field

import httpx2

from agentguard.integration import GUARD_NOTE

CHARACTERS_PER_TOKEN = 4
FIRST_TOKEN_SECONDS = 0.5
SECONDS_PER_UNCACHED_TOKEN = 1 / 50_000
TOKENS_PER_SECOND = 70
# Each request draws these three from a log-normal distribution with this sigma.
FIRST_TOKEN_SPREAD, RATE_SPREAD, LENGTH_SPREAD = 0.25, 0.15, 0.3
TOKENS_BEFORE_A_NAME = 5
TOKENS_PER_EVENT = 4
JUDGES_REASONING_TOKENS = 150
LEAST_CACHED_TOKENS = 1024
CACHE_SECONDS = 300


def tokens(text):
    return -(-len(text) // CHARACTERS_PER_TOKEN)


def tag(number):
    """Return the mark by which a provider recognises a run. It opens the first user message."""
    return f"[run {number}] "


@dataclass
class PacedProvider(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Answers each step with what the recorded agent said there.

    Attributes:
        runs: Each run's messages, by the number in its tag.
        writes: The names of the tools that write.
        dissent: The chance that a further sample of a write has another argument.
        reasoning: How many tokens of hidden reasoning come before each answer.
        dollars: What each run has cost so far.
    """

    runs: dict
    writes: set
    dissent: float = 0.0
    reasoning: int = 0
    dollars: Counter = field(default_factory=Counter)
    _asked: Counter = field(default_factory=Counter)
    _cache: dict = field(default_factory=dict)

    def handle_request(self, request):
        return self._respond(request)

    async def handle_async_request(self, request):
        return self._respond(request)

    def _respond(self, request):
        started, body = time.monotonic(), json.loads(request.content)
        run = int(re.search(rb"\[run (\d+)\]", request.content)[1])
        heard = sum(GUARD_NOTE not in str(part) for part in self.inputs(body))
        step = run, heard if body.get("tools") else "judge"
        number, self._asked[step] = self._asked[step], self._asked[step] + 1
        # A step's first request is as lucky with a guard as without, so that the two pair up.
        luck = random.Random(f"{step} {number}")
        wait, rate = luck.lognormvariate(0, FIRST_TOKEN_SPREAD), luck.lognormvariate(0, RATE_SPREAD)
        total, read, keys = self.read_cache(body, started)
        first_token = started + FIRST_TOKEN_SECONDS * wait
        first_token += (total - read) * SECONDS_PER_UNCACHED_TOKEN
        for key in keys:  # An entry can be read only once the response that writes it has begun.
            since = self._cache[key][0] if self.is_cached(key, started) else first_token
            self._cache[key] = since, started + CACHE_SECONDS
        says = [
            self._say(body, run, heard, luck if number or choice else None)
            for choice in range(body.get("n") or 1)
        ]
        lengths = [self.reasoning + sum(piece[0] for piece in _pieces(*say)) for say in says]
        written = max(keys.values(), default=read) - read
        usage, dollars = self.bill(total, read, written, sum(lengths))
        self.dollars[run] += dollars

        def at(count):
            return first_token + count / (TOKENS_PER_SECOND * rate)

        if not body.get("stream"):
            parts = [(at(max(lengths)), json.dumps(self.reply(body, says, usage)))]
            return httpx2.Response(200, headers=_JSON, stream=_Paced(parts))
        count, parts = self.reasoning, []
        for size, event in self.events(body, says[0], usage):
            name = f"event: {event['type']}\n" if "type" in event else ""
            parts.append((at(count := count + size), f"{name}data: {json.dumps(event)}\n\n"))
        parts.append((at(count), self.stream_end))
        return httpx2.Response(200, headers=_EVENTS, stream=_Paced(parts))

    def is_cached(self, key, now):
        since, until = self._cache.get(key, (0, 0))
        return since <= now < until

    def _say(self, body, run, heard, luck):
        """Return an answer's words and calls. `luck` is None for a step's first sample."""
        if not body.get("tools"):
            return _clearing_verdicts(json.dumps(body["messages"][-1])), []
        said = 0
        for message in self.runs[run]:
            said += message["role"] in ("user", "tool")
            if message["role"] == "assistant" and said >= heard:
                break
        text = message.get("content") or ""
        calls = [tuple(map(c["function"].get, _CALL)) for c in message.get("tool_calls") or ()]
        if luck:
            text = (text * 3)[: round(len(text) * luck.lognormvariate(0, LENGTH_SPREAD))]
            if luck.random() < self.dissent:
                calls = [(n, _changed(a, luck) if n in self.writes else a) for n, a in calls]
        return text, calls


class WithN(PacedProvider):
    """Chat Completions, at GPT-4.1's prices.

    `n` bills the prompt once and the output of every choice. Prompts are cached unasked, from 1,024
    tokens on and in steps of 128. Tool calls have no log-probabilities.
    """

    stream_end = "data: [DONE]\n\n"

    def inputs(self, body):
        return [m for m in body["messages"] if m["role"] in ("user", "tool")]

    def read_cache(self, body, now):
        """Return the prompt's tokens, how many are cached, and the entries that it writes."""
        text = json.dumps([body.get("tools"), body["messages"]], ensure_ascii=False)
        key, keys, size = None, {}, 128 * CHARACTERS_PER_TOKEN
        for end in range(size, len(text), size):
            key = hash((key, text[end - size : end]))
            if end // CHARACTERS_PER_TOKEN >= LEAST_CACHED_TOKENS:
                keys[key] = end // CHARACTERS_PER_TOKEN
        read = max((end for key, end in keys.items() if self.is_cached(key, now)), default=0)
        return tokens(text), read, keys

    def bill(self, total, read, written, output):
        usage = {
            "prompt_tokens": total,
            "completion_tokens": output,
            "total_tokens": total + output,
            "prompt_tokens_details": {"cached_tokens": read},
        }
        return usage, (2 * (total - read) + 0.5 * read + 8 * output) / 1e6

    def reply(self, body, says, usage):
        choices = []
        for index, (text, calls) in enumerate(says):
            message = {"role": "assistant", "content": text or None}
            if calls:
                message["tool_calls"] = [_chat_call(*call) for call in calls]
            ending = "tool_calls" if calls else "stop"
            choices.append({"index": index, "message": message, "finish_reason": ending})
        return _chat_head(body, "chat.completion") | {"choices": choices, "usage": usage}

    def events(self, body, say, usage):
        """Yield each event, with the tokens that the model must write before it can be sent."""
        head, index = _chat_head(body, "chat.completion.chunk"), -1

        def chunk(delta, ending=None):
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": ending}]}

        yield 0, chunk({"role": "assistant"})
        for size, kind, text in _pieces(*say):
            index += kind == "name"
            call = _chat_call(text, "") if kind == "name" else {"function": {"arguments": text}}
            delta = (
                {"content": text} if kind == "text" else {"tool_calls": [call | {"index": index}]}
            )
            yield size, chunk(delta)
        yield 0, chunk({}, "tool_calls" if say[1] else "stop")
        if (body.get("stream_options") or {}).get("include_usage"):
            yield 0, head | {"choices": [], "usage": usage}


class WithoutN(PacedProvider):
    """Anthropic's Messages, at Claude Sonnet 4.5's prices. It has no `n`.

    A prompt is cached only up to a block that the request marks, from 1,024 tokens on. A request
    reads the longest entry that ends within 20 blocks before one of its marks.
    """

    stream_end = ""

    def inputs(self, body):
        return [b for m in body["messages"] if m["role"] == "user" for b in _blocks(m["content"])]

    def read_cache(self, body, now):
        blocks = [*body.get("tools", ()), *_blocks(body.get("system", []))]
        blocks += [block for message in body["messages"] for block in _blocks(message["content"])]
        marks = [place for place, block in enumerate(blocks) if "cache_control" in block]
        marks += [len(blocks) - 1] * ("cache_control" in body)
        key, total, prefixes = None, 0, []
        for block in blocks:
            text = json.dumps({k: v for k, v in block.items() if k != "cache_control"})
            key, total = hash((key, text)), total + tokens(text)
            prefixes.append((key, total))
        near = (prefix for mark in marks for prefix in prefixes[max(mark - 19, 0) : mark + 1])
        hits = {key: end for key, end in near if self.is_cached(key, now)}
        marked = dict(prefixes[mark] for mark in marks if prefixes[mark][1] >= LEAST_CACHED_TOKENS)
        return total, max(hits.values(), default=0), hits | marked

    def bill(self, total, read, written, output):
        usage = {
            "input_tokens": (plain := total - read - written),
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "output_tokens": output,
        }
        return usage, (3 * plain + 0.3 * read + 3.75 * written + 15 * output) / 1e6

    def reply(self, body, says, usage):
        ((text, calls),) = says
        blocks = [{"type": "text", "text": text}] * bool(text)
        blocks += [_tool_use(name, json.loads(arguments)) for name, arguments in calls]
        head = {"id": _id("msg_"), "type": "message", "role": "assistant", "model": body["model"]}
        ending = "tool_use" if calls else "end_turn"
        return head | {"content": blocks, "stop_reason": ending, "usage": usage}

    def events(self, body, say, usage):
        begun = self.reply(body, [("", [])], usage | {"output_tokens": 1}) | {"stop_reason": None}
        yield 0, {"type": "message_start", "message": begun}
        index = -1
        for size, kind, text in _pieces(*say):
            if kind == "name" or index < 0:
                if index >= 0:
                    yield 0, {"type": "content_block_stop", "index": index}
                block = _tool_use(text, {}) if kind == "name" else {"type": "text", "text": ""}
                start = {"type": "content_block_start", "index": (index := index + 1)}
                yield size * (kind == "name"), start | {"content_block": block}
            if kind != "name":
                delta = {"type": "text_delta", "text": text}
                if kind == "arguments":
                    delta = {"type": "input_json_delta", "partial_json": text}
                yield size, {"type": "content_block_delta", "index": index, "delta": delta}
        yield 0, {"type": "content_block_stop", "index": index}
        ending = {"stop_reason": "tool_use" if say[1] else "end_turn"}
        yield 0, {"type": "message_delta", "delta": ending, "usage": usage}
        yield 0, {"type": "message_stop"}


_JSON, _EVENTS = {"content-type": "application/json"}, {"content-type": "text/event-stream"}
_CALL = ("name", "arguments")


class _Paced(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """A response's body, each part of which is sent at its own time."""

    def __init__(self, parts):
        self._parts = parts

    def __iter__(self):
        for moment, text in self._parts:
            time.sleep(max(moment - time.monotonic(), 0))
            yield text.encode()

    async def __aiter__(self):
        for moment, text in self._parts:
            await asyncio.sleep(moment - time.monotonic())
            yield text.encode()


def _pieces(text, calls):
    """Yield an answer as it is written: each piece's tokens, its kind and its text."""

    def split(kind, whole, size=TOKENS_PER_EVENT * CHARACTERS_PER_TOKEN):
        parts = (whole[start : start + size] for start in range(0, len(whole), size))
        return ((tokens(part), kind, part) for part in parts)

    yield from split("text", text)
    for name, arguments in calls:
        yield TOKENS_BEFORE_A_NAME + tokens(name), "name", name
        yield from split("arguments", arguments)


def _changed(arguments, luck):
    """Return the arguments with one other value, or as they are if none is a text."""
    values = json.loads(arguments)
    name = next((name for name, value in values.items() if isinstance(value, str)), None)
    return json.dumps(values | ({name: f"{values[name]}{luck.randrange(99)}"} if name else {}))


def _clearing_verdicts(question):
    reason = "The records and the user's words agree with every argument of this call."
    verdicts = [
        {"call": int(number), "reason": reason, "kind": None, "argument": None}
        | {"probability_wrong": 0.05}
        for number in re.findall(r"<proposed_call number=\W+(\d+)", question)
    ]
    return "Hmm " * JUDGES_REASONING_TOKENS + json.dumps({"verdicts": verdicts})


def _id(prefix):
    return prefix + uuid.uuid4().hex


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _tool_use(name, arguments):
    return {"type": "tool_use", "id": _id("toolu_"), "name": name, "input": arguments}


def _chat_call(name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": _id("call_"), "type": "function", "function": function}


def _chat_head(body, kind):
    return {"id": _id("chatcmpl-"), "object": kind, "created": 1, "model": body["model"]}
