import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from agentguard import Guard
from agentguard.errors import InputError
from agentguard.models import Prompt, Request, load_model
from agentguard.models.local import LocalModel, int8, int8_kernels
from testkit import tiny_models

PROMPT = "abcdeedcbaabcabcdedebadcab" * 2

pytestmark = pytest.mark.skipif(
    not torch.cpu.get_capabilities().get("avx2"), reason="int8 needs an x86 processor"
)


def draw(model):
    return model.sample(Request(Prompt.checked(PROMPT, None), n=8, seed=0, max_tokens=6)).samples


@pytest.mark.parametrize(
    "kind", [k for k in tiny_models.FAST_PATH if "moe" not in k and k != "mixtral"]
)
def test_int8_stays_close_to_float32(saved, kind):
    folder = saved(kind)
    samples = draw(LocalModel(folder, dtype="int8"))
    plain = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    assert 1e-4 < tiny_models.largest_error(plain, tiny_models.ids(PROMPT), samples) < 0.2


@pytest.mark.parametrize("spec", ["{}:int8", "hf:{}:int8"])
def test_a_name_can_end_in_a_precision(saved, spec):
    assert load_model(spec.format(saved("llama"))).dtype == torch.int8


def test_a_misspelt_precision_is_named():
    with pytest.raises(InputError, match="Unknown dtype 'int3'"):
        load_model("hf:some/model:int3")


@pytest.mark.parametrize(("kind", "cause"), [("mixtral", "experts"), ("softcapped", "gemma2")])
def test_a_model_that_int8_cannot_hold_is_declined(saved, kind, cause):
    with pytest.raises(InputError, match=cause):
        LocalModel(saved(kind), dtype="int8")


def test_an_arm_processor_is_declined(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"neon": True})
    with pytest.raises(InputError, match="x86"):
        int8_kernels.best_kernel.__wrapped__()


def test_int8_still_works_in_a_torch_without_quantized_tensors(monkeypatch):
    torch.manual_seed(0)
    weight, inputs, ones = torch.randn(32, 128), torch.randn(5, 128), torch.ones(128)

    def outputs():
        rounded = int8.round_weights(weight, ones)
        return int8.Int8Linear(int8.InputRounder(ones), *rounded, None)(inputs)

    usual = outputs()
    monkeypatch.delattr(torch, "_make_per_channel_quantized_tensor")
    monkeypatch.setattr(int8, "best_kernel", int8_kernels.best_kernel.__wrapped__)
    assert torch.allclose(outputs(), usual, atol=1e-4)


def test_a_huge_input_channel_does_not_drown_the_others():
    torch.manual_seed(0)
    weight, inputs = torch.randn(32, 128), torch.randn(50, 128)
    inputs[:, 7] *= 300
    weight[:, 7] /= 300
    factors = int8.smoothing_factors(inputs, [weight])
    layer = int8.Int8Linear(int8.InputRounder(factors), *int8.round_weights(weight, factors), None)
    exact = inputs @ weight.T
    assert (layer(inputs) - exact).norm() < 0.04 * exact.norm()


# After the rotation every number of these rows is the largest possible, which is the worst case.
WORST_CASE = """
import torch
from agentguard.models.local import int8
rows, ones = torch.zeros(40, 256), torch.ones(256)
rows[:, ::64] = 1
layer = int8.Int8Linear(int8.InputRounder(ones), *int8.round_weights(rows, ones), None)
print(layer(rows).min().item())
"""


@pytest.mark.slow
def test_sums_do_not_overflow_on_a_processor_without_vnni():
    limits = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    printed = subprocess.check_output([sys.executable, "-c", WORST_CASE], env=os.environ | limits)
    assert float(printed) == pytest.approx(4, rel=1e-4)


def calibration_for(folder, **settings):
    """Return the calibration that the first release stored, as if made for this model."""
    stored = json.loads((Path(__file__).parents[2] / "released" / "calibration.json").read_text())
    stored["setup"]["model"] = str(folder)
    stored["setup"]["sampling"] |= settings
    (path := folder.parent / "calibration.json").write_text(json.dumps(stored))
    return path


def test_a_decision_records_its_precision(saved):
    assert Guard(f"{saved()}:int8", max_tokens=2).decide("abc").settings["precision"] == "int8"


@pytest.mark.parametrize("made_for", [{}, {"precision": "float32"}])
def test_another_precisions_calibration_is_refused(saved, made_for):
    folder = saved()
    with pytest.raises(InputError, match=r"precision.*int8"):
        Guard(f"{folder}:int8", calibration=calibration_for(folder, **made_for))


def test_a_calibration_governs_its_own_precision(saved, caplog):
    folder = saved()
    Guard(f"{folder}:int8", calibration=calibration_for(folder, precision="int8"))
    assert "precision" not in caplog.text


def test_a_released_calibration_opens_with_a_warning_about_the_precision(saved, caplog):
    folder = saved()
    Guard(f"{folder}:float32", calibration=calibration_for(folder))
    assert "If that was not float32" in caplog.text
