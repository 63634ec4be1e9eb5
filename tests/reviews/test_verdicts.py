"""One protocol for every caller: verdicts for each call, private notes, and how items end."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest
from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import tool

from agentguard import Guard, InputError, ReviewQueue, ScriptedModel
from agentguard_langgraph import resume
from agentguard_openai import wrap
from testkit.agents import CONFIG, Shop
from testkit.chats import result, says, user
from testkit.provider import Say, refunds
from testkit.shop import ASK, TOOLS, ask, refund
from testkit.stores import UNSURE, next_item, paused

ALWAYS = {"per_tool": {"refund": "always"}}
NOTE = "INTERNAL: suspected fraud"
ONE_OF_TWO = {"calls": [{"type": "reject", "message": NOTE}, {"type": "approve"}]}
TWO = [Say(calls=[("refund", {"order": order, "amount": 5}) for order in "AB"])]


@pytest.fixture
def client(provider, lite):
    def build(**settings):
        plain = openai.OpenAI(base_url=provider.url, api_key="key")
        return wrap(plain, **{"store": lite, "hold": 20} | settings)

    return build


def reviewed(store, request, **verdict):
    """Make a request that waits, and give it a verdict. Return its answer and the item's id."""
    with ThreadPoolExecutor() as pool:
        answer, item = pool.submit(request), next_item(store)
        ReviewQueue(store).decide(item.id, reviewer="support", **verdict)
        return answer.result(), item.id


def orders(message):
    return [json.loads(call.function.arguments)["order"] for call in message.tool_calls or ()]


@pytest.mark.parametrize("kind", ["agent", "graph"])
def test_rejecting_one_of_two_calls_lets_the_other_run_in_a_thread(lite, kind):
    shop = paused(lite, kind, refund(5, "A") + refund(5, "B"), **ALWAYS)
    id = ReviewQueue(lite).decide(next_item(lite).id, reviewer="support", **ONE_OF_TWO).id
    resume(shop.graph, CONFIG, lite)
    Guard(store=lite).flush()
    assert shop.ran == [("B", 5)]
    assert [message.type for message in shop.messages] == ["human", "ai", "tool", "tool", "ai"]
    assert [r.outcome for r in ReviewQueue(lite).get(id).results] == ["did not run", "ran"]


