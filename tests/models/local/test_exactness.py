"""The trie engine against plain forward passes, brute force and the true distribution."""

import math
import random
from collections import Counter

import pytest
import torch
from transformers import AutoModelForCausalLM

from agentguard import Action, Guard
from agentguard.models import Meter, Prompt, Request
from agentguard.models.local import LocalModel, packed_weights, tree_attention
from agentguard.models.local.batch_runner import BatchRunner
from agentguard.models.local.distribution import Distributions
from agentguard.models.local.tree_attention import TESTED_ARCHITECTURES
from agentguard.models.local.tree_runner import TreeRunner
from testkit import SMOL, tiny_models
from testkit.shop import ASK, TOOLS

KINDS = [*tiny_models.FAST_PATH, *tiny_models.SLOW_PATH]
LONG = "abcdeedcbaabab" * 4


def prompt(text):
    return Prompt.checked(text, None)


def draw(model, text, **options):
    return model.sample(Request(prompt(text), **{"n": 6, "seed": 1, "max_tokens": 10} | options))


def test_every_architecture_on_the_fast_path_is_tested():
    assert set(TESTED_ARCHITECTURES) == set(tiny_models.FAST_PATH)


@pytest.mark.parametrize("text", [LONG, LONG[:9]], ids=["long", "short"])
@pytest.mark.parametrize("kind", KINDS)
def test_samples_and_tree_match_plain_passes(kind, text):
    model, plain = tiny_models.build(kind)
    assert isinstance(model.runner, TreeRunner if kind in tiny_models.FAST_PATH else BatchRunner)
    result = draw(model, text, alpha=0.03, temperature=1.5)
    assert len(text) > tiny_models.WINDOW
    assert len({path.text for path in result.paths}) >= 3
    assert tiny_models.largest_error(plain, tiny_models.ids(text), result.paths) < 1e-4


@pytest.mark.parametrize("kind", KINDS)
def test_scores_match_plain_passes(kind):
    model, plain = tiny_models.build(kind)
    texts = ["abcabcabc", "abc", "abe", "d", "abc"]
    scored = model.score(prompt(LONG), [Action(text=text) for text in texts], Meter())
    assert [sample.text for sample in scored] == texts
    assert tiny_models.largest_error(plain, tiny_models.ids(LONG), scored) < 1e-4


def enumerate_leaves(plain, text, alpha, depth, so_far="", probability=1.0):
    if so_far.endswith("$") or len(so_far) == depth:
        return {so_far: probability}
    chances = tiny_models.plain_logprobs(plain, tiny_models.ids(text + so_far))[-1].exp().tolist()
    leaves = {}
    for letter, chance in zip(tiny_models.LETTERS + "$", chances, strict=True):
        if probability * chance >= alpha:
            leaves |= enumerate_leaves(
                plain, text, alpha, depth, so_far + letter, probability * chance
            )
    return leaves or {so_far: probability}


@pytest.mark.parametrize("guess", [True, False])
@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "alibi-mpt"])
def test_tree_equals_brute_force(kind, guess):
    model, plain = tiny_models.build(kind, guess=guess)
    tree = Guard(model, alpha=0.004, max_tokens=7, seed=0).decide(LONG).tree
    found = {leaf.text + "$" * leaf.finished: leaf.probability for leaf in tree.leaves}
    assert len(found) > 10
    assert found == pytest.approx(enumerate_leaves(plain, LONG, 0.004, 7), rel=1e-3)
    assert not tree.cut
    assert not tree.partial


@pytest.mark.parametrize("temperature", [0.7, 1.0])
def test_sample_frequencies_fit_the_true_distribution(temperature):
    model, plain = tiny_models.build()
    n = 6000
    samples = draw(model, LONG, n=n, max_tokens=2, temperature=temperature).samples
    counts = Counter(tuple(token.id for token in sample.tokens) for sample in samples)

    def chances(reply):
        logprobs = tiny_models.plain_logprobs(plain, tiny_models.ids(LONG) + reply)[-1]
        return (logprobs / temperature).softmax(-1).tolist()

    first = chances([])
    expected = {
        (a, b): first[a] * p for a in range(tiny_models.END) for b, p in enumerate(chances([a]))
    }
    expected[(tiny_models.END,)] = first[tiny_models.END]
    chi_square = sum((counts[path] - n * p) ** 2 / (n * p) for path, p in expected.items())
    assert chi_square < 59.7  # The 99.9th percentile for 30 degrees of freedom.


def test_tokens_beyond_the_listed_alternatives_are_drawn_at_their_rate():
    logits = torch.linspace(0, 2, 40)[
        torch.randperm(40, generator=torch.Generator().manual_seed(0))
    ]
    after = Distributions(logits[None], temperature=0.8)
    counts = Counter(after.draw(0, (i + 0.5) / 4000) for i in range(4000))
    rates = [counts[token] / 4000 for token in range(40)]
    assert rates == pytest.approx((logits / 0.8).softmax(-1).tolist(), abs=5e-4)


