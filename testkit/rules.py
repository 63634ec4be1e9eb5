"""Building conversations for the tests of rules."""

import json

from agentguard.messages import Action, Toolbox, ToolCall
from agentguard.risk.rules import Rule, RuleSet
from agentguard.risk.signals import Case


def answered(tool, result, **arguments):
    """Return the two messages of one call and its result. A result that is not text is JSON."""
    call = Action(tool_calls=[ToolCall(name=tool, arguments=arguments)]).to_message()
    content = result if isinstance(result, str) else json.dumps(result)
    return [call, {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": content}]


def rule(require, tools="act", **fields):
    return Rule(**{"name": "r", "message": "No.", **fields}, tools=tools, require=require)


def case(messages=(), *calls, tools=(), **fields):
    """Return a case whose action calls `act` once with each dict of arguments."""
    action = Action(tool_calls=[ToolCall(name="act", arguments=call) for call in calls or [{}]])
    return Case(list(messages), Toolbox(tools), action, writes=[], **fields)


def objections(require, messages=(), *calls, **fields):
    """Return the messages of the signals that one rule gives."""
    signals = RuleSet([rule(require)]).signals(case(messages, *calls, **fields))
    return [signal.message for signal in signals]


def logged(id, *parts, **extras):
    """Return a conversation as a line of a log. Each part is a list of messages."""
    messages = [{"role": "user", "content": "Help."}, *(m for part in parts for m in part)]
    return json.dumps({"id": id, "messages": messages, **extras}) + "\n"


REFUND_LIMIT = {
    "name": "limit",
    "tools": "refund",
    "require": "args.amount <= record(args.order).total",
    "message": "A refund cannot exceed the order's total.",
}


def refund_log():
    """Return four conversations, each with a refund as message 3. `REFUND_LIMIT` stops three."""
    order = answered("lookup", {"id": "A", "total": 10}, order="A")
    return "".join(
        [
            logged("fine", order, answered("refund", "Done.", order="A", amount=10)),
            logged("large", order, answered("refund", "Done.", order="A", amount=11)),
            logged("failed", order, answered("refund", "Error: too much", order="A", amount=99)),
            logged("unseen", order, answered("refund", "Done.", order="B", amount=1)),
        ]
    )
