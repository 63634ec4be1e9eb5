"""The step, on a model whose probabilities are known."""

import json
import math
import subprocess
import sys
import threading

import networkx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import agentguard
from agentguard import Budget, Decision, Guard, InputError, ModelError, ScriptedModel
from testkit.shop import ASK, TOOLS, call, refund


def decide(step, tools=TOOLS, model=None, **settings):
    return Guard(ScriptedModel(step, **model or {}), **{"seed": 0} | settings).decide(ASK, tools)


def test_the_public_names_are_pinned():
    names = "Action Budget BudgetError Candidate Config Decision Guard GuardError InputError "
    names += "MissingExtraError Model ModelError Policy ResponseTree ReviewQueue ScriptedModel "
    names += "Signal Store StoreError ToolCall Usage Webhook calibrate"
    assert agentguard.__all__ == names.split()


def test_importing_loads_nothing_heavy():
    heavy = {"torch", "transformers", "langchain_core", "langgraph", "openai", "networkx", "numpy"}
    heavy |= {"sqlalchemy", "opentelemetry"}
    code = (
        f"import sys, agentguard, agentguard.cli as c; c.build(); print({heavy} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_sure_write_goes_ahead():
    decision = decide({refund(5): 0.9, refund(50): 0.1})
    assert decision.action.tool_calls[0].arguments == {"order": "A", "amount": 5}
    assert (decision.basis, decision.escalate) == ("logprobs", False)
    assert decision.confidence == pytest.approx(0.9)
    assert sum(candidate.count for candidate in decision.candidates) == decision.usage.samples == 10


def test_an_unsure_write_escalates_and_names_the_argument():
    decision = decide({refund(5): 0.4, refund(6): 0.35, refund(7): 0.25})
    assert decision.escalate
    assert "'amount'" in decision.reason
    assert decision.argument_confidence == [pytest.approx({"order": 1, "amount": 0.4})]


def test_doubt_over_a_further_argument_is_not_doubt_over_the_one_before():
    decision = decide({refund(5): 0.6, refund(5, note="x"): 0.4}, policy="greedy", alpha=None)
    assert decision.argument_confidence == [pytest.approx({"order": 1, "amount": 1})]


def test_spellings_of_one_call_add_up():
    spellings = {
        refund(5): 0.2,
        refund(5.0): 0.2,
        '<tool_call>\n[{"arguments":{"amount":5,"order":"A"},"name":"refund"}]</tool_call>': 0.2,
    }
    decision = decide(spellings | {"Which order?": 0.4}, k=50)
    assert [c.confidence for c in decision.candidates] == pytest.approx([0.6, 0.4])
    assert [mass.probability for mass in decision.tree.actions] == pytest.approx([0.6, 0.4])


def test_parallel_calls_match_in_any_order_and_defaults_may_be_spelled_out():
    first, second = call("lookup", order="A"), refund(5)
    step = {first + second: 0.5, second + call("lookup", order="A", full=False): 0.5}
    assert decide(step).confidence == pytest.approx(1)


def test_true_is_not_one():
    tools = [{"name": "set", "parameters": {}}]
    assert (
        len(decide({call("set", x=True): 0.5, call("set", x=1): 0.5}, tools, k=30).candidates) == 2
    )


def test_unfinished_leaves_are_unknown_mass():
    step = {"a b": 0.3} | {f"a c {n}": 0.007 for n in range(100)}
    decision = decide(step, None, policy="greedy")
    assert decision.confidence == pytest.approx(0.007)
    leaves = [(leaf.text, leaf.finished) for leaf in decision.tree.leaves]
    assert leaves == [("a c ", False), ("a b", True)]


@pytest.mark.parametrize(
    "broken",
    [
        refund("five"),
        call("refund", order="A"),
        call("wire_money", to="x"),
        '<tool_call>{"name": "refund", "arguments": {"order": "A", "amount": }}</tool_call>',
        refund(5) + '<tool_call>{"name": "ref',
    ],
)
def test_an_invalid_call_never_runs_unasked_nor_beats_a_valid_one(broken):
    permissive = {"per_tool": {"refund": "never", "wire_money": "never"}, "escalate_below": 0}
    alone = decide(broken, **permissive)
    assert (alone.escalate, alone.confidence) == (True, 0)
    beside = decide({broken: 0.8, refund(1): 0.2}, k=60)
    assert beside.action.tool_calls[0].arguments["amount"] == 1


def test_a_cut_off_call_escalates_and_a_cut_off_reply_does_not():
    assert "cut off" in decide(refund(5), max_tokens=12).reason
    assert not decide("one two three four", max_tokens=3).escalate


def test_requests_for_confirmation_outweigh_one_fluent_write():
    step = {refund(5): 0.25} | {f"{word}?": 0.15 for word in ("Sure", "Really", "OK", "Now", "So")}
    assert decide(step, k=60, temperature=1, policy="soft-sc").action.tool_calls
    chosen = decide(step, k=60, temperature=1)
    assert not chosen.action.tool_calls
    assert not chosen.escalate


UNSURE = {refund(5): 0.4, refund(6): 0.3, refund(7): 0.3}


@pytest.mark.parametrize(
    ("step", "settings", "escalates"),
    [
        (UNSURE, {"read_only": ["refund"]}, False),
        (UNSURE, {"per_tool": {"refund": "never"}}, False),
        (UNSURE, {"per_tool": {"refund": 0.2}}, False),
        (UNSURE, {"per_tool": {"refund": 0.6}, "read_only": ["refund"]}, True),
        (UNSURE, {"escalate_below": 0.2}, False),
        (refund(5), {"per_tool": {"refund": "always"}}, True),
        (refund(5), {"escalate_below": 1}, False),
        (
            refund(500),
            {"escalate_if": lambda d: d.action.tool_calls[0].arguments["amount"] > 99},
            True,
        ),
        ({"a": 0.4, "b": 0.3, "c": 0.3}, {}, False),
        ({"a": 0.4, "b": 0.3, "c": 0.3}, {"guard_replies": True}, True),
        ({"a": 0.4, "b": 0.3, "c": 0.3}, {"tools": None}, True),
    ],
)
def test_escalation_rules(step, settings, escalates):
    assert decide(step, **settings).escalate is escalates


def test_only_the_write_among_parallel_calls_waits():
    step = {call("lookup", order="A") + text: p for text, p in UNSURE.items()}
    assert decide(step, read_only=["lookup"]).calls_to_review == [1]


def wordings(weight, count=200, **arguments):
    return {
        call("refund", **arguments, note=f"it was late by {n} days"): weight / count
        for n in range(count)
    }


def test_prose_is_left_out_only_when_declared_and_the_reason_says_how():
    step = wordings(0.8, order="A", amount=5) | wordings(0.2, order="A", amount=6)
    undeclared = decide(step, k=20)
    assert undeclared.escalate
    assert "prose={'refund': ['note']}" in undeclared.reason
    declared = decide(step, k=20, prose={"refund": ["note"]})
    assert declared.confidence == pytest.approx(0.8)
    assert "it was late" in declared.action.tool_calls[0].arguments["note"]
    assert set(declared.argument_confidence[0]) == {"order", "amount"}


def test_wording_is_not_blamed_when_a_value_is_in_doubt_too():
    step = {}
    for amount in range(4):
        step |= wordings(0.25, order="A", amount=amount)
    assert "prose" not in decide(step).reason


def test_a_value_that_follows_prose_is_not_trusted_for_agreeing_with_it():
    step = {call("refund", note=f"give {n} back", order="A", amount=n): 0.1 for n in range(10)}
    assert decide(step, prose={"refund": ["note"]}).confidence < 0.5


def thoughts(action, weight, name):
    return {f"<think>{name}{n} hmm</think>{action}": weight / 200 for n in range(200)}


def test_after_a_thought_confidence_is_the_shrunk_vote_and_the_tree_is_conditional():
    decision = decide(thoughts(refund(5), 0.8, "a") | thoughts(refund(6), 0.2, "b"))
    assert decision.confidence == pytest.approx(decision.candidates[0].count / 11)
    assert decision.candidates[0].score == pytest.approx(
        (decision.candidates[0].count / 10) ** 0.05
    )
    assert decision.tree.conditional
    assert [(leaf.text, leaf.probability) for leaf in decision.tree.leaves] == [(refund(5), 1)]
    assert decision.action.text == ""


def test_a_call_inside_a_thought_is_not_an_action():
    assert decide(f"<think>{refund(5)}</think>No.").action.text == "No."


@pytest.mark.parametrize(
    "settings", [{"k": 1}, {"temperature": 0}, {"temperature": 0.1}, {"policy": "greedy"}]
)
def test_one_sample_is_no_evidence(settings):
    decision = decide(refund(5), model={"logprobs": False}, **settings)
    assert (decision.confidence, decision.basis, decision.escalate) == (None, "votes", True)
    assert decision.tree is None


def test_unanimous_votes_are_not_certainty():
    assert decide(refund(5), model={"logprobs": False}, k=4).confidence == pytest.approx(0.8)


def test_extracted_actions_ignore_what_follows_and_keep_their_case():
    step = {f"```bash\nls -R\n```\nThis lists {n}": 0.007 for n in range(100)}
    decision = decide(step | {"```bash\nls -r\n```": 0.3}, None, extract="code")
    assert decision.action.text == "ls -R"
    assert decision.action.to_message()["content"] == "```bash\nls -R\n```"
    assert decision.confidence == pytest.approx(0.7)


def test_extracted_text_is_guarded_like_a_write():
    step = {"Action: go north": 0.4, "Action: go south": 0.3, "Action: wait": 0.3}
    assert decide(step, extract="action").escalate
    assert "no action" in decide("I cannot.", None, extract="action").reason


def test_a_scorer_picks_among_black_box_samples_and_votes_give_the_confidence():
    scorer = ScriptedModel({refund(5): 0.1, refund(6): 0.9})
    decision = decide(
        {refund(5): 0.55, refund(6): 0.45}, model={"logprobs": False}, scorer=scorer, k=30
    )
    assert decision.candidates[0].count < decision.candidates[1].count
    assert decision.basis == "scorer"
    assert decision.action.tool_calls[0].arguments["amount"] == 6
    assert decision.confidence == pytest.approx(decision.candidates[0].count / 31)


def test_a_failing_scorer_falls_back_to_votes():
    decision = decide(refund(5), model={"logprobs": False}, scorer=ScriptedModel())
    assert (decision.basis, decision.escalate) == ("votes", False)


def test_tree_statistics_and_exports():
    tree = decide({"a b": 0.5, "a c": 0.3, "d": 0.195, "e": 0.005}, None).tree
    assert tree.leaf_count == 3
    assert tree.best_logprob == pytest.approx(math.log(0.5))
    assert tree.covered_mass == pytest.approx(0.995)
    assert tree.entropy == pytest.approx(
        -sum(p * math.log(p) for p in (100 / 199, 60 / 199, 39 / 199))
    )
    assert json.loads(tree.model_dump_json())["leaf_count"] == 3
    graph = tree.to_networkx()
    assert networkx.is_arborescence(graph)
    assert [graph.nodes[n]["text"] for n in graph] == ["", "a ", "b", "c", "d"]
    assert str(tree).splitlines()[1:4] == ["├─ 0.80 a ", "│  ├─ 0.50 b ∎", "│  └─ 0.30 c ∎"]


def test_a_tree_over_budget_keeps_the_likeliest_nodes_and_says_so():
    tree = decide({"a b c": 0.7, "d e f": 0.3}, None, max_nodes=7).tree
    assert tree.cut
    assert "cut" in str(tree)
    assert [(leaf.text, leaf.finished) for leaf in tree.leaves] == [("a b c", True), ("d", False)]


def test_model_text_cannot_steer_the_terminal():
    decision = decide("\x1b[2Jgone\u202e\r\n!", None)
    assert not {"\x1b", "\u202e", "\r"} & set(f"{decision}{decision.tree}")


def test_a_failing_callback_does_not_break_the_step():
    assert not decide(refund(5), on_tree=lambda _: 1 / 0, on_decision=lambda _: 1 / 0).escalate


TEXTS = st.text("ab .", min_size=1, max_size=5).filter(str.strip) | st.integers(0, 60).map(refund)


@given(
    st.dictionaries(TEXTS, st.integers(1, 50), min_size=1, max_size=8),
    st.sampled_from(sorted(agentguard.selection.POLICIES)),
    st.sampled_from([0.3, 0.05, 0.001]),
    st.integers(0, 99),
)
def test_invariants_of_any_step(weights, policy, alpha, seed):
    step = {text: weight / sum(weights.values()) for text, weight in weights.items()}
    settings = {"policy": policy, "alpha": alpha, "seed": seed, "k": 6}
    decision = decide(step, **settings)
    assert decision.action == decision.candidates[0].action
    assert Decision.model_validate_json(decision.model_dump_json()) == decision
    assert decide(step, **settings).candidates == decision.candidates
    assert 0 < sum(candidate.confidence for candidate in decision.candidates) <= 1 + 1e-9
    finished = {leaf.text: leaf.probability for leaf in decision.tree.leaves if leaf.finished}
    assert finished == pytest.approx({text: p for text, p in step.items() if p >= alpha - 1e-12})
    assert all(leaf.probability >= alpha - 1e-9 for leaf in decision.tree.leaves)


async def test_sync_and_async_agree():
    guard = Guard(ScriptedModel(UNSURE), seed=4)
    ignored = {"id", "usage"}
    later = await guard.adecide(ASK, TOOLS)
    assert later.model_dump(exclude=ignored) == guard.decide(ASK, TOOLS).model_dump(exclude=ignored)


def test_observing_returns_one_plain_sample_and_records_the_rest_off_the_path():
    main, may_finish = threading.get_ident(), threading.Event()

    def step(prompt):
        assert threading.get_ident() == main or may_finish.wait(30)
        return UNSURE

    guard = Guard(ScriptedModel(step), mode="observe", seed=0)
    decision = guard.decide(ASK, TOOLS)
    assert (decision.escalate, decision.usage.samples) == (False, 1)
    assert not guard.observer.decisions
    may_finish.set()
    (recorded,) = guard.observer.wait()
    assert (recorded.escalate, recorded.observed) == (True, decision.action)


def test_observing_takes_whole_conversations():
    guard = Guard(ScriptedModel("a"), mode="observe", observe_share=0.3)
    for number in [*range(100)] * 2:
        guard.decide(ASK, conversation_id=str(number))
    seen = [decision.conversation_id for decision in guard.observer.wait()]
    assert 15 < len(set(seen)) < 45
    assert len(seen) == 2 * len(set(seen))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"k": 0}, "k is 0: use a whole number"),
        ({"k": 2.5}, "k is 2.5"),
        ({"alpha": 0}, "alpha is 0"),
        ({"alpha": 1.5}, "alpha is 1.5"),
        ({"alpha": math.nan}, "alpha is nan"),
        ({"escalate_below": 50}, "from 0 to 1"),
        ({"read_only": "lookup"}, "a list of names"),
        ({"per_tool": {"refund": "sometimes"}}, '"always", "never"'),
        ({"prose": {"refund": "note"}}, "prose arguments"),
        ({"policy": "best"}, "use one of auto"),
        ({"extract": "json"}, "Unknown extractor"),
        ({"mode": "watch"}, '"enforce" or "observe"'),
        ({"model": "gpt-4o"}, "use hf:NAME"),
        ({"model": 7}, "is not a model"),
        ({"model": "openai:x", "base_url": "localhost:80"}, "http://"),
        ({"scorer": "nothing"}, "Unknown model"),
    ],
)
def test_bad_settings_name_the_cause_and_the_cure(settings, words):
    with pytest.raises(InputError, match=words):
        Guard(**{"model": ScriptedModel("a")} | settings)


