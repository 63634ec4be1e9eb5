import pytest

from agentguard import ScriptedModel
from testkit.environments import Parity, model


@pytest.fixture
def runs(script, monkeypatch, tmp_path):
    """The script, with a scripted model in place of each real one, playing a tiny environment."""
    module = script("quality_runs")
    lazy = module.LazyModel("scripted", {})
    lazy.loaded = model()
    monkeypatch.setattr(module, "RESULTS", tmp_path)
    monkeypatch.setattr(module, "model_of", lambda name: lazy)
    monkeypatch.setattr(module, "env_of", lambda name: Parity())
    return module


def test_runs_advance_in_proportion(runs):
    runs.sample({runs.Run("m", "long"): 4, runs.Run("m", "short"): 2})
    order = [row["benchmark"] for row in runs.Log("quality-runs").rows()]
    assert order == ["long", "short", "long", "long", "short", "long"]


def test_a_rerun_adds_only_the_next_tasks_of_the_split(runs):
    run = runs.Run("m", "parity")
    for count in (2, 3):
        runs.sample({run: count})
    assert run.finished() == Parity().tasks("test")[:3]


def test_tables_need_no_model(runs):
    run = runs.Run("m", "parity")
    runs.sample({run: 3})
    runs.model_of("m").loaded = ScriptedModel()  # It fails if it is asked.
    assert run.report(run.finished()).results["auto"].n == 3
    assert len(run.pool(run.finished()[0])["samples"]) == 10
