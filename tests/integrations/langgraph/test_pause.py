"""Pausing and resuming: what was approved is what runs, and losers stay invisible."""

import asyncio
import json
import subprocess
import sys

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.types import Command

from agentguard import Guard, InputError, ReviewQueue, ScriptedModel
from agentguard_langgraph import GuardedChatModel, GuardMiddleware, resume
from testkit.agents import CONFIG, Shop, decisions
from testkit.shop import ASK, call, mentions, refund

UNSURE = {refund(5): 0.4, refund(77777): 0.3, refund(88888): 0.3}
PARALLEL = {call("lookup", order="A") + text + refund(1, "B"): p for text, p in UNSURE.items()}
APPROVE = {"type": "approve"}


def edit(amount, order="A"):
    return {
        "type": "edit",
        "edited_action": {"name": "refund", "args": {"order": order, "amount": amount}},
    }


@pytest.fixture(params=["agent-sync", "agent-async", "graph-sync", "graph-async"])
def shop(request):
    kind, mode = request.param.split("-")

    def build(*steps, **settings):
        return Shop(ScriptedModel(*steps), kind, is_async=mode == "async", **settings)

    return build


def calls_in(messages):
    return [
        c["args"].get("amount") for m in messages if isinstance(m, AIMessage) for c in m.tool_calls
    ]


def assert_every_call_is_answered_once(messages):
    asked = [c["id"] for m in messages if isinstance(m, AIMessage) for c in m.tool_calls]
    assert sorted(asked) == sorted(m.tool_call_id for m in messages if isinstance(m, ToolMessage))


def test_a_sure_step_runs_and_leaves_no_trace_of_the_losers(shop):
    agent = shop({refund(5): 0.6, refund(77777): 0.4}, "Done.", k=30)
    seen = agent.stream({"messages": ASK}, ["messages", "updates", "values"])
    assert agent.ran == [("A", 5)]
    assert not mentions(seen, 77777)
    assert agent.messages[1].response_metadata["agentguard"]["confidence"] == pytest.approx(0.6)


def test_an_unsure_step_pauses_in_langchains_shape_and_runs_what_was_approved(shop):
    agent = shop(UNSURE, "Done.")
    question = agent.start()
    assert agent.ran == []
    (request,), (config,) = question["action_requests"], question["review_configs"]
    assert (request["name"], request["args"]) == ("refund", {"order": "A", "amount": 5})
    assert question["reason"] in request["description"]
    assert "77777" in request["description"]
    assert config["action_name"] == "refund"
    assert config["allowed_decisions"] == ["approve", "edit", "reject", "respond"]
    json.dumps(question)
    assert agent.resume(APPROVE) is None
    assert agent.resume(APPROVE) is None
    assert (agent.ran, agent.model.calls) == ([("A", 5)], 2)
    assert not mentions(agent.state, 77777)
    assert [m.type for m in agent.messages] == ["human", "ai", "tool", "ai"]


def test_picking_another_candidate(shop):
    agent = shop(UNSURE, "Done.")
    other = agent.start()["candidates"][1]["action"]["tool_calls"][0]["arguments"]["amount"]
    agent.resume({"type": "pick", "index": 1})
    assert (agent.ran, calls_in(agent.messages)) == ([("A", other)], [other])


def test_after_an_edit_the_history_and_the_model_know_what_ran(shop):
    agent = shop(UNSURE, lambda prompt: prompt.messages[-1]["content"])
    agent.start()
    agent.resume(edit(9))
    assert (agent.ran, calls_in(agent.messages)) == ([("A", 9)], [9])
    assert (
        'changed refund(order="A", amount=5) to refund(order="A", amount=9)'
        in agent.messages[-1].text
    )


@pytest.mark.parametrize(("kind", "status"), [("reject", "error"), ("respond", "success")])
def test_a_rejected_or_answered_call_never_runs(shop, kind, status):
    agent = shop(UNSURE, "Understood.")
    agent.start()
    agent.resume({"type": kind, "message": "Already paid."})
    assert agent.ran == []
    assert (agent.messages[2].status, agent.messages[2].text[-13:]) == (status, "Already paid.")
    assert agent.messages[-1].text == "Understood."


@pytest.mark.parametrize(
    ("verdicts", "ran"),
    [
        ([APPROVE, APPROVE], [("A", 5), ("B", 1)]),
        ([{"type": "reject"}, edit(2, "B")], [("B", 2)]),
        ([{"type": "reject"}] * 2, []),
    ],
)
def test_parallel_calls_each_get_their_verdict(shop, verdicts, ran):
    agent = shop(lambda prompt: PARALLEL if len(prompt.messages) == 1 else "Done.")
    assert [request["name"] for request in agent.start()["action_requests"]] == ["refund"] * 2
    assert agent.looked_up == []
    agent.resume(*verdicts)
    assert (sorted(agent.ran), agent.looked_up) == (ran, ["A"])
    assert_every_call_is_answered_once(agent.messages)


