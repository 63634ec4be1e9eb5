"""The tools and conversation that most tests share."""

import re

from agentguard import ScriptedModel

call = ScriptedModel.call


def tool(name, required=(), **properties):
    schemas = {k: {"type": v} if isinstance(v, str) else v for k, v in properties.items()}
    parameters = {"type": "object", "properties": schemas, "required": list(required)}
    return {
        "type": "function",
        "function": {"name": name, "description": f"The {name} tool.", "parameters": parameters},
    }


TOOLS = [
    tool("refund", ["order", "amount"], order="string", amount="number", note="string"),
    tool("lookup", ["order"], order="string", full={"type": "boolean", "default": False}),
]
ASK = [{"role": "user", "content": "Please refund order A."}]


def refund(amount, order="A", **rest):
    return call("refund", order=order, amount=amount, **rest)


def ask(client, messages=ASK, **options):
    """One chat completion through an OpenAI client, as its message."""
    completion = client.chat.completions.create(
        model="m", messages=messages, tools=TOOLS, **options
    )
    return completion.choices[0].message


def mentions(value, amount):
    """Return whether the amount appears as a number. Ids and timings can hold its digits too."""
    return bool(re.search(rf"(?<![\w.]){amount}(?!\w)", str(value)))
