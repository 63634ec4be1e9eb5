import numpy as np
import pytest

from agentguard import (
    ScriptedModel,
)
from agentguard_envs import benchmark
from agentguard_envs.bench import report
from testkit.environments import Parity


def test_statistics_on_known_values():
    confidences, wins = np.array([0.9, 0.5, 0.5, 0.1]), np.array([1.0, 1, 0, 0])
    assert report.auroc(confidences, wins) == 0.875
    assert report.ece(confidences, wins) == pytest.approx(0.05)
    low, high = report.paired_interval(np.zeros(30))
    assert low == -high < 0


def test_calibration_is_not_judged_on_the_few_rows_that_have_a_confidence():
    thinker = ScriptedModel(
        lambda p: "<think>hm</think>odd" if int(p.messages[-1]["content"]) % 2 else "x"
    )
    score = benchmark(Parity(), thinker, ["greedy"]).results["greedy"]
    assert (score.auroc, score.ece) == (None, None)


def test_answers_that_were_cut_off_are_counted():
    wordy = ScriptedModel(lambda p: "even" if p.messages[-1]["content"] != "7" else "it is so odd")
    found = benchmark(Parity(), wordy, ["greedy"], split="all", max_tokens=3)
    assert found.results["greedy"].cut_off == 1
    assert "was cut off: 1." in str(found)


def test_the_report_gives_the_success_at_each_k():
    even = ScriptedModel("even")
    found = benchmark(
        Parity(), even, ["sc"], k=[2, 4], split="all", agents={"odd": lambda _: "odd"}
    )
    assert [line.split() for line in str(found).splitlines() if line.startswith("k=")] == [
        ["k=2", "50.0", "-"],
        ["k=4", "50.0", "50.0"],
    ]
