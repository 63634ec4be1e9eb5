"""Paused threads resume by themselves, once, and after a failure too."""

import asyncio
import json
import queue
import time

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send

from agentguard import Guard, InputError, ReviewQueue, ScriptedModel, Webhook
from agentguard.reviews import worker as shared
from agentguard_langgraph import GuardedChatModel, ReviewWorker, resume
from testkit.agents import CONFIG, Shop
from testkit.chats import user
from testkit.provider import listening
from testkit.shop import ASK
from testkit.stores import KEY, UNSURE, next_item, paused

APPROVE = {"type": "approve"}


class Answers(queue.Queue):
    def __call__(self, thread, result):
        self.put((thread, result["messages"][-1].text))

    def next(self):
        return self.get(timeout=60)


@pytest.fixture
def answers():
    return Answers()


def approve(store):
    return ReviewQueue(store).decide(next_item(store).id, "approve", reviewer="support")


def is_idle(store):
    with store.database.transaction() as connection:
        left = "SELECT count(*) FROM reviews WHERE wake_at IS NOT NULL OR resume IS NOT NULL"
        return connection.exec_driver_sql(left).scalar() == 0


@pytest.mark.parametrize("kind", ["agent", "graph"])
def test_a_verdict_from_while_no_worker_ran_is_delivered(store, kind, answers):
    shop = paused(store, kind)
    approve(store)
    with ReviewWorker(shop.graph, store, on_answer=answers):
        assert answers.next() == ("t1", "Done.")
    assert (shop.ran, is_idle(store)) == ([("A", 5)], True)


async def test_an_async_application_gets_the_answer_on_its_own_loop(lite):
    shop, got = paused(lite), asyncio.Queue()

    async def on_answer(thread, result):
        got.put_nowait(asyncio.get_running_loop())

    async with ReviewWorker(shop.graph, lite, on_answer=on_answer):
        approve(lite)
        assert await asyncio.wait_for(got.get(), 60) is asyncio.get_running_loop()


def test_a_deadline_wakes_the_thread_and_nothing_runs(lite, answers):
    shop = paused(lite, review_deadline=0.2)
    with ReviewWorker(shop.graph, lite, on_answer=answers):
        answers.next()
    assert (shop.ran, "in time" in shop.messages[-2].text) == ([], True)


def test_of_several_replicas_one_wakes_each_thread(store, answers):
    shop = Shop(ScriptedModel(UNSURE, "Done."), store=store)
    workers = [ReviewWorker(shop.graph, store, on_answer=answers).start() for _ in range(3)]
    for number in range(8):
        shop.graph.invoke({"messages": ASK}, {"configurable": {"thread_id": str(number)}})
        approve(store)
    threads = sorted(answers.next()[0] for _ in range(8))
    for worker in workers:
        worker.stop()
    assert (threads, len(shop.ran), answers.empty()) == (list("01234567"), 8, True)


def test_a_run_that_fails_after_its_tool_is_finished_without_the_tool(lite, answers):
    tries = iter([None, "Done."])
    shop = Shop(ScriptedModel(UNSURE, lambda prompt: next(tries) or 1 / 0), store=lite)
    shop.start()
    approve(lite)
    with ReviewWorker(shop.graph, lite, on_answer=answers):
        assert answers.next() == ("t1", "Done.")
    assert shop.ran == [("A", 5)]


def test_an_answer_whose_callback_fails_is_given_again(lite, answers):
    shop, tries = paused(lite), iter([lambda *_: 1 / 0, answers])
    approve(lite)
    with ReviewWorker(shop.graph, lite, on_answer=lambda *answer: next(tries)(*answer)):
        assert answers.next() == ("t1", "Done.")
    assert shop.ran == [("A", 5)]


def test_your_own_tool_node_is_not_run_again_after_it_failed(lite, monkeypatch, caplog):
    class Fails(list):
        def append(self, call):
            super().append(call)
            raise TimeoutError

    monkeypatch.setattr(shared, "MAX_TRIES", 2)
    shop = paused(lite, "graph")
    shop.ran = Fails()
    approve(lite)
    with ReviewWorker(shop.graph, lite):
        while not is_idle(lite):
            time.sleep(0.05)
    assert (len(shop.ran), "may have run the approved call" in caplog.text) == (1, True)


def test_a_pause_that_was_queued_but_never_saved_is_recovered(lite, answers, monkeypatch):
    monkeypatch.setattr("agentguard_langgraph.worker._SECONDS_TO_PAUSE", 0)
    shop = paused(lite)
    shop.graph.checkpointer.writes.clear()
    assert not shop.graph.get_state(CONFIG).interrupts
    approve(lite)
    with ReviewWorker(shop.graph, lite, on_answer=answers):
        assert answers.next() == ("t1", "Done.")
    assert shop.ran == [("A", 5)]


