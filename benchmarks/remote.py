"""What guarding a remote model costs, against a mock provider in a process of its own."""

import argparse
import asyncio
import gzip
import json
import random
import ssl
import statistics
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import openai
import uvicorn
from harness import DATA, alone, machine, median_of, servers, table, timed

from agentguard import Guard
from agentguard_openai import wrap
from testkit.provider import Provider, Say, refunds
from testkit.shop import ASK, TOOLS

LOOK_UPS = ("get_", "find_", "list_", "search_", "calculate", "think")


class Echo(Provider):
    """Says what the request's metadata tells it to, and bills a token for four characters."""

    def next_say(self, body):
        self.requests.clear()
        self.headers.clear()
        if "metadata" not in body:
            return refunds(5)[0] if "tools" in body else Say("Hello there.")
        say = Say(**json.loads(body["metadata"]["say"]))
        if (
            "seed" in body
            and random.Random(body["seed"] + random.getrandbits(30)).random() < self.dissent
        ):
            say.calls = [(name, '{"other": 1}') for name, _ in say.calls]
        return say

    def usage(self, body, says):
        read = len(json.dumps([body["messages"], body.get("tools")]))
        return read // 4, sum(len(say.text + str(say.calls)) for say in says) // 4


def mock(**settings):
    return servers.serving([sys.executable, __file__, "--mock", json.dumps(settings)])


@contextmanager
def proxy(upstream):
    command = [sys.executable, "-m", "agentguard.cli", "serve", "--model", "openai:m", "-k", 5]
    with servers.serving([*command, "--base-url", upstream], {"AGENTGUARD_TOKEN": "t"}) as address:
        yield address


def client(address, kind=openai.OpenAI):
    return kind(base_url=address, api_key="t", max_retries=0)


def latency():
    rows = []
    for label, most in [("with n", 128), ("without n", 1)]:
        with alone(), mock(latency=0.5, most_choices=most) as address:
            plain = client(address).chat.completions.create
            row = [label]
            for policy, tools in [("soft-sc", TOOLS), ("auto", None), ("auto", TOOLS)]:
                guard = Guard("openai:m", base_url=address, k=5, policy=policy)
                ratios = [
                    timed(guard.decide, ASK, tools)[0] / timed(plain, model="m", messages=ASK)[0]
                    for _ in range(7)
                ]
                row.append(median_of(ratios[1:]))
            rows.append(row)
    table(
        ["k=5 over one 500 ms call, n=6", "soft-sc, a write", "auto, no tools", "auto, a write"],
        rows,
    )


def first_token(create, **request):
    start, first = time.perf_counter(), None
    for chunk in create(model="m", stream=True, **request):
        if first is None and chunk.choices and chunk.choices[0].delta.content:
            first = time.perf_counter() - start
    return first


def billed(address):
    with urllib.request.urlopen(address.removesuffix("v1") + "health") as reply:
        return json.load(reply)["billed"]


def tau_bench(data, count):
    with gzip.open(data / "conversations" / "tau_bench.jsonl.gz") as file:
        conversations = [json.loads(line)["messages"] for line in file]
    calls = (
        call for messages in conversations for m in messages for call in m.get("tool_calls") or ()
    )
    names = sorted({call["function"]["name"] for call in calls})
    tools = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in names]
    read_only = [name for name in names if name.startswith(LOOK_UPS)]
    sample = random.Random(0).sample(conversations, count)
    rows = []
    for most, dissent in [(128, 0), (1, 0), (128, 0.1), (1, 0.1)]:
        with alone(), mock(most_choices=most, dissent=dissent) as address:
            plain = client(address)
            guarded = wrap(plain, read_only=read_only, on_escalate=lambda _: True)
            delays, bills = [], []
            for messages in sample:
                firsts, marks = [], [billed(address)]
                for create in (plain.chat.completions.create, guarded.chat.completions.create):
                    firsts.append(
                        [first_token(create, tools=tools, **r) for r in steps_of(messages)]
                    )
                    marks.append(billed(address))
                delays += [(b - a) * 1000 for a, b in zip(*firsts, strict=True) if a]
                bills.append((marks[1] - marks[0], marks[2] - marks[1]))
        rng = random.Random(0)
        ratios = sorted(ratio(rng.choices(bills, k=count)) for _ in range(400))
        rows.append(
            [
                f"{'with' if most > 1 else 'without'} n, {dissent:.0%} of further samples dissent",
                f"{ratio(bills):.2f} ({ratios[9]:.2f} to {ratios[-10]:.2f})",
                median_of(delays, digits=1),
                f"{statistics.quantiles(delays, n=100)[98]:.1f}",
            ]
        )
    print(f"{count} tau-bench conversations, {len(delays)} replies\n")
    table(["", "tokens billed over unguarded", "first token delayed, ms", "99th percentile"], rows)


