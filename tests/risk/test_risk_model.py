import random
import subprocess
import sys

import pytest
from pydantic import ValidationError
from sklearn.metrics import roc_auc_score

from agentguard import Action, ToolCall
from agentguard.risk.fitting import Example, fit
from agentguard.risk.risk_model import RiskModel
from agentguard.risk.signals import Signal
from testkit.orders import evidence_of, step, steps


def example(step, signals=()):
    return Example(
        evidence_of(step.messages, step.action, signals), step.correct, step.conversation
    )


def writes(status="pending", **fixed):
    return example(step(random.Random(0), status, **fixed)).writes


@pytest.fixture(scope="module")
def model():
    return fit(list(map(example, steps(0, 250)))).model


def test_it_learns_from_a_field_of_the_record_that_the_call_refers_to(model):
    new = list(map(example, steps(1, 300)))
    assert roc_auc_score([e.correct for e in new], [model.score(e.writes) for e in new]) > 0.85


def test_an_action_is_as_doubtful_as_its_most_doubtful_write(model):
    safe, risky = writes("pending"), writes("delivered")
    assert model.score([*safe, *risky]) == model.score(risky) < 0.5 < model.score(safe)


def test_it_does_not_vouch_for_a_call_unlike_the_labelled_ones(model):
    strange = Action(tool_calls=[ToolCall(name="add_note", arguments={"text": "Hello"})])
    assert "unlike the labelled" in model.not_covered(evidence_of([], strange))
    assert model.not_covered(writes()) is None


def test_a_signal_is_weighed_even_where_the_facts_say_nothing():
    def judged(step):
        return example(step, [Signal(name="judge", value=0.2 if step.correct else 0.4, message="")])

    model = fit(list(map(judged, steps(0, 120, chance_wrong=0.3)))).model
    new = list(map(judged, steps(1, 100, chance_wrong=0.3)))
    assert roc_auc_score([e.correct for e in new], [model.score(e.writes) for e in new]) > 0.95


def test_the_preview_does_not_flatter_a_model_that_can_only_memorise():
    # Each label is a coin toss, repeated within its conversation.
    examples = list(map(example, steps(0, 120, chance_wrong=0.5))) * 3
    assert roc_auc_score([e.correct for e in examples], fit(examples).scores) < 0.65


def test_a_saved_model_scores_alike_without_numpy_or_scikit_learn(model, tmp_path):
    (tmp_path / "model.json").write_text(model.model_dump_json())
    program = f"""
import sys
sys.modules.update(numpy=None, scipy=None, sklearn=None)
from agentguard.risk.evidence import Evidence
from agentguard.risk.risk_model import RiskModel
model = RiskModel.model_validate_json(open(sys.argv[1]).read())
print(model.score([Evidence.model_validate({writes()[0].model_dump()})]))
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "model.json"])
    assert float(printed) == model.score(writes())


@pytest.mark.parametrize("tree", [[], [[5, 0, 1], 0.5], [[5, 1, 2], 0.5], [1.5]])
def test_a_damaged_tree_is_refused(tree):
    with pytest.raises(ValidationError):
        RiskModel(forests={"examples": [tree]})