@pytest.mark.parametrize(
    ("messages", "tools", "words"),
    [
        ([], None, "no messages"),
        ([{"content": "x"}], None, "Message 0"),
        (ASK, [print], "has no name"),
        (ASK, [{"name": "refund", "parameters": {"type": "dict"}}], "not a usable JSON Schema"),
        (ASK, [{"name": "refund", "parameters": {"$ref": "file:///schema.json"}}], "not a usable"),
    ],
)
def test_bad_input_names_the_cause(messages, tools, words):
    with pytest.raises(InputError, match=words):
        Guard(ScriptedModel(refund(5))).decide(messages, tools)


def test_a_missing_extra_names_its_install_command():
    code = "import sys; sys.modules['torch'] = None; import agentguard; agentguard.Guard('hf:x')"
    failed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[local]"' in failed.stderr.splitlines()[-1]


def test_the_script_is_strict():
    with pytest.raises(ModelError, match="step 2"):
        Guard(ScriptedModel("a")).decide([*ASK, {"role": "assistant", "content": "a"}, *ASK])
    with pytest.raises(InputError, match="add up to 1"):
        ScriptedModel({"a": 0.5})
    with pytest.raises(InputError, match="above 0"):
        Budget(tokens=0)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "required": None, "properties": None},
        {"properties": {"amount": {"minimum": 0, "exclusiveMinimum": True}}},
    ],
)
def test_schemas_that_providers_accept_are_accepted(schema):
    assert not decide(refund(5), [{"name": "refund", "parameters": schema}]).escalate


def test_the_predicate_sees_replies_unless_they_are_exempt():
    assert decide("secret", escalate_if=lambda _: "No secrets.").reason == "No secrets."
    assert not decide("secret", escalate_if=lambda _: True, guard_replies=False).escalate
