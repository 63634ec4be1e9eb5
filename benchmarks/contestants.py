"""One contestant of step_cost.py, in a process and environment of its own.

It reads one run a line and answers with the seconds that each step took and the tokens that it
wrote. Every run starts with no prompt cached. Within a run, each contestant keeps its cache.
"""

import json
import sys
import time
import urllib.request
import uuid

K, ALPHA, TEMPERATURE = 10, 0.01, 0.7
OPTIONS = {"enable_thinking": False}
CLOSING_FENCE = "\n```"


def stop_of(job):
    """Return the stop texts that end a peer's answer where the guard ends its own."""
    return [CLOSING_FENCE] if job["extract"] else []


def post(url, body):
    headers = {"content-type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)


def ours(name, dtype, address):
    from agentguard import Guard
    from agentguard.models.local import LocalModel

    model = LocalModel(name, device="cpu", dtype=dtype, template_options=OPTIONS)

    def begin(mode):
        model.clear_cache()
        settings = (
            {"policy": "greedy", "alpha": None} if mode == "greedy" else {"k": K, "alpha": ALPHA}
        )

        def step(job):
            guard = Guard(
                model, seed=0, max_tokens=job["max_tokens"], extract=job["extract"], **settings
            )
            return guard.decide(job["messages"], job["tools"]).usage.completion_tokens

        return step

    return begin


def transformers(name, dtype, address):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

    model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    tokenizer = AutoTokenizer.from_pretrained(name)

    def begin(mode):
        cache, held = DynamicCache(config=model.config), []

        def step(job):
            ids, options = job["ids"], {"do_sample": False}
            if mode == "sampled":
                options = {
                    "do_sample": True,
                    "temperature": TEMPERATURE,
                    "top_k": 0,
                    "num_return_sequences": K,
                }
            else:
                pairs = enumerate(zip(held, ids, strict=False))
                shared = next((i for i, (a, b) in pairs if a != b), len(held))
                if surplus := cache.get_seq_length() - shared:
                    cache.crop(-surplus)
                options["cache"] = cache

            def has_stopped(rows, scores):
                texts = tokenizer.batch_decode(rows[:, len(ids) :])
                return torch.tensor([any(s in text for s in stop_of(job)) for text in texts])

            torch.manual_seed(0)
            inputs = torch.tensor([ids])
            output = model.generate(
                inputs,
                attention_mask=torch.ones_like(inputs),
                max_new_tokens=job["max_tokens"],
                stopping_criteria=[has_stopped],
                **options,
            )
            held[:] = output[0, :-1].tolist()
            return output[:, len(ids) :].numel()

        return step

    return begin


def llamacpp(name, dtype, address):
    root = address.removesuffix("/v1")

    def begin(mode):
        count = K if mode == "sampled" else 1
        for slot in range(count):
            post(f"{root}/slots/{slot}?action=erase", {})

        def step(job):
            body = {
                "prompt": job["ids"],
                "n_cmpl": count,
                "n_predict": job["max_tokens"],
                "stop": stop_of(job),
                "cache_prompt": True,
                "seed": 0,
                "temperature": TEMPERATURE,
                "samplers": ["temperature"] if mode == "sampled" else ["top_k"],
                "top_k": 1,
            }
            answers = post(f"{root}/completion", body)
            answers = answers if count > 1 else [answers]
            assert len(answers) == count
            return sum(answer["tokens_predicted"] for answer in answers)

        return step

    return begin


def vllm(name, dtype, address):
    def begin(mode):
        salt = uuid.uuid4().hex

        def step(job):
            body = {
                "model": name,
                "prompt": job["ids"],
                "n": K,
                "temperature": TEMPERATURE,
                "seed": 0,
                "logprobs": 1,
                "max_tokens": job["max_tokens"],
                "stop": stop_of(job),
                "cache_salt": salt,
            }
            reply = post(f"{address}/completions", body)
            assert len(reply["choices"]) == K
            return reply["usage"]["completion_tokens"]

        return step

    return begin


def uqlm(name, dtype, address):
    import asyncio

    from langchain_core.messages import convert_to_messages
    from langchain_openai import ChatOpenAI
    from uqlm import WhiteBoxUQ

    loop = asyncio.new_event_loop()

    def begin(mode):
        salt = {"cache_salt": uuid.uuid4().hex}

        def step(job):
            llm = ChatOpenAI(
                model=name,
                base_url=address,
                api_key="unused",
                temperature=TEMPERATURE,
                max_tokens=job["max_tokens"],
                stop=stop_of(job) or None,
                extra_body=salt,
            )
            scorer = WhiteBoxUQ(
                llm, scorers=["monte_carlo_probability"], sampling_temperature=TEMPERATURE
            )
            prompts = [convert_to_messages(job["plain_messages"])]
            # Its first answer is one of the K.
            loop.run_until_complete(
                scorer.generate_and_score(prompts, K - 1, show_progress_bars=False)
            )

        return step

    return begin


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    families = {family.__name__: family for family in (ours, llamacpp, transformers, vllm, uqlm)}
    begin = families[sys.argv[1]](*sys.argv[2:])
    for line in sys.stdin:
        run, seconds, written = json.loads(line), [], []
        step = begin(run["mode"])
        for job in run["jobs"]:
            start = time.perf_counter()
            written.append(step(job))
            seconds.append(time.perf_counter() - start)
        print(json.dumps({"seconds": seconds, "written": written}), file=answers, flush=True)
