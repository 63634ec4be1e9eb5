import base64
import hmac
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import openai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_model_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from agentguard import Guard, InputError, ReviewQueue, ScriptedModel, Store, StoreError, Webhook
from agentguard.models import Prompt
from agentguard.reviews import AlreadyClosedError, ReviewClient, client
from agentguard.web import build_app
from agentguard_langgraph import GuardedChatModel, GuardMiddleware, aresume, interrupts, resume
from agentguard_openai import wrap
from testkit.agents import CONFIG, LOOP, Shop, decisions
from testkit.chats import says, user
from testkit.cli import agentguard
from testkit.provider import listening, refunds, served
from testkit.shop import ASK, TOOLS, ask, refund
from testkit.stores import KEY, UNSURE, next_item, paused, raw


@pytest.mark.parametrize("kind", ["agent", "graph"])
@pytest.mark.parametrize(
    ("verdict", "ran"),
    [
        ({"type": "approve"}, [5]),
        ({"type": "pick", "index": 1}, [6]),
        ({"type": "edit", "arguments": [{"order": "A", "amount": 9}]}, [9]),
        ({"type": "reject"}, []),
        ({"type": "respond", "message": "It was paid in cash."}, []),
    ],
)
def test_a_thread_resumes_from_its_verdict_once(lite, kind, verdict, ran):
    shop, item = paused(lite, kind), next_item(lite)
    assert (item.conversation_id, item.messages, item.doubtful_argument[0]) == ("t1", ASK, "amount")
    assert resume(shop.graph, CONFIG, lite, timeout=0) is None
    decided = ReviewQueue(lite).decide(item.id, reviewer="first", **verdict)
    assert (decided.reviewer, decided.correct) == ("first", ran == [5])
    assert resume(shop.graph, CONFIG, lite)["messages"][-1].content == "Done."
    with pytest.raises(InputError, match="nothing to resume"):
        resume(shop.graph, CONFIG, lite)
    assert [amount for _, amount in shop.ran] == ran


def test_of_many_reviewers_and_resumers_exactly_one_wins(store):
    shop, item = paused(store), next_item(store)

    def decide(number):
        edit = [{"order": "A", "amount": number}]
        return ReviewQueue(store).decide(item.id, "edit", arguments=edit, reviewer=str(number))

    with ThreadPoolExecutor(8) as pool:
        errors = [future.exception() for future in [pool.submit(decide, n) for n in range(8)]]
        resumed = [
            f.exception()
            for f in [pool.submit(resume, shop.graph, CONFIG, store) for _ in range(4)]
        ]
    assert sum(isinstance(error, AlreadyClosedError) for error in errors) == 7
    assert (shop.ran, resumed.count(None)) == ([("A", errors.index(None))], 1)


APPROVE = {"type": "approve"}


@pytest.mark.parametrize("kind", ["agent", "graph"])
def test_of_commands_that_resume_one_pause_at_once_one_goes_on(store, kind, monkeypatch):
    shop, all_there, settle = paused(store, kind), threading.Barrier(3), interrupts._first_verdict

    def together(*arguments):
        all_there.wait(20)
        return settle(*arguments)

    monkeypatch.setattr(interrupts, "_first_verdict", together)
    with ThreadPoolExecutor() as pool:
        errors = [f.exception() for f in [pool.submit(shop.resume, APPROVE) for _ in range(3)]]
    assert sum("Another caller" in str(error) for error in errors) == 2
    assert (shop.ran, shop.messages[-1].content) == ([("A", 5)], "Done.")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("unsaved", ["GuardMiddleware.after_model", "tools"])
def test_a_call_whose_checkpoint_was_lost_is_not_run_again(lite, unsaved, is_async, monkeypatch):
    shop = paused(lite, is_async=is_async)
    shop.resume(APPROVE)
    saver = shop.graph.checkpointer
    *_, last = (s for s in shop.graph.get_state_history(CONFIG) if s.next == (unsaved,))
    id, checkpoints = last.config["configurable"]["checkpoint_id"], saver.storage["t1"][""]
    for later in [key for key in checkpoints if key > id]:
        del checkpoints[later]
    saver.writes.pop(("t1", "", id))
    go_on = partial(shop.run, None if unsaved == "tools" else decisions(APPROVE))
    with pytest.raises(InputError, match="Another caller"):
        go_on()
    monkeypatch.setattr(client, "LEASE_SECONDS", 0)
    go_on()
    assert (shop.ran, "may have run" in shop.messages[-2].content) == ([("A", 5)], True)