@pytest.mark.parametrize("kind", ["agent", "graph"])
@pytest.mark.parametrize("is_approved", [False, True])
def test_a_step_that_a_kill_lost_has_its_review_replaced(lite, kind, is_approved):
    shop = paused(lite, kind)
    lost, saver = next_item(lite), shop.graph.checkpointer
    if is_approved:
        approve(lite)
    checkpoints = saver.storage["t1"][""]
    del checkpoints[max(checkpoints)]
    saver.writes.clear()
    again = shop.run(None)["decision_id"]
    reviews = ReviewQueue(lite)
    assert [item.id for item in reviews.pending()] == [again] != [lost.id]
    assert (reviews.get(lost.id).status, reviews.get(lost.id).outcome) == ("voided", "did not run")
    assert shop.ran == []


def test_graphs_that_share_a_thread_id_keep_their_own_reviews(lite):
    paused(lite), paused(lite)
    assert len(ReviewQueue(lite).pending()) == 2


def test_parallel_branches_with_the_same_messages_keep_their_own_reviews(lite):
    shop = Shop(ScriptedModel(UNSURE, "Done."), checkpointer=None, store=lite)
    graph = StateGraph(MessagesState).add_node("shop", shop.graph)
    graph.add_conditional_edges(START, lambda state: [Send("shop", state)] * 2)
    graph.compile(InMemorySaver()).invoke({"messages": ASK}, CONFIG)
    assert len(ReviewQueue(lite).pending()) == 2


@pytest.mark.parametrize("way", ["command", "resume", "a new message"])
def test_a_thread_that_the_application_moved_on_is_left_alone(lite, way):
    shop = paused(lite)
    approve(lite)
    {
        "command": lambda: shop.resume(APPROVE),
        "resume": lambda: resume(shop.graph, CONFIG, lite),
        "a new message": lambda: shop.run({"messages": [user("Forget it.")]}),
    }[way]()
    Guard(store=lite).flush()
    assert is_idle(lite)


def test_a_worker_wakes_only_its_own_agents_threads(lite, answers):
    guards = [Guard(ScriptedModel(UNSURE, "Done."), store=lite, agent=name) for name in "ab"]
    saver = InMemorySaver()
    shops = [Shop(GuardedChatModel(guard), checkpointer=saver, store=lite) for guard in guards]
    for thread, shop in zip("ab", shops, strict=True):
        shop.graph.invoke({"messages": ASK}, {"configurable": {"thread_id": thread}})
        approve(lite)
    with ReviewWorker(shops[1].graph, guards[1], on_answer=answers):
        assert answers.next() == ("b", "Done.")
    assert (answers.empty(), len(shops[1].ran)) == (True, 1)


def test_a_worker_needs_a_store():
    with pytest.raises(InputError, match="has a store"):
        ReviewWorker(None, Guard())


@pytest.mark.parametrize("queue_announces", [False, True])
def test_a_verdict_is_announced_once_and_without_its_words(lite, queue_announces):
    with listening() as (url, received):
        hook = Webhook(url, "whsec_a2V5MQ")
        shop = paused(lite, webhook=hook)
        reviews = ReviewQueue(lite, hook if queue_announces else None)
        reviews.decide(next_item(lite).id, "reject", message="INTERNAL", reviewer="support")
        resume(shop.graph, CONFIG, lite)
        paused(lite, webhook=hook)
        bodies = [received.get(timeout=20)[1] for _ in range(3)]
    events = sorted(json.loads(body)["type"] for body in bodies)
    assert events == ["review.created", "review.created", "review.decided"]
    assert b"INTERNAL" not in b"".join(bodies)


@pytest.mark.parametrize(
    ("kind", "order", "runs"), [("agent", "B", True), ("agent", KEY, False), ("graph", "B", False)]
)
def test_a_verdict_that_died_with_its_collector_is_given_again_only_if_that_is_safe(
    lite, monkeypatch, kind, order, runs
):
    shop, edit = paused(lite, kind), {"order": order, "amount": 8}
    item = ReviewQueue(lite).decide(
        next_item(lite).id, "edit", arguments=[edit], reviewer="support"
    )
    with monkeypatch.context() as patch:
        patch.setattr("agentguard_langgraph.review.resolve", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            resume(shop.graph, CONFIG, lite)
    assert ReviewQueue(lite).get(item.id).status == "delivered"
    monkeypatch.setattr("agentguard.reviews.client.LEASE_SECONDS", 0)
    shop.run(None)
    assert shop.ran == [(order, 8)] * runs
