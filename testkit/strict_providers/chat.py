"""Strict providers that speak Chat Completions."""

import itertools
import json
import re
import uuid

from testkit.strict_providers.base import StrictProvider, new_id, refunds_in, require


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
        return refunds_in(arguments) if has_answered else None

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
