"""A rule with the effect "block" binds a reviewer's edit, however the verdict arrives."""

import threading
import time

import openai
import pytest
from pydantic_ai import DeferredToolResults, ToolApproved

from agentguard import Action, Guard, InputError, ReviewQueue, ScriptedModel, ToolCall
from agentguard_langgraph import resume
from agentguard_openai import wrap
from testkit.agents import CONFIG, Shop
from testkit.frameworks import FRAMEWORKS, PydanticAI, client_at
from testkit.provider import Say, refunds
from testkit.shop import ASK, TOOLS, refund

RULE = {"name": "cap", "tools": "refund", "require": "args.amount <= 50", "message": "At most 50."}
SETTINGS = {"per_tool": {"refund": "always"}, "rules": [RULE | {"effect": "block"}]}
amounts = pytest.mark.parametrize(("amount", "ran"), [(40, [40]), (800, [])])


def edit(store, **arguments):
    queue = ReviewQueue(store)
    while not (pending := queue.pending()):
        time.sleep(0.01)
    queue.decide(pending[0].id, "edit", arguments=[arguments], reviewer="r")
    return pending[0].id


@amounts
def test_a_waiting_request(lite, amount, ran):
    threading.Thread(target=edit, args=[lite], kwargs={"order": "A", "amount": amount}).start()
    decision = Guard(ScriptedModel(refund(5)), store=lite, hold=20, **SETTINGS).decide(ASK, TOOLS)
    calls = decision.action.tool_calls if decision.outcome == "run" else []
    assert [call.arguments["amount"] for call in calls] == ran


def test_a_handler(provider):
    provider.says = refunds(5)
    edited = Action(tool_calls=[ToolCall(name="refund", arguments={"order": "A", "amount": 800})])
    client = openai.OpenAI(base_url=provider.url, api_key="k")
    guarded = wrap(client, on_escalate=lambda decision: edited, **SETTINGS)
    with pytest.raises(InputError, match="a rule blocks it: At most 50"):
        guarded.chat.completions.create(model="m", messages=ASK, tools=TOOLS)


@pytest.mark.parametrize("kind", ["agent", "graph"])
def test_langgraph_asks_again(kind):
    shop = Shop(ScriptedModel(refund(5), "Done."), kind, **SETTINGS)
    shop.start()
    action = {"name": "refund", "args": {"order": "A", "amount": 800}}
    assert "At most 50" in shop.resume({"type": "edit", "edited_action": action})["error"]
    assert shop.ran == []


@amounts
def test_langgraph_through_the_queue(lite, amount, ran):
    shop = Shop(ScriptedModel(refund(5), "Done."), store=lite, **SETTINGS)
    shop.start()
    id = edit(lite, order="A", amount=amount)
    resume(shop.graph, CONFIG, lite)
    assert [amount for _, amount in shop.ran] == ran
    assert (ReviewQueue(lite).get(id).why == "A rule blocks the reviewer's edit.") == (not ran)


def test_an_edit_outranks_a_rule_that_only_asks(lite):
    shop = Shop(ScriptedModel(refund(5), "Done."), store=lite, **SETTINGS | {"rules": [RULE]})
    shop.start()
    edit(lite, order="A", amount=800)
    resume(shop.graph, CONFIG, lite)
    assert shop.ran == [("A", 800)]


@amounts
@pytest.mark.parametrize("kind", FRAMEWORKS)
async def test_a_framework_that_pauses_for_approvals(provider, lite, kind, amount, ran):
    provider.says, done = [Say("", [("refund", {"amount": 5})])], []

    def on_call(id, tool, amount):
        done.append(amount)
        return "ok"

    app = kind(client_at(provider.url), on_call, {"store": lite, **SETTINGS})
    paused = await app.run("Refund me.", conversation_id="c1")
    provider.says = [Say("Done.")]
    edit(lite, amount=amount)
    await app.resume(paused)
    assert done == ran
    assert ("At most 50." in str(provider.requests[-1])) == (not ran)


async def test_the_applications_own_edit_must_fit_the_schema(provider, lite, caplog):
    provider.says, done = [Say("", [("refund", {"amount": 5})])], []
    app = PydanticAI(
        client_at(provider.url), lambda *call: done.append(call), {"store": lite, **SETTINGS}
    )
    paused = await app.run("Refund me.", conversation_id="c1")
    provider.says = [Say("Done.")]
    approvals = dict.fromkeys(app.paused(paused), ToolApproved(override_args={"amont": 8}))
    results = DeferredToolResults(approvals=approvals)
    await app.run(None, paused.all_messages(), deferred_tool_results=results)
    assert done == []
    assert "A reviewer's edit did not run" in caplog.text