@pytest.mark.parametrize("pauses", [False, True])
def test_an_approved_tool_starts_again_after_its_own_pause_but_not_after_an_error(lite, pauses):
    paid = []

    def refund(order: str, amount: int) -> str:
        """Refund an order."""
        if pauses:
            interrupt("Really?")
        paid.append(amount)
        raise TimeoutError

    model = GuardedChatModel(Guard(ScriptedModel(UNSURE, "Done."), store=lite))
    middleware = [ToolRetryMiddleware(initial_delay=0), GuardMiddleware()]
    agent = create_agent(model, [refund], middleware=middleware, checkpointer=InMemorySaver())
    agent.invoke({"messages": ASK}, CONFIG)
    state = agent.invoke(decisions(APPROVE), CONFIG)
    state = agent.invoke(Command(resume="Yes."), CONFIG) if pauses else state
    assert (paid, "may have run" in state["messages"][-2].content) == ([5], True)


def test_an_approval_outlasts_a_store_that_is_down_when_the_thread_resumes(postgres):
    store = Store(postgres.new_database())
    shop = paused(store)
    ReviewQueue(store).decide(next_item(store).id, "approve", reviewer="r")
    postgres.stop()
    try:
        with pytest.raises(StoreError):
            shop.resume(APPROVE)
    finally:
        postgres.start()
    resume(shop.graph, CONFIG, store)
    assert shop.ran == [("A", 5)]


def test_the_first_verdict_counts_whichever_way_it_came(store):
    shop = paused(store)
    ReviewQueue(store).decide(next_item(store).id, "reject", reviewer="first")
    shop.resume({"type": "approve"})
    other = paused(store)
    id = next_item(store).id
    other.resume({"type": "approve"})
    with pytest.raises(AlreadyClosedError, match="application"):
        ReviewQueue(store).decide(id, "reject", reviewer="late")
    assert (shop.ran, other.ran) == ([], [("A", 5)])


def test_an_edit_is_checked_against_the_schema(lite):
    paused(lite)
    for wrong in (
        {"type": "edit", "arguments": [{"order": "A"}]},
        {"type": "pick", "index": -1},
        {"type": "respond"},
    ):
        with pytest.raises(InputError, match=r"schema|candidates|empty"):
            ReviewQueue(lite).decide(next_item(lite).id, reviewer="r", **wrong)


def test_a_deadline_a_full_queue_and_a_dead_store_all_refuse(store, tmp_path):
    late = paused(store, review_deadline=0.3, is_async=True)
    LOOP.run_until_complete(aresume(late.graph, CONFIG, store))
    assert "Nobody reviewed it in time" in late.messages[-2].content
    with pytest.raises(AlreadyClosedError, match="deadline"):
        ReviewQueue(store).decide(late.question["decision_id"], "approve", reviewer="r")
    paused(store, review_limit=1)
    crowded = paused(store, review_limit=1)
    assert "Too many actions" in crowded.messages[-2].content
    (tmp_path / "not a database").write_text("x" * 999)
    broken = Store(tmp_path / "not a database")
    lost = paused(broken)
    assert "could not be put to a reviewer" in lost.messages[-2].content
    assert late.ran == crowded.ran == lost.ran == []
    (tmp_path / "not a database").write_text("")


def test_a_new_message_voids_a_threads_pending_approval(store):
    shop = paused(store)
    id = next_item(store).id
    shop.run({"messages": [user("No, forget it.")]})
    shop.middleware[0].guard.flush()
    with pytest.raises(AlreadyClosedError, match="moved on"):
        ReviewQueue(store).decide(id, "approve", reviewer="r")
    assert shop.ran == []


def test_what_waits_is_unmasked_and_is_masked_once_it_has_run(lite):
    shop = paused(lite, script={refund(n, KEY): 0.25 for n in range(4)})
    item = next_item(lite)
    assert item.decision.action.tool_calls[0].arguments["order"] == KEY
    ReviewQueue(lite).decide(item.id, "edit", arguments=[{"order": KEY, "amount": 8}], reviewer="r")
    resume(shop.graph, CONFIG, lite)
    shop.middleware[0].guard.flush()
    lite.database.forget_deleted()
    assert shop.ran == [(KEY, 8)]
    assert KEY.encode() not in raw(lite)