@pytest.mark.parametrize(("verdict", "ran"), [({"type": "reject"}, []), (edit(9), [("A", 9)])])
def test_a_model_that_insists_is_stopped_without_asking_again(shop, verdict, ran):
    agent = shop(lambda prompt: UNSURE if len(prompt.messages) == 1 else refund(5.0))
    agent.start()
    assert agent.resume(verdict) is None
    assert (agent.ran, agent.model.calls) == (ran, 3)
    assert agent.messages[-1].text.startswith("I stopped")
    assert_every_call_is_answered_once(agent.messages)


def test_the_user_can_ask_again_for_what_was_rejected(shop):
    agent = shop(UNSURE, "Not done.", refund(5), "Done.")
    agent.start()
    agent.resume({"type": "reject"})
    agent.start()
    assert agent.ran == [("A", 5)]


def test_a_new_message_voids_the_pause(shop):
    agent = shop(UNSURE, lambda prompt: " | ".join(str(m["content"]) for m in prompt.messages[1:]))
    agent.start()
    assert agent.start() is None
    assert agent.ran == []
    assert "Not run" in agent.messages[-1].text or "Withheld" in agent.messages[-1].text


def test_a_malformed_answer_asks_again_and_jams_nothing(shop):
    agent = shop(UNSURE, "Done.")
    agent.start()
    for verdicts, words in [
        ([{"type": "yes"}], "malformed"),
        ([APPROVE, APPROVE], "one decision for each"),
        ([edit("many")], "not valid"),
        ([{"type": "pick", "index": -1}], "index in"),
        ([{"type": "respond"}], "needs a"),
    ]:
        assert words in agent.resume(*verdicts)["error"]
    assert "Resume with" in agent.run(Command(resume=True))["error"]
    assert agent.ran == []
    agent.resume(APPROVE)
    assert agent.ran == [("A", 5)]


def test_an_unparsable_call_can_only_be_edited_or_refused(shop):
    agent = shop('<tool_call>{"name": "refund", "arguments": {"order": A}}</tool_call>', "Done.")
    assert "approve" not in agent.start()["review_configs"][0]["allowed_decisions"]
    assert "cannot be parsed" in agent.resume(APPROVE)["error"]
    agent.resume(edit(3))
    assert agent.ran == [("A", 3)]


@pytest.mark.parametrize(
    ("verdict", "final"),
    [
        (APPROVE, "alpha"),
        ({"type": "edit", "edited_action": {"name": "reply", "args": {"text": "mine"}}}, "mine"),
        ({"type": "respond", "message": "ours"}, "ours"),
        ({"type": "reject"}, "Second try."),
    ],
)
def test_a_guarded_reply_reaches_the_stream_only_after_its_review(shop, verdict, final):
    agent = shop({"alpha": 0.4, "beta": 0.3, "gamma": 0.3}, "Second try.", guard_replies=True)

    def text(events):
        return "".join(message.text for message, _ in events if isinstance(message, AIMessage))

    assert "alpha" not in text(agent.stream({"messages": ASK}, "messages"))
    assert text(agent.stream(decisions(verdict), "messages")).endswith(final)
    assert agent.messages[-1].text == final


def test_a_missing_checkpointer_is_named(shop):
    with pytest.raises(InputError, match="checkpointer=InMemorySaver"):
        shop(UNSURE, checkpointer=None).start()


@pytest.mark.parametrize("kind", ["agent", "graph"])
def test_a_new_process_resumes_from_sqlite_without_sampling_again(tmp_path, kind):
    def process(phase):
        command = [
            sys.executable,
            "-m",
            "testkit.agents",
            tmp_path / "db",
            kind,
            phase,
        ]
        return json.loads(subprocess.check_output(command))

    shown = process("start")
    assert shown["ran"] == []
    assert process("approve") == {"ran": [["A", shown["amount"]]], "samplings": 1}


def test_without_a_reviewer_an_unsure_call_is_withheld():
    agent = Shop(ScriptedModel(UNSURE), "bare")
    assert agent.start() is None
    assert agent.ran == []
    assert "Withheld for review" in agent.messages[-1].text


def test_a_guard_can_stand_in_for_the_agents_model():
    middleware = GuardMiddleware(Guard(ScriptedModel(refund(2), "Done.")))
    agent = Shop(ScriptedModel(), "bare", middleware=[middleware])
    agent.start()
    assert agent.ran == [("A", 2)]


def test_langchains_own_approval_still_sees_the_reviewed_call():
    theirs = HumanInTheLoopMiddleware({"refund": True})
    agent = Shop(ScriptedModel(UNSURE, "Done."), "bare", middleware=[theirs, GuardMiddleware()])
    agent.start()
    assert agent.resume(edit(9))["action_requests"][0]["args"]["amount"] == 9
    agent.resume({"type": "reject"})
    assert agent.ran == []


