"""Exactness and speed on a GPU, with random weights in the shape of a 7B model.

Random weights give no language, so speculative decoding is off. The output layer
is sharpened, since ten samples from a flat distribution would share nothing.
"""

import statistics
import time

import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

from agentguard import Guard
from agentguard.models import Prompt, Request
from agentguard.models.local import LocalModel

VOCABULARY, PROMPT, NEW, RUNS = 32000, 800, 48, 7


def build(dtype, sharpness):
    torch.manual_seed(0)
    config = hf.MistralConfig(vocab_size=VOCABULARY, sliding_window=512, eos_token_id=None)
    with torch.device("cuda"):
        network = hf.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    network.lm_head.weight.data *= sharpness
    words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template)
    return network, LocalModel(network, tokenizer, guess=False)


def prompt(seed):
    ids = torch.randint(VOCABULARY, (PROMPT,), generator=torch.Generator().manual_seed(seed))
    return ids.cuda(), " ".join(f"w{i}" for i in ids.tolist())


@torch.inference_mode()
def largest_error():
    network, model = build(torch.float32, 1)
    ids, text = prompt(0)
    errors = []
    for sample in model.sample(Request(Prompt.checked(text, None), 4, max_tokens=16)).samples:
        reply = torch.tensor([token.id for token in sample.tokens]).cuda()
        truth = network(torch.cat([ids, reply])[None]).logits[0, PROMPT - 1 :].log_softmax(-1)
        errors += [abs(t.logprob - truth[i, t.id].item()) for i, t in enumerate(sample.tokens)]
    return max(errors)


def seconds(function):
    times = []
    for seed in range(RUNS + 1):
        given = prompt(seed)
        torch.cuda.synchronize()
        start = time.perf_counter()
        function(*given)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    times = times[1:]
    return f"{statistics.median(times):.2f} ({min(times):.2f} to {max(times):.2f})"


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), f"torch {torch.__version__}, n={RUNS}")
    print(f"largest log-probability error in float32: {largest_error():.1e}")
    torch.cuda.empty_cache()
    network, model = build(torch.bfloat16, 30)
    guard = Guard(model, max_tokens=NEW, seed=0)
    sampled = {"do_sample": True, "temperature": 0.7, "top_k": 0, "num_return_sequences": 10}
    contestants = {
        "agentguard, k=10 with its tree": lambda ids, text: guard.decide(text),
        "generate, greedy": lambda ids, text: network.generate(ids[None], max_new_tokens=NEW),
        "generate, num_return_sequences=10": lambda ids, text: network.generate(
            ids[None], max_new_tokens=NEW, **sampled
        ),
    }
    for label, function in contestants.items():
        print(f"| {label} | {seconds(function)} |")
    print("trie nodes in one step:", guard.decide(prompt(0)[1]).usage.completion_tokens)
