"""What an item says of its action, and what stays held, when a review does not simply end."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from agentguard import Action, Guard, InputError, ReviewQueue, ScriptedModel, ToolCall
from agentguard.integration import run
from agentguard.models import Prompt
from agentguard_openai import wrap
from testkit.agents import Shop
from testkit.chats import user
from testkit.provider import Say, refunds
from testkit.shop import ASK, TOOLS, ask, refund, tool
from testkit.stores import UNSURE, next_item, paused

ALWAYS = {"per_tool": {"refund": "always"}}


@pytest.fixture
def client(provider, lite, monkeypatch):
    monkeypatch.setattr("agentguard.reviews.requests._GLANCE_SECONDS", 20)
    plain = openai.OpenAI(base_url=provider.url, api_key="key")
    provider.says = refunds(5)
    return lambda **settings: wrap(plain, store=lite, **ALWAYS | settings)


def answered(action, text):
    """The history in which the action's one call has this result."""
    message = action.to_message()
    id = message["tool_calls"][0]["id"]
    return [*ASK, message, {"role": "tool", "tool_call_id": id, "content": text}]


def test_a_call_that_a_reply_replaced_did_not_run(client, lite):
    decisions = []
    ask(client(on_escalate=lambda _: Action(text="No."), on_decision=decisions.append))
    assert ReviewQueue(lite).get(decisions[0].id).outcome == "did not run"


def test_the_guards_own_stand_in_for_a_result_does_not_show_that_a_call_ran(lite):
    guard = Guard(ScriptedModel(refund(5), "Done."), store=lite, hold=20, **ALWAYS)
    with ThreadPoolExecutor() as pool:
        answer, item = pool.submit(guard.decide, ASK, TOOLS, conversation_id="c"), next_item(lite)
        ReviewQueue(lite).decide(item.id, "approve", reviewer="r")
    history = answered(answer.result().action, "Not run this time. An earlier attempt failed.")
    guard.decide(history, TOOLS, conversation_id="c")
    guard.flush()
    assert ReviewQueue(lite).get(item.id).outcome == "unknown"


def test_a_held_call_stays_held_when_the_model_is_told_that_it_did_not_run():
    guard = Guard(ScriptedModel(UNSURE, refund(5)), policy="greedy")
    held = guard.decide(ASK, TOOLS, conversation_id="c")
    again = guard.decide(answered(held.action, "Error: denied."), TOOLS, conversation_id="c")
    assert (again.confidence, again.outcome) == (1, "ask")


def test_a_held_call_stays_held_when_a_paused_thread_is_run_again():
    shop = Shop(ScriptedModel(UNSURE, refund(5), refund(5), "Done."), policy="greedy")
    shop.start()
    assert shop.run({"messages": []})["confidence"] == 1
    assert shop.ran == []


def test_a_call_that_was_held_beside_an_echo_holds_a_retry_that_has_no_id(lite):
    tools, checks = [*TOOLS, tool("email")], []
    guard = Guard(store=lite, hold=0.01, escalate_if=lambda _: checks.pop())
    refunding = ToolCall(name="refund", arguments={"order": "A", "amount": 5})
    emailing = ToolCall(name="email")
    for calls, objects in [([refunding], True), ([refunding, emailing], True), ([emailing], False)]:
        checks.append(objects)
        last = guard.check(ASK, Action(tool_calls=calls), tools)
    assert last.escalate


def test_a_new_message_voids_a_request_with_no_id_whose_history_has_a_notice(
    client, lite, provider
):
    queue, guarded = ReviewQueue(lite), client(hold=20)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(ask, guarded)
        queue.decide(next_item(lite).id, "reject", message="Not yet.", reviewer="r")
        history = [*ASK, {"role": "assistant", "content": first.result().content}, user("Now?")]
        pool.submit(ask, guarded, history)
        item, provider.says = next_item(lite), [Say("Fine.")]
        ask(guarded, [*history, user("Never mind.")])
        assert queue.get(item.id).status == "voided"


def test_another_user_with_the_same_words_does_not_void_a_request(client, lite, provider):
    guarded = client(hold=20)
    with ThreadPoolExecutor() as pool:
        pool.submit(ask, guarded, user="a")
        item, provider.says = next_item(lite), [Say("Fine.")]
        ask(guarded, [*ASK, user("Never mind.")], user="b")
        assert ReviewQueue(lite).decide(item.id, "approve", reviewer="r").status == "decided"


def test_a_request_whose_item_a_retry_took_does_not_forget_the_retrys_verdict(lite, monkeypatch):
    monkeypatch.setattr("agentguard.reviews.requests._GLANCE_SECONDS", 20)
    guard = Guard(ScriptedModel(refund(5)), store=lite, hold=20, **ALWAYS)
    prompt = Prompt.checked(ASK, TOOLS, conversation_id="c")
    first, retry = (guard.request_review(prompt, "body") for _ in range(2))
    decision = run(guard.step(prompt)).decision
    waiting = first.settle(decision)
    next(waiting).blocking()  # The first request queues its item, and then falls behind.
    run(retry.rejoin())
    ReviewQueue(lite).decide(decision.id, "reject", reviewer="r")
    run(retry.settle(decision))
    run(waiting)
    assert [held.turned_down for held in run(retry.held_calls(False))] == [True]


def test_a_retry_stays_held_in_a_process_that_knows_more_of_its_history(lite):
    def review(messages):
        guard = Guard(ScriptedModel(refund(5)), store=lite, **ALWAYS, hold=0.01)
        prompt = Prompt.checked(messages, TOOLS, conversation_id="c")
        return guard.request_review(prompt, "the same body"), guard.step(prompt)

    first, step = review(ASK)
    run(first.settle(run(step).decision))
    retry, _ = review([user("Hello."), {"role": "assistant", "content": "Hello."}, *ASK])
    assert [held.call.name for held in run(retry.held_calls(True))] == ["refund"]


@pytest.mark.parametrize(
    "verdict",
    [
        {"type": "approve", "arguments": [{"order": "A", "amount": 1}]},
        {"type": "approve", "index": 1},
        {"type": "reject", "replacement": {"text": "No."}},
        {"calls": [{"type": "approve", "arguments": {"order": "A", "amount": 1}}]},
        {"calls": [{"type": "approve"}], "arguments": [{"order": "A", "amount": 1}]},
    ],
)
def test_a_verdict_with_the_fields_of_another_type_is_refused(lite, verdict):
    paused(lite)
    with pytest.raises(InputError, match="goes with"):
        ReviewQueue(lite).decide(next_item(lite).id, reviewer="r", **verdict)
