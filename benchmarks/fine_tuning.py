"""Fine-tune a small model with LoRA on DyVal's worked solutions, and test it before and after.

python benchmarks/fine_tuning.py [--model NAME] [--level D2] [--harder D3] [--train 90] [--test 24]

The problems come from `agentguard dyval`. The tuned model is saved as a folder that `hf:` loads.
A rerun skips the training and the tests that are done.
"""

import argparse
import json
import random
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import torch
from harness import RESULTS, Log, table
from peft import LoraConfig, get_peft_model
from scipy.stats import binomtest
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

from agentguard.models.local.weights import best_device
from agentguard_envs.dyval import TASKS, is_right

# The rank and its scale are the paper's. The rate is higher, since training is far shorter.
LORA = LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
LEARNING_RATE = 1.5e-3
CHATS_A_STEP = 2
MOST_NEW_TOKENS = 200
DEVICE = best_device()
_HAS_BFLOAT16 = DEVICE.type != "cpu" or torch.cpu.get_capabilities().get("avx512_bf16")
DTYPE = torch.bfloat16 if _HAS_BFLOAT16 else torch.float32


@cache
def dyval(task, level, n, *options):
    """Return the lines that `agentguard dyval` writes."""
    command = [Path(sys.executable).with_name("agentguard"), "dyval", "--task", task]
    printed = subprocess.check_output([*command, "--level", level, "-n", str(n), *options])
    return list(map(json.loads, printed.splitlines()))


def load(name):
    network = AutoModelForCausalLM.from_pretrained(name, dtype=DTYPE)
    return network.to(DEVICE), AutoTokenizer.from_pretrained(name, padding_side="left")


def loss_of(network, tokenizer, chat):
    """Return the mean loss over the solution's tokens. The problem's tokens are not learned."""
    asked, whole = (
        tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True)["input_ids"],
        tokenizer.apply_chat_template(chat)["input_ids"],
    )
    ids = torch.tensor(whole, device=DEVICE)
    logits = network(ids[None, :-1], logits_to_keep=len(whole) - len(asked), use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits[0].float(), ids[len(asked) :])


def fine_tune(network, tokenizer, chats):
    """Train for one pass over the chats, and return the network with the adapter merged in."""
    torch.manual_seed(0)
    network.set_attn_implementation("eager")  # On a CPU it trains faster than the default.
    network, chats = get_peft_model(network, LORA), random.Random(0).sample(chats, len(chats))
    steps = [chats[at : at + CHATS_A_STEP] for at in range(0, len(chats), CHATS_A_STEP)]
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, LEARNING_RATE, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(steps) // 20, len(steps))
    for number, step in enumerate(steps):
        for chat in step:
            with torch.autocast(DEVICE.type, torch.bfloat16, enabled=bool(_HAS_BFLOAT16)):
                loss = loss_of(network, tokenizer, chat)
            (loss / len(step)).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if number % 20 == 0:
            print(f"step {number} of {len(steps)}: loss {loss.item():.2f}", file=sys.stderr)
    return network.merge_and_unload()


def replies(network, tokenizer, problems):
    """Return the greedy reply to each problem."""
    chats = [[{"role": "user", "content": problem["prompt"]}] for problem in problems]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    ).to(DEVICE)
    written = network.generate(**inputs, max_new_tokens=MOST_NEW_TOKENS, do_sample=False)
    return tokenizer.batch_decode(
        written[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True
    )


def test_problems(task, level, n):
    return dyval(task, level, n, "--seed", "1", "--prompt", "chain-of-thought")


def solved(model, level, n):
    """Return, for each task, how many of its test problems the model solves."""
    log, loaded, counts = Log("fine-tuning"), cache(load), {}
    for task in TASKS:
        key = {"model": str(model), "level": level, "task": task, "n": n}
        problems = test_problems(task, level, n)
        if not log.rows(**key):
            log.add(**key, replies=replies(*loaded(model), problems))
        pairs = zip(log.rows(**key)[0]["replies"], problems, strict=True)
        counts[task] = sum(is_right(reply, problem["answer"]) for reply, problem in pairs)
    return counts


def guessed(level, n):
    """Return, for each task, how many test problems have that task's commonest answer."""
    answers = {task: [p["answer"] for p in test_problems(task, level, n)] for task in TASKS}
    return {task: max(Counter(found).values()) for task, found in answers.items()}


def percent(count, n):
    low, high = binomtest(count, n).proportion_ci(method="wilson")
    return f"{count / n:.0%} ({100 * low:.0f} to {100 * high:.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--level", default="D2", help="The level to train on.")
    parser.add_argument("--harder", default="D3", help="A level that is only tested.")
    parser.add_argument("--train", type=int, default=90, help="Training problems of each task.")
    parser.add_argument("--test", type=int, default=24, help="Test problems of each task.")
    args = parser.parse_args()
    tuned = RESULTS / f"{Path(args.model).name}-dyval-{args.level}-{args.train}"
    if not (tuned / "model.safetensors").exists():
        lines = [x for task in TASKS for x in dyval(task, args.level, args.train, "--fine-tuning")]
        network, tokenizer = load(args.model)
        tokenizer.save_pretrained(tuned)
        fine_tune(network, tokenizer, [line["messages"] for line in lines]).save_pretrained(tuned)
    columns = {}
    for level in (args.level, args.harder):
        columns[f"{level}: best fixed answer"] = guessed(level, args.test)
        columns[f"{level}: before"] = solved(args.model, level, args.test)
        columns[f"{level}: after"] = solved(tuned, level, args.test)
    n = args.test * len(TASKS)
    rows = [[task, args.test, *(column[task] for column in columns.values())] for task in TASKS]
    rows.append(["all", n, *(percent(sum(column.values()), n) for column in columns.values())])
    table(["problems solved", "n", *columns], rows, name="fine-tuning")
    print(f"The tuned model is hf:{tuned}")


if __name__ == "__main__":
    main()
