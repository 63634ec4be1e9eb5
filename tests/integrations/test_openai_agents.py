"""What is particular to the Agents SDK's models."""

import json

from starlette.responses import JSONResponse

from testkit.frameworks import OpenAIAgents, client_at


def claude_by_gateway(signature, amount=None):
    """Return Claude's answer as LiteLLM passes it on, with its signed thinking."""
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": signature}
    message = {"role": "assistant", "content": "Done.", "thinking_blocks": [thinking]}
    if amount:
        function = {"name": "refund", "arguments": json.dumps({"amount": amount})}
        message["tool_calls"] = [{"id": f"call_{amount}", "type": "function", "function": function}]
    return JSONResponse({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})


async def test_the_history_keeps_the_thinking_that_was_signed_before_a_retry(provider, lite):
    provider.faults = [
        claude_by_gateway("without the note", amount=1),
        claude_by_gateway("with the note", amount=3),
        claude_by_gateway("at the end"),
    ]
    rule = {"name": "least", "tools": "refund", "require": "args.amount > 2", "message": "Too low."}
    settings = {"rules": [rule], "per_tool": {"refund": "never"}, "store": lite}
    ran = []
    app = OpenAIAgents(client_at(provider.url), lambda *call: ran.append(call[2]), settings)
    history = (await app.run("Refund me.")).to_input_list()
    signatures = [item["encrypted_content"] for item in history if item.get("type") == "reasoning"]
    assert (ran, signatures) == ([3], ["without the note", "at the end"])
