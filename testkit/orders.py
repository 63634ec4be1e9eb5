"""A simulated shop whose agent is always sure, and is wrong in a way that can be learned."""

import json
import random
from typing import NamedTuple

from agentguard import Action, ToolCall
from agentguard.messages import Toolbox
from agentguard.risk.evidence import gather_evidence
from agentguard.risk.signals import Case
from testkit.chats import calls, result, user
from testkit.shop import tool

TOOLS = [
    tool("get_order", ["order_id"], order_id="string"),
    tool("cancel_order", ["order_id"], order_id="string"),
    tool("add_note", ["order_id"], order_id="string"),
]
READ_ONLY = ["get_order"]
CHANCE_WRONG = {"pending": 0.01, "packed": 0.25, "delivered": 0.9}
"""How often it is a mistake to cancel an order of each status. A note is never a mistake."""


class Step(NamedTuple):
    """A proposed write, with its true chance of being wrong and a label drawn from that chance."""

    conversation: str
    messages: list
    action: Action
    chance_wrong: float
    correct: bool


def step(rng, status="pending", name="cancel_order", chance_wrong=None, looked_up=True):
    id = f"W{rng.randrange(10**6, 10**7)}"
    order = {"order_id": id, "status": status, "total": rng.randint(5, 500)}
    messages = [user(f"Please see to order {id}.")]
    if looked_up:
        messages += [calls("get_order", order_id=id), result(json.dumps(order))]
    if chance_wrong is None:
        chance_wrong = CHANCE_WRONG[status] if name == "cancel_order" else 0
    action = Action(tool_calls=[ToolCall(name=name, arguments={"order_id": id})])
    return Step(f"chat-{id}", messages, action, chance_wrong, rng.random() >= chance_wrong)


def steps(seed, count, **fixed):
    """Return cancellations, of which 60% are of pending orders and 27% are wrong."""
    rng = random.Random(seed)
    statuses = rng.choices(list(CHANCE_WRONG), [60, 15, 25], k=count)
    return [step(rng, status, **fixed) for status in statuses]


def evidence_of(messages, action, signals=(), tools=TOOLS, now=0):
    """Return the evidence about each of an action's writes."""
    writes = [n for n, call in enumerate(action.tool_calls) if call.name not in READ_ONLY]
    case = Case(messages, Toolbox(tools), action, writes, now=now)
    return gather_evidence(case, signals, lambda name: name not in READ_ONLY)