@pytest.mark.parametrize("kind", ["llama", "mistral", "hybrid-convolution"])
def test_speculative_decoding_and_a_starved_cache_change_no_sample(kind):
    options = [{"guess": False}, {"guess": True}, {"cache_bytes": 0}]
    draws = [
        draw(tiny_models.build(kind, **o)[0], LONG, n=40, max_tokens=30, alpha=0.01)
        for o in options
    ]
    for other in draws[1:]:
        assert [s.text for s in other.samples] == [s.text for s in draws[0].samples]
        assert {s.text for s in other.paths} == {s.text for s in draws[0].paths}
    assert (
        tiny_models.largest_error(
            tiny_models.network(kind), tiny_models.ids(LONG), draws[2].samples
        )
        < 1e-4
    )


@pytest.mark.parametrize("cache_bytes", [0, 60_000, 10**8])
@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
def test_interleaved_conversations_stay_exact_and_within_memory(kind, cache_bytes):
    model, plain = tiny_models.build(kind, cache_bytes=cache_bytes)
    rng = random.Random(0)
    system = "".join(rng.choices(tiny_models.LETTERS, k=70))
    histories = [system + letter for letter in "abc"]
    for _ in range(25):
        index = rng.randrange(3)
        text = histories[index]
        samples = draw(model, text, seed=rng.random(), alpha=0.05).samples
        assert tiny_models.largest_error(plain, tiny_models.ids(text), samples) < 1e-4
        bytes_a_token = 2 * 2 * 2 * 8 * 4
        assert (
            tiny_models.tokens_held(model.runner) - len(text)
            <= cache_bytes / bytes_a_token + 64 + 128
        )
        result = "".join(rng.choices(tiny_models.LETTERS, k=rng.choice([0, 3, 40])))
        histories[index] = (text + rng.choice(samples).text + result)[: rng.choice([400, 400, 90])]


@pytest.mark.slow
def test_a_real_model_with_packed_weights_matches_plain_passes(smol):
    plain = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    asked = Prompt.checked(ASK, TOOLS)
    result = smol.sample(Request(asked, n=4, seed=0, max_tokens=16, alpha=0.05))
    assert len({sample.text for sample in result.samples}) >= 3
    assert tiny_models.largest_error(plain, smol.format.prompt_ids(asked)[0], result.samples) < 1e-4


@pytest.mark.parametrize("facility", [True, False])
@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("kind", ["qwen2", "gemma3_text", "granite", "qwen3_moe"])
def test_a_folder_loads_exactly_with_or_without_packing(
    kind, stored, facility, tmp_path, monkeypatch
):
    network = tiny_models.network(kind)
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_()
    network.to(stored).save_pretrained(tmp_path)
    tiny_models.tokenizer().save_pretrained(tmp_path)
    monkeypatch.setattr(
        "transformers.AutoTokenizer.from_pretrained", lambda *a, **k: tiny_models.tokenizer()
    )
    if not facility:
        monkeypatch.setattr(torch.ops, "quantized", None)
        monkeypatch.setattr(torch.ops, "mkldnn", None)
    monkeypatch.setattr(packed_weights, "_layout", packed_weights._layout.__wrapped__)
    model = LocalModel(tmp_path, device="cpu", dtype="float32")
    plain = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert tiny_models.largest_error(plain, tiny_models.ids(LONG), draw(model, LONG).samples) < 1e-4


def test_confidence_is_the_probability_of_the_chosen_text():
    model, plain = tiny_models.build()
    decision = Guard(model, seed=3, k=20).decide(LONG)
    reply = tiny_models.ids(decision.action.text + "$")
    truth = tiny_models.plain_logprobs(plain, tiny_models.ids(LONG) + reply)[len(LONG) - 1 :]
    logprob = sum(truth[index, token].item() for index, token in enumerate(reply))
    assert decision.confidence == pytest.approx(math.exp(logprob), rel=1e-3)


def test_bfloat16_is_no_further_from_float32_than_twice_plain_bfloat16(tmp_path, monkeypatch):
    tiny_models.network("llama").bfloat16().save_pretrained(tmp_path)
    monkeypatch.setattr(
        "transformers.AutoTokenizer.from_pretrained", lambda *_, **__: tiny_models.tokenizer()
    )
    samples = draw(LocalModel(tmp_path, device="cpu", dtype="bfloat16"), LONG, n=20).samples
    low, high = (
        AutoModelForCausalLM.from_pretrained(tmp_path, dtype=dtype)
        for dtype in (torch.bfloat16, torch.float32)
    )
    gap = tiny_models.plain_logprobs(low, tiny_models.ids(LONG)) - tiny_models.plain_logprobs(
        high, tiny_models.ids(LONG)
    )
    assert tiny_models.largest_error(high, tiny_models.ids(LONG), samples) < 2 * gap.abs().max()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("by_head", [True, False])
@pytest.mark.parametrize("kind", ["llama", "qwen3"])
def test_a_long_prompt_is_read_exactly_by_either_attention(kind, by_head, monkeypatch):
    monkeypatch.setattr(tree_attention, "_flash_is_slow", lambda: by_head)
    model, plain = tiny_models.build(kind)
    draw(model, LONG)
    text = (LONG + "ebd") * (480 // (len(LONG) + 3))
    assert tiny_models.largest_error(plain, tiny_models.ids(text), draw(model, text).samples) < 1e-4
