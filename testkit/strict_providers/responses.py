"""A strict provider that speaks OpenAI's Responses."""

import json
import re

from testkit.strict_providers.base import Rejection, StrictProvider, new_id, refunds_in, require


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
        return refunds_in(json.loads(call["arguments"]) for call in calls) if has_answered else None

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
