"""Small random networks with a six-token vocabulary, so that tests can list every reply."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models

from agentguard.models.local import LocalModel

LETTERS = "abcde"
END = len(LETTERS)
WINDOW = 6
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

_SIZE = {
    "vocab_size": END + 1,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.15,
    "max_position_embeddings": 512,
    "bos_token_id": None,
    "pad_token_id": None,
    "eos_token_id": END,
}
_MIXED = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
_SMALL = {"vocab_size": END + 1, "initializer_range": 0.15, "eos_token_id": END}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_GRANITE = {"attention_multiplier": 0.2, "embedding_multiplier": 3.0, "logits_scaling": 0.8}

FAST_PATH = {
    "llama": lambda: hf.LlamaConfig(**_SIZE),
    "mistral": lambda: hf.MistralConfig(**_SIZE, sliding_window=WINDOW),
    "qwen2": lambda: hf.Qwen2Config(**_SIZE, **_MIXED, use_sliding_window=True),
    "qwen3": lambda: hf.Qwen3Config(**_SIZE, **_MIXED, use_sliding_window=True, head_dim=8),
    "gemma3_text": lambda: hf.Gemma3TextConfig(**_SIZE, **_MIXED, head_dim=8),
    "smollm3": lambda: hf.SmolLM3Config(**_SIZE, no_rope_layer_interval=2),
    "granite": lambda: hf.GraniteConfig(**_SIZE, **_GRANITE, residual_multiplier=0.5),
    "granitemoe": lambda: hf.GraniteMoeConfig(**_SIZE, **_GRANITE, **_EXPERTS),
    "mixtral": lambda: hf.MixtralConfig(**_SIZE, **_EXPERTS, sliding_window=WINDOW),
    "ministral": lambda: hf.MinistralConfig(**_SIZE, **_MIXED, head_dim=8),
    "qwen3_moe": lambda: hf.Qwen3MoeConfig(
        **_SIZE,
        **_EXPERTS,
        moe_intermediate_size=16,
        sliding_window=WINDOW,
        use_sliding_window=True,
    ),
    "gemma": lambda: hf.GemmaConfig(**_SIZE, head_dim=8, tie_word_embeddings=False),
    "phi3": lambda: hf.Phi3Config(**_SIZE, sliding_window=WINDOW),
    "glm4": lambda: hf.Glm4Config(**_SIZE, head_dim=8),
    "glm4_moe": lambda: hf.Glm4MoeConfig(**_SIZE, **_EXPERTS, moe_intermediate_size=16),
    "olmo2": lambda: hf.Olmo2Config(**_SIZE),
    "olmo3": lambda: hf.Olmo3Config(**_SIZE, **_MIXED),
    "olmoe": lambda: hf.OlmoeConfig(**_SIZE, **_EXPERTS),
    "cohere": lambda: hf.CohereConfig(**_SIZE, logit_scale=0.9),
    "cohere2": lambda: hf.Cohere2Config(**_SIZE, **_MIXED, logit_scale=0.9),
    "exaone4": lambda: hf.Exaone4Config(**_SIZE, **_MIXED),
    "apertus": lambda: hf.ApertusConfig(**_SIZE),
    "seed_oss": lambda: hf.SeedOssConfig(**_SIZE, head_dim=8),
    "ernie4_5": lambda: hf.Ernie4_5Config(**_SIZE, head_dim=8),
}
SLOW_PATH = {
    "attention-sinks": lambda: hf.GptOssConfig(**_SIZE, **_MIXED, **_EXPERTS, head_dim=8),
    "softcapped": lambda: hf.Gemma2Config(**_SIZE, **_MIXED, head_dim=8),
    "hybrid-convolution": lambda: hf.Lfm2Config(**_SIZE, layer_types=["conv", "full_attention"]),
    "hybrid-linear": lambda: hf.Qwen3_5TextConfig(
        **_SIZE,
        head_dim=16,
        layer_types=["linear_attention", "full_attention"],
        linear_key_head_dim=8,
        linear_value_head_dim=8,
        linear_num_key_heads=2,
        linear_num_value_heads=2,
    ),
    "alibi-mpt": lambda: hf.MptConfig(**_SMALL, d_model=32, n_heads=4, n_layers=2),
    "alibi-bloom": lambda: hf.BloomConfig(**_SMALL, hidden_size=32, n_head=4, n_layer=2),
    "recurrent": lambda: hf.MambaConfig(**_SMALL, hidden_size=16, num_hidden_layers=2),
}


def tokenizer():
    """Return a tokenizer for the letters a to e, with "$" as its end token."""
    vocabulary = {token: index for index, token in enumerate([*LETTERS, "$"])}
    backend = Tokenizer(models.BPE(vocabulary, []))
    backend.decoder = decoders.Fuse()
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="$",
        chat_template="{% for m in messages %}{{ m.content }}"
        "{% if m.role == 'assistant' %}${% endif %}{% endfor %}",
    )


def network(kind):
    """Return a network of this kind. Its random weights are the same on every call."""
    torch.manual_seed(0)
    config = (FAST_PATH | SLOW_PATH)[kind]()
    return hf.AutoModelForCausalLM.from_config(config).to(DEVICE).eval()


def build(kind="llama", **options):
    """Return a `LocalModel`, and the plain network that it must agree with."""
    plain = network(kind)
    return LocalModel(plain, tokenizer(), **options), plain


def ids(text):
    """Return the token ids of a text."""
    return [(LETTERS + "$").index(letter) for letter in text]


@torch.inference_mode()
def plain_logprobs(plain, tokens):
    """Return the log-probabilities after each token, from one ordinary pass with no cache."""
    logits = plain(input_ids=torch.tensor([tokens], device=plain.device), use_cache=False).logits
    return logits[0].float().log_softmax(-1).cpu()


def largest_error(plain, prompt, samples):
    """Return the largest gap between a sample's log-probability and the plain network's."""
    errors = []
    for sample in samples:
        reply = [token.id for token in sample.tokens]
        truth = plain_logprobs(plain, prompt + reply)[len(prompt) - 1 :]
        errors += [abs(t.logprob - truth[i, t.id].item()) for i, t in enumerate(sample.tokens)]
    return max(errors)


def tokens_held(runner):
    """Return how many tokens a `TreeRunner` has in its caches."""
    return len(runner._prompt) + len(runner._cached) + len(runner._prefixes)
