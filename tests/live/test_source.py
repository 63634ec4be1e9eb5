"""A guard that follows the settings in its store."""

import os
import threading
import time

import openai
import pytest
import sqlalchemy

from agentguard import Guard, InputError, ScriptedModel, Store, calibrate
from agentguard.live import feed
from agentguard.models.openai import OpenAIModel
from agentguard.web import build_app
from agentguard_openai import decision_of, wrap
from testkit.agents import Shop
from testkit.live import CAP, poll, publish
from testkit.provider import Say, refunds, served
from testkit.shop import ASK, TOOLS, call, refund

ALWAYS = {"mode": "enforce", "per_tool.refund": "always"}
BROKEN = {"format": 1, "overrides": {"rules.cap": CAP | {"require": "(("}}}


def live(store, model=None, **settings):
    return Guard(model or ScriptedModel(refund(80)), store=store, live_settings=True, **settings)


def ruling(guard):
    decision = guard.decide(ASK, TOOLS)
    return decision.settings_version, decision.outcome


def test_a_guard_follows_a_change_by_itself(store, monkeypatch):
    monkeypatch.setattr(feed, "POLL_SECONDS", 0.02)
    monkeypatch.setattr("testkit.live.poll", lambda *arguments: None)
    guard = live(store)
    assert ruling(guard) == (0, "run")
    publish(store, {"rules.cap": CAP})
    for _ in range(500):
        time.sleep(0 if guard.config.gate.rules else 0.02)
    assert ruling(guard) == (1, "ask")


def test_a_guard_that_has_not_opted_in_ignores_the_store(lite):
    publish(lite, ALWAYS)
    assert ruling(Guard(ScriptedModel(refund(80)), store=lite)) == (None, "run")


def test_each_agent_has_its_own_history(lite):
    publish(lite, ALWAYS, agent="shop")
    assert [ruling(live(lite, agent=a)) for a in ("shop", "bank")] == [(1, "ask"), (0, "run")]


def test_live_settings_need_a_store():
    with pytest.raises(InputError, match="needs a store"):
        Guard(live_settings=True)


def test_neither_a_step_nor_a_copy_queries_the_store(lite):
    guard, threads = live(lite), set()
    publish(lite, {"rules.cap": CAP})

    def note(*arguments):
        threads.add(threading.current_thread())

    sqlalchemy.event.listen(guard.store.database._engine, "before_cursor_execute", note)
    assert ruling(guard.replace(k=2)) == (1, "ask")
    guard.flush()
    assert threads
    assert threading.current_thread() not in threads


def test_a_copy_follows_later_versions_and_keeps_nothing_of_earlier_ones(lite):
    publish(lite, ALWAYS)
    copy = live(lite).replace(k=2)
    publish(lite, {})
    assert ruling(copy) == (2, "run")


def test_a_step_keeps_the_version_that_it_began_under(lite):
    def model(prompt):
        if not guard.config.gate.per_tool:
            publish(lite, ALWAYS)
        return refund(80)

    guard = live(lite, ScriptedModel(model))
    assert [ruling(guard), ruling(guard)] == [(0, "run"), (1, "ask")]


def test_a_copy_of_a_snapshot_keeps_the_snapshots_version(lite):
    snapshot = live(lite).snapshot()
    publish(lite, ALWAYS)
    assert ruling(snapshot.replace(k=2)) == (0, "run")


@pytest.mark.parametrize("body", [BROKEN, {"format": 2, "overrides": {}}, ["nonsense"]])
def test_a_bad_version_leaves_the_last_good_one_in_force_even_after_a_restart(lite, body):
    guard = live(lite)
    publish(lite, ALWAYS)
    publish(lite, None, body=body)
    assert ruling(guard) == (1, "ask")
    assert feed.in_force(lite, None).number == 1