@pytest.fixture(params=["wrapped", "proxied"])
def held(request, provider, store):
    provider.says = refunds(1, 2, 3, 4, 5, 6)
    settings = {"k": 3, "store": store, "hold": 20}
    if request.param == "wrapped":
        yield wrap(openai.OpenAI(base_url=provider.url, api_key="key"), **settings)
        return
    with served(build_app(Guard("openai:m", base_url=provider.url, **settings), "agent")) as url:
        yield openai.OpenAI(base_url=url, api_key="agent", max_retries=0)


def test_a_retry_joins_the_held_item_and_only_it_gets_the_action(held, store, provider):
    with ThreadPoolExecutor() as pool:
        named = {"extra_headers": {"x-agentguard-conversation": "c"}}
        first = pool.submit(ask, held, **named)
        item = next_item(store)
        retry = pool.submit(ask, held, **named)
        assert not first.result().tool_calls
        ReviewQueue(store).decide(item.id, "pick", index=2, reviewer="r")
        (call,) = retry.result().tool_calls
    assert (
        json.loads(call.function.arguments)
        == item.decision.candidates[2].action.tool_calls[0].arguments
    )
    assert (provider.says, ReviewQueue(store).pending()) == (refunds(4, 5, 6), [])


@pytest.mark.parametrize("field", ["user", "previous_response_id"])
def test_requests_that_differ_only_outside_their_messages_are_two_items(provider, lite, field):
    provider.says = refunds(1, 2, 3, 4, 5, 6)
    client = wrap(openai.OpenAI(base_url=provider.url, api_key="key"), k=3, store=lite, hold=20)
    tools = [{"type": "function", **tool["function"]} for tool in TOOLS]
    say_yes = partial(client.responses.create, model="m", input="Yes.", tools=tools)
    with ThreadPoolExecutor() as pool:
        answers = []
        for number in range(2):
            answers.append(pool.submit(say_yes, **{field: f"of {number}"}))
            next_item(lite, number)
        items = ReviewQueue(lite).pending()
        for item in items:
            ReviewQueue(lite).decide(item.id, "approve", reviewer="r")
    assert [json.loads(answer.result().output[0].arguments) for answer in answers] == [
        item.decision.action.tool_calls[0].arguments for item in items
    ]


def test_twins_that_sampled_at_once_leave_one_item(store):
    guard, prompt = Guard(ScriptedModel(UNSURE)), Prompt.checked(ASK, TOOLS)
    twins = [guard.decide(ASK, TOOLS) for _ in range(2)]
    for decision in twins:
        ReviewClient(store).submit(decision, prompt, "request", 60, request="the same")
    assert [item.id for item in ReviewQueue(store).pending()] == [twins[1].id]


def test_an_approval_survives_a_commit_whose_answer_is_lost(held, store, monkeypatch):
    take = ReviewClient.collect

    def unanswered(*arguments, **options):
        monkeypatch.undo()
        take(*arguments, **options)
        raise StoreError("The connection was lost.")

    monkeypatch.setattr(ReviewClient, "collect", unanswered)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(ask, held)
        ReviewQueue(store).decide(next_item(store).id, "approve", reviewer="r")
        assert len(answer.result().tool_calls) == 1


def test_a_verdict_that_is_never_collected_leaves_none_of_its_words(lite):
    shop = paused(lite, redact="personal")
    ReviewQueue(lite).decide(next_item(lite).id, "respond", message="jo@example.com", reviewer="r")
    shop.run({"messages": [user("No, forget it.")]})
    Guard(store=lite).flush()
    lite.database.forget_deleted()
    assert b"jo@example.com" not in raw(lite)


def test_a_new_message_voids_a_held_request(held, store, provider):
    with ThreadPoolExecutor() as pool:
        first = pool.submit(ask, held)
        next_item(store)
        provider.says = refunds(9)
        ask(held, [*ASK, says("One moment."), user("Make it 9.")])
        assert (first.result().tool_calls, "moved on" in first.result().content) == (None, True)


def test_a_time_out_withholds_the_action(provider, lite):
    provider.says = refunds(1, 2, 3)
    answer = ask(
        wrap(openai.OpenAI(base_url=provider.url, api_key="key"), k=3, store=lite, hold=0.2)
    )
    assert (answer.tool_calls, "in time" in answer.content) == (None, True)
    with pytest.raises(InputError, match="store"):
        Guard(hold=5)


