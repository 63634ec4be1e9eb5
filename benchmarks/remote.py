"""The work that `wrap` and the proxy add, against a mock provider in a process of its own."""

import argparse
import asyncio
import json
import ssl
import statistics
import sys
import time
from contextlib import contextmanager

import openai
import uvicorn
from harness import alone, machine, median_of, servers, table, timed

from agentguard_openai import wrap
from testkit.provider import Provider, Say, refunds
from testkit.shop import ASK, TOOLS


class Echo(Provider):
    """Says what the request's metadata tells it to."""

    def next_say(self, body):
        self.requests.clear()
        self.headers.clear()
        if "metadata" not in body:
            return refunds(5)[0] if "tools" in body else Say("Hello there.")
        return Say(**json.loads(body["metadata"]["say"]))


def mock(**settings):
    return servers.serving([sys.executable, __file__, "--mock", json.dumps(settings)])


@contextmanager
def proxy(upstream):
    command = [sys.executable, "-m", "agentguard.cli", "serve", "--model", "openai:m", "-k", 5]
    with servers.serving([*command, "--base-url", upstream], {"AGENTGUARD_TOKEN": "t"}) as address:
        yield address


def client(address, kind=openai.OpenAI):
    return kind(base_url=address, api_key="t", max_retries=0)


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
        ["ms added to a reply, n=100", "wrap", "wrap, streamed", "proxy", "proxy, streamed"],
        rows,
        name="hosted-overhead",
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
        ["200 conversations at once", "steps", "errors", "seconds a step", "99th percentile"],
        rows,
        name="hosted-crowd",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["clients", "concurrency"]
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--mock", help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.mock:
        provider = Echo()
        vars(provider).update(json.loads(args.mock))
        uvicorn.run(provider.app(), port=args.port, log_level="error", timeout_keep_alive=75)
        return
    print(f"{machine()}\n")
    for part, measure in zip(parts, [added_by_clients, concurrency], strict=True):
        if part in args.only:
            measure()


if __name__ == "__main__":
    main()