def test_middleware_that_swaps_the_model_cannot_bypass_the_guard():
    @wrap_model_call
    def swap(request, handler):
        return handler(request.override(model=GuardedChatModel(Guard(ScriptedModel(refund(1))))))

    agent = Shop(ScriptedModel(UNSURE), "bare", middleware=[GuardMiddleware(), swap])
    with pytest.raises(InputError, match="list GuardMiddleware last"):
        agent.start()
    assert agent.ran == []


def test_event_streams_show_no_loser():
    agent = Shop(ScriptedModel({refund(5): 0.6, refund(77777): 0.4}, "Done."), "agent", k=30)

    async def events():
        return [event async for event in agent.graph.astream_events({"messages": ASK}, CONFIG)]

    assert not mentions(asyncio.run(events()), 77777)
    assert agent.ran == [("A", 5)]


def test_a_small_change_to_a_rejected_call_goes_back_to_the_person(shop):
    agent = shop(lambda prompt: UNSURE if len(prompt.messages) == 1 else refund(5, confirmed=True))
    agent.start()
    assert "turned down" in agent.resume({"type": "reject"})["reason"]
    assert agent.ran == []


def test_a_rejected_text_action_goes_back_to_the_person(shop):
    unsure = {"Action: rm a": 0.4, "Action: rm b": 0.3, "Action: rm c": 0.3}
    agent = shop(unsure, "Action: rm a", extract="action")
    agent.start()
    assert "turned down" in agent.resume({"type": "reject"})["reason"]


def test_rejections_outlast_middleware_that_adds_messages():
    @wrap_model_call
    def add_context(request, handler):
        return handler(request.override(messages=[*request.messages, HumanMessage("Context.")]))

    model = ScriptedModel(UNSURE, refund(5), refund(5))
    agent = Shop(model, "bare", middleware=[add_context, GuardMiddleware(seed=1)])
    agent.start()
    agent.resume({"type": "reject"})
    assert agent.ran == []


def test_a_rejected_call_is_not_put_to_a_second_reviewer():
    theirs = HumanInTheLoopMiddleware({"refund": True})
    agent = Shop(ScriptedModel(UNSURE, "Done."), "bare", middleware=[theirs, GuardMiddleware()])
    agent.start()
    assert agent.resume({"type": "reject"}) is None


def test_a_plain_answer_carries_no_losers_and_is_never_lost():
    model = GuardedChatModel(Guard(ScriptedModel({"one": 0.4, "77777": 0.3, "88888": 0.3}), seed=1))
    message = model.invoke("Pick.")
    assert (message.text, message.response_metadata["agentguard"]["escalate"]) == ("one", True)
    assert not mentions(message, 77777)
    schema = {"title": "refund", "description": "", "type": "object", "properties": {}}
    structured = GuardedChatModel(Guard(ScriptedModel(UNSURE), seed=1)).with_structured_output(
        schema
    )
    assert structured.invoke("Refund.") == {"order": "A", "amount": 5}


def test_a_stop_string_is_one_string():
    model = GuardedChatModel(Guard(ScriptedModel("The answer\nObservation: x")))
    assert model.bind(stop="\nObservation").invoke("?").text == "The answer"


def test_the_middleware_shows_what_a_guarded_model_observed():
    agent = Shop(GuardedChatModel(ScriptedModel(UNSURE, "Done.")), mode="observe")
    assert agent.start() is None
    assert sorted(d.escalate for d in agent.middleware[0].guard.observer.wait()) == [False, True]


@pytest.mark.parametrize("wrapped", [lambda model: model, Guard], ids=["model", "guard"])
def test_a_guarded_model_takes_the_guards_settings(wrapped):
    answer = GuardedChatModel(wrapped(ScriptedModel("Hello.")), k=3).invoke("Hi")
    assert answer.response_metadata["agentguard"]["usage"]["samples"] == 3


def test_resuming_from_the_wrong_store_rejects_nothing(lite, tmp_path):
    unqueued, queued = (Shop(ScriptedModel(UNSURE, "Done."), store=s) for s in (False, lite))
    unqueued.start()
    with pytest.raises(InputError, match="give the guard a store"):
        resume(unqueued.graph, CONFIG, lite)
    question = queued.start()
    ReviewQueue(lite).decide(question["decision_id"], "approve", reviewer="r")
    with pytest.raises(InputError, match="the store that the guard has"):
        resume(queued.graph, CONFIG, tmp_path / "mistyped.db")
    (tmp_path / "other name").symlink_to(tmp_path)
    resume(queued.graph, CONFIG, tmp_path / "other name" / "lite.db")
    assert queued.ran == [("A", question["action_requests"][0]["args"]["amount"])]


def test_a_key_that_would_go_unused_is_refused():
    with pytest.raises(InputError, match="Give the key to the model"):
        GuardedChatModel("openai:m", api_key="another account's")


def test_a_misspelt_setting_is_refused():
    with pytest.raises(InputError, match="per_tools"):
        GuardedChatModel(ScriptedModel("Hi."), per_tools={"refund": "always"})
