import random
import time

import pytest

from agentguard import ScriptedModel
from agentguard.analysis import analyze
from agentguard.traces import Conversation
from testkit.analyses import agreement, analysed, file_of
from testkit.chats import calls, result, support_chat, support_logs, user
from testkit.cli import agentguard

DAY = 86_400


def test_it_finds_the_goals_and_the_one_that_fails(store):
    logs = support_logs(failing=["delivery"])
    analysis = analysed(store, logs, stability=2)
    assert agreement(analysis) == 1
    assert analysis.stability > 0.9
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


def test_recent_conversations_and_part_of_a_store_change_no_figures(lite, tmp_path):
    whole = analysed(lite, support_logs() + support_logs(start=50, ended=time.time()))
    assert whole.completion.n == 90
    saved = lite.document("analysis")
    done = agentguard(
        "analyze", file_of(tmp_path, support_logs(goals=["refund"])), "--store", lite.location
    )
    assert "30 conversations, 1 goal," in done.stdout
    assert lite.document("analysis") == saved


@pytest.mark.slow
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