def test_the_terminal_shows_each_item_and_takes_a_verdict(lite):
    shop = paused(lite, script={refund(n, "\x1b[2J"): 0.25 for n in range(4)})
    assert len(json.loads(agentguard("review", "--store", lite.location, "--json").stdout)) == 1
    typed = 'e\n{"order": "A"}\ne\n{"order": "A", "amount": 2}\n'
    shown = agentguard("review", "--store", lite.location, "--reviewer", "me", input=typed).stdout
    assert all(
        words in shown for words in ("Please refund order A.", "least sure  amount", "not valid")
    )
    assert "\x1b" not in shown
    resume(shop.graph, CONFIG, lite)
    assert shop.ran == [("A", 2)]


def test_only_the_random_sample_gives_labels_and_only_without_gaps(store):
    reviews = ReviewQueue(store)
    paused(store)
    reviews.decide(next_item(store).id, "reject", reviewer="r")
    shop = paused(store, audit_rate=1)
    reviews.decide(next_item(store).id, "approve", reviewer="r")
    shop.middleware[0].guard.flush()
    guard = Guard(ScriptedModel(refund(5)), store=store, audit_rate=1)
    ids = [guard.decide(ASK, TOOLS, conversation_id=str(n)).id for n in range(3)]
    guard.replace(read_only=["refund"]).decide(ASK, TOOLS)
    guard.flush()
    assert [item.id for item in reviews.audits()] == ids
    reviews.label(ids[2], True, reviewer="r")
    assert (
        agentguard("review", "--audits", "--store", store.location, input="n\nq\n").returncode == 0
    )
    assert [(round(x.confidence, 2), x.correct) for x in reviews.labels()] == [
        (0.4, True),
        (1, False),
    ]


@pytest.mark.parametrize("slack", [False, True])
def test_a_webhook_is_signed_and_holds_no_content(lite, slack):
    with listening() as (url, received):
        paused(lite, webhook=Webhook(url, "whsec_a2V5MQ", slack))
        headers, body = received.get(timeout=20)
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert (
        headers["webhook-signature"]
        == "v1," + base64.b64encode(hmac.digest(b"key1", signed, "sha256")).decode()
    )
    assert json.loads(body)["text"].startswith("refund is waiting")
    assert ("blocks" if slack else "data") in json.loads(body)
    assert b"order" not in body


def test_a_rejection_holds_after_a_restart(store):
    first = paused(store)
    ReviewQueue(store).decide(next_item(store).id, "reject", reviewer="r")
    again = Shop(first.model, checkpointer=first.graph.checkpointer, store=store)
    again.resume({"type": "approve"})
    assert (again.ran, "rejected" in again.messages[-2].content) == ([], True)


def test_the_queue_shows_a_call_as_other_middleware_changed_it(lite):
    @wrap_model_call
    def in_cents(request, handler):
        response = handler(request)
        for call in response.result[0].tool_calls:
            call["args"]["amount"] *= 100
        return response

    shop, item = paused(lite, middleware=[in_cents]), next_item(lite)
    ReviewQueue(lite).decide(item.id, "approve", reviewer="r")
    resume(shop.graph, CONFIG, lite)
    assert (
        shop.ran == [("A", item.decision.action.tool_calls[0].arguments["amount"])] == [("A", 500)]
    )


def test_a_thread_whose_review_was_deleted_goes_on_without_the_action(lite):
    shop = paused(lite)
    lite.delete("t1")
    resume(shop.graph, CONFIG, lite)
    assert (shop.ran, shop.messages[-1].content) == ([], "Done.")


def test_a_trimmed_history_voids_its_own_conversation_and_no_other(held, store, provider):
    def named(id):
        return {"extra_headers": {"x-agentguard-conversation": id}}

    with ThreadPoolExecutor() as pool:
        first = pool.submit(ask, held, [user("hi"), says("Hello"), *ASK], **named("a"))
        next_item(store)
        provider.says, trimmed = refunds(9), [*ASK, says("One moment."), user("No, stop!")]
        ask(held, trimmed)
        ask(held, trimmed, **named("b"))
        assert len(ReviewQueue(store).pending()) == 1
        ask(held, trimmed, **named("a"))
        assert "moved on" in first.result().content
