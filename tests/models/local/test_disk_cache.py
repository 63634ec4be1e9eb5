import os
import stat

import pytest
import torch
from typer.testing import CliRunner

from agentguard import Guard, InputError
from agentguard.cli import build
from agentguard.models import Prompt, Request
from agentguard.models.local import LocalModel, int8
from agentguard.models.local.disk_cache import DiskCache

SYSTEM = "abcdeedcba" * 7  # Two whole blocks of 32 tokens, and six tokens more.
QUESTION = "edcab" * 20
ENTRY = {"numbers": torch.arange(1000.0)}

needs_x86 = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="not x86")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("AGENTGUARD_MODEL_CACHE_GIB", "1")
    return tmp_path / "cache" / "agentguard"


def files(home, kind="prompts"):
    return sorted(home.glob(f"model-{kind}/*"))


def step(folder, dtype="float32", system=SYSTEM):
    """Start afresh, and return the tokens that a step computes and its first log-probabilities."""
    model = LocalModel(folder, device="cpu", dtype=dtype)
    messages = [{"role": "system", "content": system}, {"role": "user", "content": QUESTION}]
    request = Request(Prompt.checked(messages, None), seed=0, max_tokens=1)
    request.is_storable = lambda text: True
    (sample,) = model.sample(request).samples
    return model.runner.tokens_computed, [token.logprob for token in sample.tokens[0].top]


def test_a_restart_skips_the_system_prompt_but_not_the_conversation(saved):
    folder = saved()
    assert [step(folder)[0] for _ in range(2)] == [170, 170 - 64]


def test_a_restart_gives_the_same_probabilities(saved):
    folder = saved()
    assert step(folder)[1] == pytest.approx(step(folder)[1], abs=1e-5)


def test_a_conversation_without_a_system_prompt_leaves_nothing(saved, home):
    step(saved(), system="")
    assert files(home) == []


@pytest.mark.parametrize(("redact", "blocks"), [(None, 2), (lambda text: text[3:], 0)])
def test_a_system_prompt_that_the_guard_masks_is_not_written(saved, home, redact, blocks):
    guard = Guard(LocalModel(saved(), device="cpu"), max_tokens=1, redact=redact)
    guard.decide([{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}])
    assert len(files(home)) == blocks


def test_deleting_a_conversation_deletes_the_saved_prompts(saved, home, lite):
    guard = Guard(LocalModel(saved(), device="cpu"), max_tokens=1, store=lite)
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
    guard.decide(messages, conversation_id="c1")
    assert guard.flush()
    assert files(home)
    CliRunner().invoke(build(), ["delete", "c1", "--store", lite.location])
    assert files(home) == []


def test_another_precision_reads_the_prompt_itself(saved):
    step(folder := saved())
    assert step(folder, "bfloat16")[0] == 170


def test_retrained_weights_read_the_prompt_themselves(saved):
    step(saved())
    assert step(saved(gain=2))[0] == 170


def test_clearing_the_cache_deletes_the_saved_prompts(saved, home):
    step(folder := saved())
    LocalModel(folder, device="cpu", dtype="float32").clear_cache()
    assert files(home) == []


def test_only_the_owner_can_read_the_files(saved, home):
    step(saved())
    paths = [home / "model-prompts", *files(home)]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600]


@needs_x86
def test_a_restart_does_not_round_the_weights_again(saved, monkeypatch):
    first = step(folder := saved(), "int8", system="")
    monkeypatch.delattr(int8, "round_weights")
    assert step(folder, "int8", system="") == first


@needs_x86
def test_a_lost_file_of_weights_is_made_again(saved, home):
    first = step(folder := saved(), "int8", system="")
    files(home, "weights")[3].unlink()
    assert step(folder, "int8", system="") == first


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:-1] + b"\x01",
        lambda data: b"\xff" * 20 + data[20:],
        lambda data: data.replace(b"F32", b"I32"),
    ],
)
def test_a_damaged_file_is_not_used(home, damage):
    (disk := DiskCache("prompts", "model")).put("key", ENTRY)
    (path,) = files(home)
    path.write_bytes(damage(path.read_bytes()))
    assert disk.get("key") is None


def test_the_least_recently_used_entry_makes_room(home, monkeypatch):
    monkeypatch.setenv("AGENTGUARD_MODEL_CACHE_GIB", str(5 * 10_000 / 2**30))
    disk = DiskCache("prompts", "model")
    disk.put("a", ENTRY)
    disk.put("b", ENTRY)
    used = files(home)[0].stat().st_mtime - 60
    os.utime(files(home)[1], (used, used))
    disk.put("c", ENTRY)
    assert [key for key in "abc" if disk.get(key)] == ["a", "c"]


def test_loading_a_model_deletes_files_that_went_unused_for_a_month(saved, home):
    DiskCache("prompts", "another model").put("key", ENTRY)
    os.utime(files(home)[0], (0, 0))
    LocalModel(saved(), device="cpu")
    assert files(home) == []


def test_a_limit_of_zero_writes_nothing(saved, home, monkeypatch):
    monkeypatch.setenv("AGENTGUARD_MODEL_CACHE_GIB", "0")
    step(saved())
    assert not home.exists()


def test_a_folder_that_cannot_be_written_costs_one_warning(saved, home, caplog):
    home.parent.write_text("a file in the folder's place")
    step(saved())
    assert caplog.text.count("Cannot write") == 1


@pytest.mark.parametrize("limit", ["lots", "-1", "nan"])
def test_a_bad_limit_is_named(monkeypatch, limit):
    monkeypatch.setenv("AGENTGUARD_MODEL_CACHE_GIB", limit)
    with pytest.raises(InputError, match="AGENTGUARD_MODEL_CACHE_GIB"):
        DiskCache("prompts", "model")
