"""Filling a store with guarded steps, verdicts and labels, for the report and for cases."""

import json
import os
import random

from agentguard import Guard, ReviewQueue, ScriptedModel
from agentguard.models import Meter, Prompt
from agentguard.store import schema
from agentguard.wire import TokenCounts
from testkit.chats import user
from testkit.shop import ASK, TOOLS, call, refund, tool

TORN = {refund(5): 0.4, refund(6): 0.35, refund(7): 0.25}
LIMIT = {
    "name": "limit",
    "tools": "refund",
    "require": "args.amount <= 100",
    "message": "A refund is at most 100.",
}


class BilledModel(ScriptedModel):
    """A scripted model that bills each request as a hosted one does."""

    def __init__(self, *steps, name="gpt-4o", prompt=1000, cached=0, cache_writes=0, usage=None):
        super().__init__(*steps)
        self.name, self._usage = name, usage or {}
        self._counts = TokenCounts(prompt, 0, cached, 0, cache_writes)

    def sample(self, request):
        meter, request.meter = request.meter, Meter()
        draw, request.meter = super().sample(request), meter
        if count := len(draw.samples):
            meter.add(requests=1)
            completion = 50 * count * bool(self._counts.prompt)
            meter.add_reply(self._counts._replace(completion=completion), self._usage, count)
        return draw


def record(store, script, messages=ASK, tools=TOOLS, **settings):
    """Record one step in a conversation of its own, and return its guard and its decision."""
    model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
    guard = Guard(model, store=store, seed=0, **settings)
    decision = guard.decide(messages, tools, conversation_id=os.urandom(4).hex())
    assert guard.flush()
    return guard, (guard.observer.decisions[-1] if settings.get("mode") else decision)


def hold(store, script=TORN, messages=ASK, tools=TOOLS, seconds=600, **settings):
    """Record a step that the guard holds, and queue it."""
    guard, decision = record(store, script, messages, tools, **settings)
    assert decision.outcome == "ask"
    guard.reviews.submit(decision, Prompt.checked(messages, tools), "langgraph", seconds)
    return guard, decision


def review(store, verdict, script=TORN, deliver=True, **options):
    """Hold a step and answer it. `verdict` is a type, or the keywords of `ReviewQueue.decide`."""
    guard, decision = hold(store, script, **options)
    details = {"type": verdict} if isinstance(verdict, str) else verdict
    ReviewQueue(store).decide(decision.id, reviewer="support", **details)
    if deliver:
        guard.reviews.collect(decision)
    return decision


def audit(store, correct, script=None, **settings):
    """Record a step that is drawn for an audit, and label it unless `correct` is None."""
    _, decision = record(store, script or refund(5), audit_rate=1, **settings)
    if correct is not None:
        ReviewQueue(store).label(decision.id, correct, reviewer="support")
    return decision


def edit(amount, order="A", **rest):
    return {"type": "edit", "arguments": [{"order": order, "amount": amount, **rest}]}


SHOP_TOOLS = [
    *TOOLS,
    *(
        tool(name, ["order", "amount"], order="string", amount="number")
        for name in ("credit", "exchange")
    ),
]


def busy_shop(store, conversations, agent="shop", **settings):
    """Record conversations of three steps, with a reviewer who knows each right amount.

    The model is mostly sure and right, sometimes torn, and now and then sure of a wrong amount.
    """
    dice, queue, plan = random.Random(agent), ReviewQueue(store), {}

    def next_step(prompt):
        return plan["retry"] if prompt.turns_sent_back else plan["step"]

    model = BilledModel(next_step, prompt=2400, cached=1800)
    settings = {"audit_rate": 0.1, "rules": [LIMIT], "read_only": ["lookup"]} | settings
    guard = Guard(model, store=store, agent=agent, **settings)
    held, truth = [], {}
    for number in range(conversations):
        name = dice.choices(["refund", "credit", "exchange"], [6, 3, 1])[0]
        id, order, due = f"{agent}-{number}", f"A{number}", dice.randrange(5, 90)
        right, wrong, other, large = (
            call(name, order=order, amount=due + extra) for extra in (0, 5, 9, 200)
        )
        scripts = [
            right,
            {right: 0.4, wrong: 0.35, other: 0.25},
            {wrong: 0.45, right: 0.3, other: 0.25},
            large,
            wrong,
        ]
        write = dice.choices(scripts, [78, 8, 6, 5, 3])[0]
        truth[id], messages = due, [user(f"Please {name} order {order}.")]
        for step in (call("lookup", order=order), write, "That is done."):
            plan.update(step=step, retry=dice.choice([right, right, large]))
            decision = guard.decide(messages, SHOP_TOOLS, conversation_id=id)
            if settings.get("mode"):
                guard.observer.flush(None)
            if decision.outcome == "ask":
                held.append((decision, Prompt.checked(list(messages), SHOP_TOOLS)))
            messages.append(message := decision.action.to_message())
            for made in message.get("tool_calls", ()):
                result = json.dumps({"order": order, "due": due})
                messages.append({"role": "tool", "tool_call_id": made["id"], "content": result})
    assert guard.flush(600)

    def is_right(action, id):
        return action.tool_calls[0].arguments["amount"] == truth[id]

    for decision, prompt in held:
        guard.reviews.submit(decision, prompt, "langgraph", 3600)
    for decision, _ in held:
        id, arguments = decision.conversation_id, decision.action.tool_calls[0].arguments
        mended = dice.choice([edit(truth[id], arguments["order"])] * 3 + [{"type": "reject"}])
        verdict = {"type": "approve"} if is_right(decision.action, id) else mended
        queue.decide(decision.id, reviewer="support", **verdict)
        guard.reviews.collect(decision)
    for item in queue.audits(conversations, agent=agent):
        taken, chosen = (
            is_right(a, item.conversation_id) for a in (item.taken, item.decision.action)
        )
        queue.label(item.id, taken, reviewer="support", guard_correct=chosen)


def set_times(store, id, **times):
    """Change when a review was `created` and `decided`."""
    with store.database.transaction() as connection:
        connection.execute(schema.reviews.update().filter_by(id=id).values(times))
