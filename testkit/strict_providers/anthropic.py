"""A strict provider that speaks Anthropic's Messages."""

import json
import re

from testkit.shop import ASK
from testkit.strict_providers.base import StrictProvider, new_id, refunds_in, require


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
        return (
            refunds_in(arguments)
            if any(t["role"] == "assistant" for t in body["messages"])
            else None
        )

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