def ratio(bills):
    return sum(guarded for _, guarded in bills) / sum(plain for plain, _ in bills)


def steps_of(messages):
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            calls = [
                (c["function"]["name"], c["function"]["arguments"])
                for c in message.get("tool_calls") or ()
            ]
            say = json.dumps({"text": message.get("content") or "", "calls": calls})
            # As extra_body: the SDK's checking of long histories would dwarf what is measured.
            yield {
                "messages": [],
                "extra_body": {"messages": messages[:index]},
                "metadata": {"say": say},
            }


def added_by_clients():
    rows = []
    reply = {"say": json.dumps({"text": "Your order is on its way to you."})}
    with alone(), mock() as upstream, proxy(upstream) as address:
        plain = client(upstream)
        for size in (2, 200, 2000):
            history = {
                "messages": [{"role": "user", "content": "Message. " * 20}] * size,
                "tools": TOOLS,
            }
            row = [f"{size} messages"]
            for guarded in (wrap(plain), client(address)):
                for stream in (False, True):

                    def ask(through, stream=stream, history=history):
                        options = {"metadata": reply, "extra_body": history, "stream": stream}
                        answer = through.chat.completions.create(model="m", messages=[], **options)
                        return list(answer) if stream else answer

                    gaps = [timed(ask, guarded)[0] - timed(ask, plain)[0] for _ in range(110)]
                    row.append(median_of((gap * 1000 for gap in gaps[10:]), digits=1))
            rows.append(row)
    table(
        ["ms added to a reply, n=100", "wrap", "wrap, streamed", "proxy", "proxy, streamed"], rows
    )


async def crowd(address, conversations=200, turns=5):
    """Every third step is a write."""
    # A client each, as real agents have. One shared pool would be the bottleneck.
    tls = ssl.create_default_context()
    errors, seconds = [], []

    async def converse(number):
        http = openai.DefaultAsyncHttpxClient(verify=tls)
        async with openai.AsyncOpenAI(
            base_url=address, api_key="t", max_retries=0, http_client=http
        ) as agent:
            for turn in range(turns):
                writes = (number + turn) % 3 == 0
                options = {} if writes else {"metadata": {"say": '{"text": "Sure."}'}}
                start = time.perf_counter()
                try:
                    reply = await agent.chat.completions.create(
                        model="m", messages=ASK, tools=TOOLS, **options
                    )
                    assert bool(reply.choices[0].message.tool_calls) == writes
                except (openai.OpenAIError, AssertionError) as error:
                    errors.append(error)
                seconds.append(time.perf_counter() - start)

    await asyncio.gather(*map(converse, range(conversations)))
    return (
        len(seconds),
        len(errors),
        median_of(seconds),
        f"{statistics.quantiles(seconds, n=100)[98]:.2f}",
    )


def concurrency():
    with alone(), mock(latency=0.5) as upstream, proxy(upstream) as address:
        rows = [
            [label, *asyncio.run(crowd(to))]
            for label, to in [("direct", upstream), ("proxy", address)]
        ]
    table(
        ["200 conversations at once", "steps", "errors", "seconds a step", "99th percentile"], rows
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["latency", "tau-bench", "clients", "concurrency"]
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--data", type=Path, default=DATA, help="holds conversations/")
    parser.add_argument("--conversations", type=int, default=60)
    parser.add_argument("--mock", help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.mock:
        provider = Echo()
        vars(provider).update({"dissent": 0} | json.loads(args.mock))
        uvicorn.run(provider.app(), port=args.port, log_level="error", timeout_keep_alive=75)
        return
    print(f"{machine()}\n")
    measures = [
        latency,
        lambda: tau_bench(args.data, args.conversations),
        added_by_clients,
        concurrency,
    ]
    for part, measure in zip(parts, measures, strict=True):
        if part in args.only:
            measure()


if __name__ == "__main__":
    main()
