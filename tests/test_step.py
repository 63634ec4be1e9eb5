"""Checking a given action, and letting the model correct itself before a person is asked."""

import json
import threading

import openai
import pytest
from langchain_openai import ChatOpenAI

from agentguard import Action, Guard, InputError, ScriptedModel, ToolCall
from agentguard.models import Capabilities, Draw, Sample
from agentguard_openai import decision_of, wrap
from testkit.agents import Shop
from testkit.chats import calls
from testkit.provider import Say, refunds
from testkit.shop import ASK, TOOLS, ask, refund

CAP = {"name": "cap", "tools": "refund", "require": "args.amount <= 50", "message": "At most 50."}
UNSURE = {refund(n): 0.25 for n in range(4)}


def corrects(*steps):
    """A model that takes the next step each time that the guard sends its action back."""

    def step(prompt):
        return steps[min(prompt.turns_sent_back, len(steps) - 1)]

    return ScriptedModel(step)


def amounts(action):
    return [call.arguments["amount"] for call in action.tool_calls]


@pytest.mark.parametrize(
    ("wrong", "settings", "told"),
    [
        (refund(500), {"rules": [CAP]}, "At most 50."),
        (refund("a lot"), {}, "breaks its schema"),
        (
            refund(500),
            {
                "verify": ScriptedModel(
                    lambda p: "No: too much." if "500" in str(p.messages) else "Yes."
                )
            },
            "too much",
        ),
    ],
    ids=["a rule", "the schema", "the judge"],
)
@pytest.mark.parametrize("remote", [False, True])
def test_the_model_is_told_the_objection_and_its_correction_runs(wrong, settings, told, remote):
    model = ScriptedModel(lambda p: refund(5) if told in str(p.messages) else wrong, remote=remote)
    decision = Guard(model, **settings).decide(ASK, TOOLS)
    assert (decision.outcome, amounts(decision.action)) == ("run", [5])
    assert [told in attempt.reason for attempt in decision.attempts] == [True]


def test_after_two_retries_a_person_is_asked():
    model = corrects(refund(500), refund(400), refund(300), refund(5))
    decision = Guard(model, rules=[CAP]).decide(ASK, TOOLS)
    assert (decision.outcome, amounts(decision.action)) == ("ask", [300])
    assert (len(decision.attempts), decision.usage.samples) == (2, 30)


def test_the_correction_may_be_a_question():
    decision = Guard(corrects(refund(500), "Is 50 enough?"), rules=[CAP]).decide(ASK, TOOLS)
    assert (decision.outcome, decision.action.text) == ("run", "Is 50 enough?")


def test_the_correction_passes_the_whole_gate():
    decision = Guard(corrects(refund(500), UNSURE), rules=[CAP]).decide(ASK, TOOLS)
    assert (decision.outcome, decision.reason[:10]) == ("ask", "Confidence")


def test_low_confidence_alone_is_never_retried():
    assert Guard(corrects(UNSURE, refund(5))).decide(ASK, TOOLS).outcome == "ask"


def test_insisting_does_not_get_a_second_opinion_from_the_judge():
    answers = iter(["No: too much.", "Yes."])
    judge = ScriptedModel(lambda prompt: next(answers))
    assert Guard(corrects(refund(500)), verify=judge).decide(ASK, TOOLS).outcome == "ask"


def test_a_retry_that_fails_leaves_the_first_action_with_a_person():
    model = ScriptedModel(lambda prompt: refund(500) if len(prompt.messages) == 1 else 1 / 0)
    decision = Guard(model, rules=[CAP]).decide(ASK, TOOLS)
    assert (decision.outcome, decision.calls_to_review, decision.reason) == (
        "ask",
        [0],
        "At most 50.",
    )


def test_every_attempt_is_stored_and_the_hidden_note_is_not(lite):
    guard = Guard(corrects(refund(500), refund(5)), rules=[CAP], store=lite)
    guard.decide(ASK, TOOLS, conversation_id="c")
    guard.flush()
    assert amounts(lite.decisions("c")[0].attempts[0].action) == [500]
    assert [message["role"] for message in lite.get("c").messages] == ["user", "assistant"]


def test_observing_records_the_retry_that_it_would_have_made():
    guard = Guard(corrects(refund(500), refund(5)), rules=[CAP], mode="observe")
    assert amounts(guard.decide(ASK, TOOLS).action) == [500]
    (would,) = guard.observer.wait()
    assert (amounts(would.observed), amounts(would.action)) == ([500], [5])


@pytest.mark.parametrize(
    ("written", "outcome"), [("3", "run"), ("3.5", "run"), ("3 dollars", "ask")]
)
def test_a_number_written_as_text_is_repaired(written, outcome):
    decision = Guard(ScriptedModel(refund(written, order="7"))).decide(ASK, TOOLS)
    arguments = {"order": "7", "amount": json.loads(written) if outcome == "run" else written}
    assert (decision.outcome, decision.action.tool_calls[0].arguments) == (outcome, arguments)