def test_rejecting_one_of_two_calls_lets_the_other_run_in_a_request(provider, client, lite):
    provider.says = list(TWO)
    answer, _ = reviewed(lite, lambda: ask(client(**ALWAYS)), **ONE_OF_TWO)
    assert orders(answer) == ["B"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_note_reaches_the_model_and_never_the_user(provider, client, lite, restarts):
    provider.says, first = refunds(5), client(**ALWAYS)
    request = {"model": "m", "messages": ASK, "tools": TOOLS}
    completion, _ = reviewed(
        lite, lambda: first.chat.completions.create(**request), type="reject", message=NOTE
    )
    assert NOTE not in completion.model_dump_json()
    provider.says = [Say("I cannot.")]
    history = [*ASK, says(completion.choices[0].message.content), user("Why not?")]
    ask(client() if restarts else first, history)
    assert NOTE in provider.requests[-1]["messages"][1]["content"]


def test_a_note_on_a_rejected_reply_is_in_no_message_that_a_chat_window_shows():
    told = []
    steps = (
        {"a": 0.4, "b": 0.3, "c": 0.3},
        lambda p: told.append(p.messages[-1]["content"]) or "OK.",
    )
    shop = Shop(ScriptedModel(*steps), guard_replies=True)
    shop.start()
    shop.resume({"type": "reject", "message": NOTE})
    assert NOTE in told[0]
    assert not any(NOTE in message.text for message in shop.messages)


def test_a_delivered_call_is_unknown_until_its_result_is_seen(provider, client, lite):
    provider.says, wrapped = refunds(5), client(**ALWAYS)
    answer, id = reviewed(lite, lambda: ask(wrapped), type="approve")
    assert ReviewQueue(lite).get(id).outcome == "unknown"
    provider.says = [Say("Done.")]
    ask(wrapped, [*ASK, answer.model_dump(), result("Refunded.", answer.tool_calls[0].id)])
    Guard(store=lite).flush()
    assert ReviewQueue(lite).get(id).outcome == "ran"


def test_an_approval_that_the_user_overtook_says_that_it_did_not_run(lite):
    shop = paused(lite)
    id = ReviewQueue(lite).decide(next_item(lite).id, "approve", reviewer="support").id
    shop.run({"messages": [user("No, forget it.")]})
    Guard(store=lite).flush()
    item = ReviewQueue(lite).get(id)
    assert (item.verdict.type, item.outcome, "moved on" in item.why) == (
        "approve",
        "did not run",
        True,
    )


def test_two_users_with_the_same_request_each_get_an_item(provider, client, lite):
    provider.says, wrapped = refunds(5), client(**ALWAYS)
    with ThreadPoolExecutor() as pool:
        answers = []
        for number in range(2):
            answers.append(pool.submit(ask, wrapped))
            next_item(lite, number)
        for item, type in zip(ReviewQueue(lite).pending(), ["reject", "approve"], strict=True):
            ReviewQueue(lite).decide(item.id, type, reviewer="support")
    assert [orders(answer.result()) for answer in answers] == [[], ["A"]]


def test_an_edit_with_an_unknown_argument_is_refused(lite):
    paused(lite)
    edit = [{"order": "A", "amount": 5, "notes": "late"}]
    with pytest.raises(InputError, match=r"no such argument.*notes"):
        ReviewQueue(lite).decide(next_item(lite).id, "edit", arguments=edit, reviewer="support")


def test_an_edit_that_changes_only_the_tool_is_labelled_wrong(lite):
    def cancel(order: str, amount: float) -> str:
        """Cancel an order."""
        return "cancelled"

    shop = paused(lite, middleware=[type("Tools", (AgentMiddleware,), {"tools": [tool(cancel)]})()])
    id, edited = next_item(lite).id, {"name": "cancel", "args": {"order": "A", "amount": 5}}
    shop.resume({"type": "edit", "edited_action": edited})
    assert (shop.ran, ReviewQueue(lite).get(id).correct) == ([], False)


@pytest.mark.parametrize(
    ("verdict", "outcome", "action"),
    [
        ({"type": "approve"}, "run", 'refund(order="A", amount=5)'),
        (
            {"type": "edit", "arguments": [{"order": "A", "amount": 9}]},
            "run",
            'refund(order="A", amount=9)',
        ),
        ({"type": "respond", "message": "It was paid."}, "run", "It was paid."),
        ({"type": "reject", "message": NOTE}, "block", 'refund(order="A", amount=5)'),
    ],
)
def test_plain_decide_waits_and_returns_what_may_run(lite, verdict, outcome, action):
    guard = Guard(ScriptedModel(UNSURE), seed=1, store=lite, hold=20)
    decision, _ = reviewed(lite, lambda: guard.decide(ASK, TOOLS), **verdict)
    assert (decision.outcome, str(decision.action)) == (outcome, action)
    assert (NOTE in (decision.feedback or ""), NOTE in decision.reason) == (
        outcome == "block",
        False,
    )


@pytest.mark.parametrize("approves", [False, True])
def test_a_verdict_from_on_escalate_is_recorded(provider, client, lite, approves):
    provider.says = refunds(5)
    wrapped = client(hold=0, on_escalate=lambda decision: approves, **ALWAYS)
    ask(wrapped, extra_headers={"x-agentguard-conversation": "c"})
    (item,) = ReviewQueue(lite).of_conversation("c")
    assert (item.reviewer, item.correct) == ("application", approves)


def test_a_plain_reply_comes_while_the_store_is_locked(provider, client, lite):
    provider.says = [Say("Hello.")]
    lite.ids()
    with closing(sqlite3.connect(lite.location, isolation_level=None)) as lock:
        lock.execute("BEGIN IMMEDIATE")
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(ask, client(), extra_headers={"x-agentguard-conversation": "c"})
            try:
                assert answer.result(30).content == "Hello."  # The store would wait for 60 seconds.
            finally:
                lock.execute("ROLLBACK")


def test_a_candidate_that_a_rule_blocks_cannot_be_picked(lite):
    rule = {"name": "cap", "tools": "refund", "require": "args.amount <= 6", "message": "No."}
    paused(lite, rules=[rule | {"effect": "block"}])
    item = next_item(lite)
    amounts = [c.action.tool_calls[0].arguments["amount"] for c in item.decision.candidates]
    with pytest.raises(InputError, match="valid candidates"):
        ReviewQueue(lite).decide(item.id, "pick", index=amounts.index(7), reviewer="support")