def test_a_store_that_fails_leaves_the_last_version_in_force(lite):
    guard = live(lite)
    publish(lite, ALWAYS)
    with lite.database.transaction() as connection:
        connection.exec_driver_sql("DROP TABLE settings")
    poll(lite)
    assert ruling(guard) == (1, "ask")


def test_until_the_store_has_answered_no_call_runs_even_in_observe_mode(tmp_path):
    (tmp_path / "folder").write_text("A file stands where the store's folder should be.")
    store = Store(tmp_path / "folder" / "store.db")
    guard = live(store, mode="observe", read_only=["lookup"])
    scripts = (refund(5), call("lookup", order="A"), "Hello.")
    rulings = [ruling(guard.replace(model=ScriptedModel(script))) for script in scripts]
    assert rulings == [(None, "ask"), (None, "ask"), (None, "run")]
    (tmp_path / "folder").unlink()
    poll(store)
    assert ruling(guard) == (0, "run")


def test_a_calibration_that_a_new_deployment_does_not_fit_holds_writes(lite):
    decision = live(lite, agent_version="1").decide(ASK, TOOLS)
    labels = [(decision.model_copy(update={"conversation_id": str(n)}), True) for n in range(60)]
    publish(lite, {"mode": "enforce", "calibration": calibrate(labels, 0.2)})
    assert ruling(live(lite, mode="observe", agent_version="1")) == (1, "run")
    assert ruling(live(lite, mode="observe", agent_version="2")) == (1, "ask")


@pytest.mark.parametrize(
    "mistake", [{"per_tool.refunds": "always"}, {"rules.cap": CAP | {"require": "args.amont < 9"}}]
)
def test_a_stored_misspelling_holds_the_call_and_does_not_break_the_agent(lite, mistake):
    shop = Shop(ScriptedModel(refund(5), "Done."), store=lite, live_settings=True)
    publish(lite, mistake)
    assert shop.start()
    shop.resume({"type": "approve"})
    assert shop.ran == [("A", 5)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_follows_later_versions(lite, monkeypatch):
    monkeypatch.setattr("testkit.live.poll", lambda *arguments: None)
    guard = live(lite)
    if not (child := os.fork()):
        try:
            publish(lite, ALWAYS)
            os._exit(len(guard.config.gate.per_tool))
        finally:
            os._exit(9)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1


def test_the_middleware_goes_from_observing_to_enforcing_and_back(lite, provider):
    from langchain_openai import ChatOpenAI

    provider.says = refunds(5)
    model = ChatOpenAI(model="m", base_url=provider.url, api_key="key")
    shop = Shop(model, store=lite, live_settings=True, mode="observe")
    publish(lite, ALWAYS)
    assert shop.start()
    publish(lite, {})
    provider.says = [Say("Hello.")]
    # The abandoned pause must not be taken for a review of the new answer.
    assert shop.run({"messages": "Never mind."}) is None
    assert (shop.ran, shop.messages[-1].content) == ([], "Hello.")


def test_a_hand_built_graph_follows_a_change(lite):
    shop = Shop(ScriptedModel(refund(5), "Done."), "graph", store=lite, live_settings=True)
    publish(lite, ALWAYS)
    assert shop.start()


@pytest.mark.parametrize("route", ["wrap", "proxy"])
def test_a_client_goes_from_observing_to_enforcing(lite, provider, route):
    provider.says = refunds(5)
    client = openai.OpenAI(base_url=provider.url, api_key="agent")
    guard = live(lite, OpenAIModel("m", client=client), mode="observe")
    with served(build_app(guard, "agent", "operator")) as url:
        proxied = client.with_options(base_url=url)
        front = wrap(client, guard, on_escalate=lambda _: False) if route == "wrap" else proxied
        before = front.chat.completions.create(model="m", messages=ASK, tools=TOOLS)
        publish(lite, ALWAYS)
        after = front.chat.completions.create(model="m", messages=ASK, tools=TOOLS)
    assert before.choices[0].message.tool_calls
    assert (after.choices[0].message.tool_calls, decision_of(after).settings_version) == (None, 1)
