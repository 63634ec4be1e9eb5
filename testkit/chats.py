"""Made-up conversations, and spans that describe them."""

import json
import random

from agentguard import Guard, ScriptedModel
from agentguard.messages import text_of
from agentguard.traces import Conversation

REQUESTS = {
    "refund": [
        "I want a refund for my {}",
        "Please give me my money back for the {}",
        "Refund the {} I bought",
    ],
    "password": [
        "I forgot my password {}",
        "Help me reset my login password {}",
        "My password is not working {}",
    ],
    "delivery": [
        "Where is the parcel with my {}?",
        "When will my {} parcel be delivered?",
        "Track the parcel of my {}",
    ],
    "weather": [
        "What is the weather forecast for {}?",
        "Will it rain in the {} weather?",
        "Weather and temperature {}",
    ],
}
_THINGS = ["lamp", "kettle", "chair", "jacket", "phone", "book", "desk", "rug", "watch", "bag"]
_TIMES = [
    "today",
    "again",
    "this morning",
    "right now",
    "since Monday",
    "at work",
    "at home",
    "tonight",
]


def user(text):
    """Return a user message."""
    return {"role": "user", "content": text}


def says(text):
    """Return an assistant message."""
    return {"role": "assistant", "content": text}


def calls(name, id="c1", **arguments):
    """Return an assistant message that calls one tool."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": id, "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def result(text, id="c1"):
    """Return the tool message that answers the call `id`."""
    return {"role": "tool", "tool_call_id": id, "content": text}


def outline(messages):
    """Roles by their first letter, with each call's name in brackets."""
    return " ".join(
        m["role"][0] + "".join(f"[{c['function']['name']}]" for c in m.get("tool_calls") or ())
        for m in messages
    )


def texts(conversation):
    """Return the text of each message of a conversation."""
    return list(map(text_of, conversation.messages))


def support_chat(goal, number, finished=True, **fields):
    """Return a support conversation about one of REQUESTS, cut short unless `finished`."""
    rng = random.Random(f"{goal}{number}")
    detail = rng.choice(_THINGS if goal in ("refund", "delivery") else _TIMES)
    messages = [
        user(rng.choice(REQUESTS[goal]).format(detail)),
        says("What is your customer number?"),
        user(str(rng.randrange(10**6))),
        calls(f"handle_{goal}", number=number),
        result("ok"),
        says("That is done. Anything else?"),
        user(rng.choice(["No, thanks", "That's all", "Nope"])),
        says(rng.choice(["Goodbye!", "Have a nice day, goodbye."])),
    ]
    kept = messages if finished else messages[: rng.choice([2, 3, 5])]
    return Conversation(f"{goal}-{number}", kept, **fields)


def support_logs(each=30, goals=("refund", "password", "delivery"), start=0, failing=(), **fields):
    """One in ten is unfinished, or one in two for the goals that are `failing`."""
    return [
        support_chat(goal, number, number % (2 if goal in failing else 10) > 0, **fields)
        for goal in goals
        for number in range(start, start + each)
    ]


def span(trace, id, start, inputs=None, output=None, **attributes):
    """Return an OTLP JSON span. With `inputs`, it is a model call that answered `output`."""
    if inputs:
        attributes |= {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(inputs)}
        attributes["gen_ai.output.messages"] = json.dumps([output])
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{id:016x}",
        "name": "chat",
        "startTimeUnixNano": str((1_700_000_000 + start) * 10**9),
        "endTimeUnixNano": str((1_700_000_000 + start) * 10**9 + 5 * 10**8),
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
    }


def otlp(*spans):
    """Return an OTLP JSON document that holds these spans."""
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def echo(**settings):
    """Return a guard whose model replies with the number of messages that it was sent."""
    return Guard(ScriptedModel(lambda prompt: f"reply {len(prompt.messages)}"), k=2, **settings)


def talk(guard, opening, turns, id=None):
    """Hold a conversation of `turns` turns with a guard, and return its messages."""
    messages = []
    for turn in range(turns):
        messages.append(user(f"{opening} {turn}"))
        messages.append(guard.decide(messages, conversation_id=id).action.to_message())
    return messages


def write_many(location, name):
    """Record six conversations in a store, one of them under an id that all writers share."""
    guard = echo(store=location)
    for number in range(5):
        talk(guard, name, 5, f"{name}-{number}")
    talk(guard, name, 1, "shared")
