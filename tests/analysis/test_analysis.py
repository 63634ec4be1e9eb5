import csv
import io
import json
import random
import re
import time
from itertools import product

import pytest
from sklearn.metrics import adjusted_rand_score

from agentguard import InputError, ModelError, ScriptedModel
from agentguard.analysis import Monitor, analyze
from agentguard.analysis.briefs import brief_of
from agentguard.analysis.goals import embeddings
from agentguard.analysis.goals.guided import stated_goal
from agentguard.store.analyses import merge_goal, rename_goal
from agentguard.traces import Conversation
from testkit import SMOL
from testkit.chats import calls, result, says, support_chat, support_logs, user
from testkit.cli import agentguard
from testkit.provider import listening

DAY = 86_400


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setenv("HF_HOME", constants.HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


def analysed(store, conversations, **options):
    store.add(conversations)
    return analyze(store, **options)


def file_of(tmp_path, conversations):
    (tmp_path / "logs.jsonl").write_text("\n".join(json.dumps(c.to_json()) for c in conversations))
    return tmp_path / "logs.jsonl"


def agreement(analysis):
    truth = [finding.id.partition("-")[0] for finding in analysis.conversations]
    return adjusted_rand_score(truth, [finding.goal for finding in analysis.conversations])


def goal_of(analysis, id):
    return next(finding.goal for finding in analysis.conversations if finding.id == id)


def test_it_finds_the_goals_and_the_one_that_fails(store):
    logs = support_logs(failing=["delivery"])
    analysis = analysed(store, logs, stability=2)
    assert (agreement(analysis), analysis.stability) == (1, 1)
    assert ("parcel" in analysis.goals[0].name.lower(), analysis.goals[0].unfinished) == (True, 15)
    assert {f.id for f in analysis.conversations if not f.complete} == {
        c.id for c in logs if len(c.messages) < 8
    }


def test_the_order_of_the_input_changes_nothing(tmp_path):
    logs = support_logs(10)
    first = analyze(file_of(tmp_path, logs))
    random.Random(0).shuffle(logs)
    second = analyze(file_of(tmp_path, logs))
    assert (first.goals, first.conversations) == (second.goals, second.conversations)
    assert agreement(first) == 1


def filled_in(goals, slot):
    """Every phrasing with every greeting and value, as suggested prompts give them."""
    wordings = [
        (goal, greeting + phrasing.format(value))
        for goal, phrasings in enumerate(goals)
        for phrasing, greeting, value in product(phrasings, ["", "Hi! ", "Good morning. "], slot)
    ]
    return [Conversation(f"{goal}-{at}", [user(text)]) for at, (goal, text) in enumerate(wordings)]


def test_templates_are_not_split_by_their_wording_or_their_slots(lite):
    goals = [
        ["Book a flight to {}", "I need a plane ticket to {}", "Can I fly to {} tomorrow?"],
        ["Reserve a hotel in {}", "I need a room in {}", "Find me somewhere to stay in {}"],
        ["What is the weather in {}?", "Will it rain in {}?", "Show the forecast for {}"],
        ["Rent a car in {}", "I need a hire car at {} airport", "Get me a rental vehicle in {}"],
    ]
    cities = ["Paris", "Tokyo", "Berlin", "Chicago", "Lima", "Cairo"]
    assert agreement(analysed(lite, filled_in(goals, cities))) > 0.9


def test_templates_that_differ_only_in_what_they_ask_for_stay_apart(lite):
    verbs = ["cancel", "track", "change", "return"]
    goals = [[f"{verb} my order{{}}", f"I want to {verb} my order{{}}"] for verb in verbs]
    goals += [["Reset my password{}"], ["Will it rain tomorrow{}"], ["Play some jazz{}"]]
    assert agreement(analysed(lite, filled_in(goals, ["", ", please", ". Thanks!", " now"]))) > 0.9


def test_verbs_crossed_with_things_are_not_taken_for_rewordings(lite):
    pairs = product(["create", "delete", "rename", "share"], ["project", "folder", "dashboard"])
    goals = [[f"{verb} a {thing}{{}}"] for verb, thing in pairs]
    analysis = analysed(lite, filled_in(goals, ["", ", please", ". Thanks!", " now"]))
    assert len(analysis.goals) >= 8  # By likeness alone, there is one for each thing.


def test_requests_with_no_words_get_a_goal(lite):
    logs = [Conversation(str(n), [user("?" * n)]) for n in range(1, 20)]
    assert len(analysed(lite, logs).conversations) == 19


def test_duplicates_and_single_messages_get_goals_but_no_completion(lite):
    texts = ["Refund order {}", "I forgot my password", "Will it rain tomorrow?"]
    logs = [
        Conversation(f"{at}-{n}", [user(t.format(n))])
        for at, t in enumerate(texts)
        for n in range(10)
    ]
    analysis = analysed(lite, logs)
    assert (agreement(analysis), analysis.completion) == (1, None)
    assert "needs 20 different conversations" in "".join(analysis.notes)


def test_other_languages_get_their_own_embedder(lite):
    requests = [
        [
            "我想退款",
            "请把钱退给我",
            "Ich möchte mein Geld zurück haben",
            "Верните мне деньги за заказ",
        ],
        [
            "我忘记密码了",
            "请帮我重置密码",
            "Ich habe mein Passwort leider vergessen",
            "Я забыл свой пароль",
        ],
    ]
    logs = [
        Conversation(f"{at}-{text}", [user(text)])
        for at, some in enumerate(requests)
        for text in some
    ]
    analysis = analysed(lite, logs)
    assert (analysis.embedder, agreement(analysis)) == (embeddings.MULTILINGUAL, 1)


@pytest.mark.parametrize(
    ("command", "embedder"),
    [
        ("Calibrate the humidity sensor today. Number 1 Yes", embeddings.ENGLISH),
        ("Restart payment service production cluster", embeddings.ENGLISH),
        ("Quiero calibrar el sensor de humedad por favor", embeddings.MULTILINGUAL),
        ("Comment changer mon mot de passe", embeddings.MULTILINGUAL),
        ("Come posso cambiare la password del mio account", embeddings.MULTILINGUAL),
    ],
)
def test_terse_commands_are_told_from_other_languages(command, embedder):
    assert embeddings.embedder_for([command]) == embedder


def test_giving_up_that_is_learned_as_an_ending_is_noted_and_outcomes_show_it(lite, tmp_path):
    logs = support_logs()
    failed = [c for c in logs if c.id.startswith("password") and len(c.messages) == 8][:20]
    for conversation in failed:
        conversation.messages[5:] = [says("I can't reach that system.")]
    analysis = analysed(lite, logs)
    (goal,) = [goal for goal in analysis.goals if goal.id == goal_of(analysis, "password-1")]
    (note,) = analysis.notes
    assert note.startswith("20 count as finished")
    assert f"20 of them in {goal.name!r}" in note
    assert "succeeded" not in str(analysis)
    rows = [f"{c.id},{c not in failed}" for c in logs]
    (tmp_path / "outcomes.csv").write_text("\n".join(["id,success", *rows]))
    analysis = analyze(lite, outcomes=tmp_path / "outcomes.csv")
    assert analysis.notes == []
    assert re.search(rf"{goal.name} .* 33% \(19% to 51%\)", str(analysis))


def test_conversations_that_just_stop_are_said_to(lite):
    rng = random.Random(0)
    words = ["red", "green", "blue", "tall", "short", "cold", "warm", "old", "new"]
    logs = [
        Conversation(
            str(n),
            [
                m(" ".join(rng.choices(words, k=4)))
                for _ in range(rng.randint(3, 9))
                for m in (user, says)
            ],
        )
        for n in range(80)
    ]
    assert "no recognisable ending" in analysed(lite, logs).notes[0]


def test_hand_offs_live_conversations_and_loops_are_told_apart(lite):
    opening = support_chat("refund", 1).messages
    extra = [
        Conversation("handed", [*opening[:3], calls("transfer_to_human_agent"), result("ok")]),
        Conversation("live", opening[:2], ended=time.time()),
        Conversation("stale", opening[:2], ended=time.time() - DAY),
        Conversation(
            "loop", [*opening[:3], *[calls("pay"), result("Error: no")] * 3, *opening[5:]]
        ),
        Conversation("two", [*opening[:6], user("Also, I forgot my login password"), *opening[5:]]),
    ]
    analysis = analysed(lite, support_logs() + extra, outcomes={"loop": False, "nobody": True})
    found = {finding.id: finding for finding in analysis.conversations}
    assert [found[c.id].status for c in extra] == [
        "handed off",
        "ongoing",
        "unfinished",
        "finished",
        "finished",
    ]
    assert (found["live"].complete, found["loop"].success) == (None, False)
    assert max(found.values(), key=lambda finding: finding.failure_risk).id == "loop"
    assert {"tool errors", "repeated calls"} <= set(found["loop"].signs)
    assert {found["two"].goal, found["two"].second_goal} == {
        found[f"{g}-1"].goal for g in ("refund", "password")
    }
    assert "'nobody'" in "".join(analysis.notes)


def test_outcomes_find_ids_that_the_store_has_changed(lite):
    logs = [Conversation(id, [user("Refund me")]) for id in ("7", "ann@example.com")]
    lite.add(logs, redact="personal")
    analysis = analyze(lite, outcomes={7: True, "ann@example.com": True})
    assert [finding.success for finding in analysis.conversations] == [True, True]
    assert "outcomes" not in "".join(analysis.notes)


def test_a_result_that_reports_no_error_is_not_one():
    results = [result('{"error": null}'), result("Failover is ready"), result("Order not found")]
    assert [brief_of(Conversation("1", [message])).errors for message in results] == [0, 0, 1]


def test_a_hand_off_is_told_by_whole_words_of_a_tools_name():
    to_people = ["transfer_to_human_agents", "escalateToHuman", "request_live_agent", "escalate"]
    names = [*to_people, "request_delivery", "transfer_personal_funds"]
    assert [n for n in names if brief_of(Conversation(n, [calls(n)])).handed_off] == to_people


def test_goals_keep_their_ids_and_names_and_a_new_one_is_noticed(store, monkeypatch):
    first = analysed(store, support_logs())
    refund, delivery, password = (
        goal_of(first, f"{name}-1") for name in ("refund", "delivery", "password")
    )
    rename_goal(store.database, refund, "Money back")
    merge_goal(store.database, delivery, password)
    second = analysed(store, support_logs(12, ["weather", "refund"], start=100))
    (new,) = [goal for goal in second.goals if goal.is_new]
    assert (new.conversations, second.alerts) == (12, [f"A new goal appeared: {new.name}."])
    monkeypatch.setattr(embeddings, "encoder", None)  # Everything is cached by now.
    third = analyze(store, refit=True)
    for analysis in (second, third):
        ids = [goal_of(analysis, id) for id in ("refund-101", "delivery-1", "weather-101")]
        assert ids == [refund, password, new.id]
        assert "Money back" in [goal.name for goal in analysis.goals]


def test_a_request_that_many_send_word_for_word_is_a_goal(lite):
    same = [Conversation(f"same-{n}", [user("Talk about volcanoes")]) for n in range(20)]
    assert agreement(analysed(lite, support_logs() + same)) == 1


def test_recent_conversations_and_part_of_a_store_change_no_figures(lite, tmp_path):
    whole = analysed(lite, support_logs() + support_logs(start=50, ended=time.time()))
    assert whole.completion.n == 90
    saved = lite.document("analysis")
    done = agentguard(
        "analyze", file_of(tmp_path, support_logs(goals=["refund"])), "--store", lite.location
    )
    assert "30 conversations, 1 goal," in done.stdout
    assert lite.document("analysis") == saved


def test_a_live_conversation_is_scored_from_python(lite):
    with pytest.raises(InputError, match="not been analysed"):
        Monitor(lite)
    analysis = analysed(lite, support_logs())
    monitor, messages = Monitor(lite), support_chat("refund", 999).messages
    assert monitor.p_complete(messages[:6]) < 0.5 < monitor.p_complete(messages)
    assert monitor.goal(messages)[0] == goal_of(analysis, "refund-1")
    assert monitor.goal([user("Compose a sonnet about volcanoes")]) is None


@pytest.mark.parametrize("compare", ["v1,v2", "2026-01-10"])
def test_a_drop_gives_an_alert_and_an_exit_status(tmp_path, monkeypatch, compare):
    logs = support_logs(60, version="v1", ended=1_767_300_000)
    logs += support_logs(60, start=100, failing=["refund"], version="v2", ended=1_769_000_000)
    logs[0].id, logs[1].messages[0]["content"] = "=cmd()", "Refund <script>alert(1)</script>"
    outputs = [
        "--html",
        tmp_path / "new folder" / "r.html",
        "--csv",
        tmp_path / "r.csv",
        "--json",
        "--fail-on-alert",
    ]
    monkeypatch.setenv("AGENTGUARD_WEBHOOK_SECRET", "secret")
    with listening() as (url, received):
        done = agentguard(
            "analyze", file_of(tmp_path, logs), "--compare", compare, "--webhook", url, *outputs
        )
    assert json.loads(received.get_nowait()[1])["text"].startswith("Completion dropped for all")
    report = json.loads(done.stdout)
    dropped = [d["goal"] for d in report["comparison"]["differences"] if d["dropped"]]
    refund = next(c["goal"] for c in report["conversations"] if c["id"] == "refund-2")
    assert (done.returncode, dropped) == (3, [None, refund])
    assert (
        next(csv.DictReader(io.StringIO((tmp_path / "r.csv").read_text("utf-8-sig"))))["id"]
        == "'=cmd()"
    )
    page = (tmp_path / "new folder" / "r.html").read_text()
    assert "<svg" in page
    assert not re.search(r"<script|src=|https?://", page)


def knowing(prompt):
    """A model that knows the made-up goals by their words."""
    question = prompt.messages[-1]["content"]

    def goal(text):
        return (
            "password" if "password" in text.lower() else "parcel" if "parcel" in text else "refund"
        )

    assert "User's goal" not in question
    if "Group A:" in question:
        one, other = question.partition("Group A:")[2].split("Group B:")
        return "Yes" if goal(one) == goal(other) else "No"
    if "This group's goals:" in question:
        return f"Help with a {goal(question.partition('This group')[2])}"
    if "User: " in question:
        return "User's goal: " + question.partition("User: ")[2].partition(" 1")[0]
    return "Yes" if "oodbye" in question else "No"


def test_a_model_alone_guides_the_goals(lite):
    assert analysed(lite, support_logs(10), model=ScriptedModel(knowing)).goal_method == "guided"


@pytest.mark.parametrize("method", ["guided", "named"])
def test_a_model_guides_the_goals_and_a_failed_run_resumes(lite, method):
    said, budget = [], iter(range(2))
    flaky = ScriptedModel(
        lambda prompt: knowing(prompt) if next(budget, None) is not None else 1 / 0
    )
    with pytest.raises(ModelError, match="run it again"):
        analysed(lite, support_logs(12), model=flaky, goals=method)
    model = ScriptedModel(knowing)
    analysis = analyze(lite, model=model, goals=method, stability=4, announce=said.append)
    assert {goal.name for goal in analysis.goals} == {
        f"Help with a {g}" for g in ("refund", "parcel", "password")
    }
    assert model.calls <= int(re.search(r"\d+", said[0])[0])
    before = model.calls
    analyze(lite, model=model, goals=method, refit=True)
    assert model.calls == before


@pytest.mark.parametrize(
    ("answer", "goal"),
    [
        ("User's goal: Reset a password.", "Reset a password"),
        ("The user's goal is to reset a password.\nThey", "reset a password"),
        ("The goal of the user is tomato care", "tomato care"),
        ("**Goal:**\nReset a password", "Reset a password"),
        ("Goal issues in the savings plan", "Goal issues in the savings plan"),
        ("Change a savings goal: monthly", "Change a savings goal: monthly"),
    ],
)
def test_a_summary_loses_the_echo_of_its_question(answer, goal):
    assert stated_goal(answer) == goal


def test_a_judge_and_trees_use_the_model(lite, smol):
    judged = analysed(lite, support_logs(3), model=ScriptedModel(knowing), completion="judge")
    assert {f.id for f in judged.conversations if not f.complete} == {
        "refund-0",
        "password-0",
        "delivery-0",
    }
    assert all(goal.leaf_count >= 1 for goal in analyze(lite, model=smol, trees=1).goals)


def test_an_adapter_learns_the_end_tag():
    from agentguard.analysis.completion.end_tag import EndTagModel

    model, whole = EndTagModel(SMOL, window=16), support_chat("refund", 99).messages
    before = model.probability(whole)
    model.fit([c.messages for c in support_logs(9, ["refund"], start=1)], epochs=2)
    assert model.probability(whole) > max(0.5, before)
    assert model.probability(whole[:5]) < 0.1
    assert "END" not in model.work_left(whole[:5], 4) != ""


def test_two_ray_nodes_give_the_same_results(lite, tmp_path, monkeypatch):
    # The second keeps the cluster on loopback. Ray reads both as it is imported.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray
    from ray.cluster_utils import Cluster

    from agentguard_envs import benchmark, make

    def benched(**options):
        model = ScriptedModel({"<<<True>>>": 0.6, "<<<False>>>": 0.4})
        report = benchmark(make("dyval", task="boolean"), model, ["sc"], limit=8, k=3, **options)
        return report.model_dump(exclude={"results": {"sc": {"seconds"}}})

    logs, cluster = support_logs(110), Cluster()
    try:
        for _ in range(2):
            cluster.add_node(
                num_cpus=1,
                object_store_memory=80 << 20,
                include_dashboard=False,
            )
        spread = analysed(lite, logs, ray=cluster.address)
        assert benched(ray=cluster.address) == benched()
        assert len(ray.nodes()) == 2
    finally:
        ray.shutdown()
        cluster.shutdown()
    here = analyze(file_of(tmp_path, logs))
    assert (spread.goals, spread.conversations) == (here.goals, here.conversations)


def test_known_failures_count_in_the_ranking(lite):
    logs = support_logs(12, ["refund"]) + support_logs(8, ["weather"])
    outcomes = {log.id: log.id.startswith("refund") for log in logs}
    assert analysed(lite, logs, outcomes=outcomes).goals[0].success.value == 0
