"""One contestant of step_cost.py, in a process and environment of its own.

It reads one run a line and answers with the seconds that each step took. Every run starts with
nothing cached. Within a run, those who can keep their cache do.
"""

import json
import resource
import sys
import time
import urllib.request
import uuid

K, ALPHA, TEMPERATURE = 10, 0.01, 0.7


def ours(name, dtype, address):
    from agentguard import Guard
    from agentguard.models.local import LocalModel

    model = LocalModel(name, device="cpu", dtype=dtype)

    def begin(mode):
        model.clear_cache()
        settings = (
            {"policy": "greedy", "alpha": None} if mode == "greedy" else {"k": K, "alpha": ALPHA}
        )

        def step(job):
            guard = Guard(
                model, seed=0, max_tokens=job["max_tokens"], extract=job["extract"], **settings
            )
            guard.decide(job["messages"], job["tools"])

        return step

    return begin


def transformers(name, dtype, address):
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))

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
            if mode == "cached":
                pairs = enumerate(zip(held, ids, strict=False))
                shared = next((i for i, (a, b) in pairs if a != b), len(held))
                if surplus := cache.get_seq_length() - shared:
                    cache.crop(-surplus)
                options["past_key_values"] = cache
            torch.manual_seed(0)
            inputs = torch.tensor([ids])
            output = model.generate(
                inputs,
                attention_mask=torch.ones_like(inputs),
                max_new_tokens=job["max_tokens"],
                **options,
            )
            held[:] = output[0, :-1].tolist()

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
                "cache_salt": salt,
            }
            headers = {"content-type": "application/json"}
            request = urllib.request.Request(
                f"{address}/completions", json.dumps(body).encode(), headers
            )
            with urllib.request.urlopen(request) as reply:
                assert len(json.load(reply)["choices"]) == K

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
    begin = {f.__name__: f for f in (ours, transformers, vllm, uqlm)}[sys.argv[1]](*sys.argv[2:])
    for line in sys.stdin:
        run, seconds = json.loads(line), []
        step = begin(run["mode"])
        for job in run["jobs"]:
            start = time.perf_counter()
            step(job)
            seconds.append(time.perf_counter() - start)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(json.dumps({"seconds": seconds, "peak_gib": peak}), file=answers, flush=True)