def test_the_judge_runs_while_the_votes_are_drawn():
    both = threading.Barrier(2)

    class Hosted:
        name, capabilities = "hosted", Capabilities()

        def sample(self, request):
            is_judging = not request.prompt.tools
            if is_judging or request.first:
                both.wait(20)
            return Draw([Sample("Yes." if is_judging else refund(5)) for _ in range(request.n)])

    decision = Guard(Hosted(), verify="self").decide(ASK, TOOLS)
    assert (decision.outcome, decision.confidence) == ("run", 0.75)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("words", ["", "One moment."])
def test_a_wrapped_client_gets_only_the_correction(provider, stream, words):
    provider.says = [*refunds(500, 500, 500, text=words), *refunds(5)]
    client = wrap(openai.OpenAI(base_url=provider.url, api_key="k"), rules=[CAP])
    request = {"model": "m", "messages": ASK, "tools": TOOLS}
    if stream:
        with client.chat.completions.stream(**request) as events:
            message = events.get_final_completion().choices[0].message
    else:
        message = client.chat.completions.create(**request).choices[0].message
    assert [json.loads(call.function.arguments)["amount"] for call in message.tool_calls] == [5]
    assert "At most" not in (message.content or "")
    assert "At most 50." in provider.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "amounts", [(500, 500, 500, 5, 5, 5), ("5", "5", "5")], ids=["retry", "repair"]
)
def test_a_langgraph_agent_runs_only_the_correction(provider, stream, amounts):
    provider.says = [*refunds(*amounts, text="One moment."), Say("Done.")]
    shop = Shop(ChatOpenAI(model="m", base_url=provider.url, api_key="k"), rules=[CAP])
    seen = shop.stream({"messages": ASK}, "messages" if stream else "updates")
    assert shop.ran == [("A", 5)]
    assert shop.messages[1].tool_calls[0]["args"]["amount"] == 5
    assert [message.type for message in shop.messages] == ["human", "ai", "tool", "ai"]
    assert not stream or "At most" not in "".join(message.text for message, _ in seen)


def test_the_agents_own_model_judges_without_the_callers_tools(provider):
    provider.next_say = lambda body: refunds(5)[0] if "tools" in body else Say("Yes.")
    client = wrap(openai.OpenAI(base_url=provider.url, api_key="k"), verify="self")
    completion = client.chat.completions.create(model="m", messages=ASK, tools=TOOLS)
    assert [s.name for s in decision_of(completion).signals] == ["judge", "confidence"]
    assert [body["model"] for body in provider.requests if "tools" not in body] == ["m"]


OWN = CAP | {"require": "args.amount <= context.limit", "effect": "block"}


@pytest.mark.parametrize(("limit", "runs"), [(10, True), (1, False)])
def test_rules_see_a_requests_context_and_the_user_does_not_see_the_rule(provider, limit, runs):
    provider.says = refunds(5)
    client = wrap(openai.OpenAI(base_url=provider.url, api_key="k"), rules=[OWN])
    answer = ask(client, extra_headers={"x-agentguard-context": json.dumps({"limit": limit})})
    assert (bool(answer.tool_calls), "At most" in (answer.content or "")) == (runs, False)


@pytest.mark.parametrize("kind", ["agent", "graph"])
@pytest.mark.parametrize(("limit", "ran"), [(10, [("A", 5)]), (1, [])])
def test_rules_see_a_graphs_context_and_a_block_needs_no_checkpointer(kind, limit, ran):
    shop = Shop(ScriptedModel(refund(5), "Done."), kind, checkpointer=None, rules=[OWN])
    messages = shop.graph.invoke({"messages": ASK}, context={"limit": limit})["messages"]
    assert (shop.ran, "At most 50." in messages[-2].text) == (ran, not ran)


@pytest.mark.parametrize(("amount", "outcome"), [(5, "run"), (500, "retry"), ("x", "retry")])
async def test_a_given_action_is_checked_with_no_model(amount, outcome):
    guard, message = Guard(rules=[CAP]), calls("refund", order="A", amount=amount)
    decisions = guard.check(ASK, message, TOOLS), await guard.acheck(ASK, message, TOOLS)
    assert {(d.outcome, d.escalate, d.usage.samples) for d in decisions} == {
        (outcome, amount != 5, 0)
    }


def test_a_given_action_still_needs_approval_where_that_is_always_so():
    action = Action(tool_calls=[ToolCall(name="refund", arguments={"order": "A", "amount": 5})])
    assert Guard(per_tool={"refund": "always"}).check(ASK, action, TOOLS).outcome == "ask"


def test_checking_in_observe_mode_stops_nothing_and_records_the_objection():
    seen = []
    guard = Guard(rules=[CAP], mode="observe", on_decision=seen.append)
    assert not guard.check(ASK, calls("refund", order="A", amount=500), TOOLS).escalate
    assert seen[0].outcome == "retry"


def test_a_rule_about_an_argument_that_the_tool_lacks_is_an_error():
    guard = Guard(rules=[CAP | {"require": "args.amont <= 50"}])
    with pytest.raises(InputError, match="amont"):
        guard.check(ASK, calls("refund", order="A", amount=5), TOOLS)
