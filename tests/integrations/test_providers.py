"""Every integration, on providers that enforce their rules, streamed or not, through each verdict.

The model asks to refund orders A and B, with another amount in each sample. After the verdict the
agent sends its history back, and the provider must accept it and see the calls that really ran.
"""

import itertools
import threading
import time
from contextlib import ExitStack

import anthropic
import openai
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from openai.lib.streaming.chat import ChatCompletionStreamState

from agentguard import Guard, ReviewQueue
from agentguard.models import load_model
from agentguard.risk.rules import Rule
from agentguard.web import build_app
from agentguard_openai import wrap
from testkit.agents import Shop, decisions
from testkit.provider import served
from testkit.shop import ASK, TOOLS
from testkit.strict_providers import DONE, STRICT_PROVIDERS, Claude, Gateway, OpenAIReasoning

NEVER_MIND = {"role": "user", "content": "Never mind."}
EDIT = {"type": "edit", "arguments": {"order": "A", "amount": 99}}
APPROVE, REJECT = {"type": "approve"}, {"type": "reject"}
VERDICTS = {
    "approve": ([APPROVE, APPROVE], [("A", 1), ("B", 1)]),
    "edit": ([EDIT, APPROVE], [("A", 99), ("B", 1)]),
    "pick": (None, [("A", 2), ("B", 2)]),
    "reject-one": ([REJECT, APPROVE], [("B", 1)]),
    "reject-all": ([REJECT, REJECT], []),
}
"""For each verdict, the decisions on the two calls, and the refunds that then run."""
SETTINGS = {"k": 2, "min_votes": 2, "per_tool": {"refund": "always"}}
NOT_ONE = Rule(name="not_one", tools="refund", require="args.amount > 2", message="Too little.")

every_provider = pytest.mark.parametrize("kind", STRICT_PROVIDERS)
every_verdict = pytest.mark.parametrize("verdict", VERDICTS)
# A stream that begins with words has partly reached the caller before the verdict.
every_delivery = pytest.mark.parametrize(
    ("streams", "preamble"),
    [(False, ""), (True, ""), (True, "One moment.")],
    ids=["whole", "stream", "words"],
)
whole_or_after_words = pytest.mark.parametrize(
    ("streams", "preamble"), [(False, ""), (True, "One moment.")], ids=["whole", "words"]
)


@pytest.fixture
def mock(strict, kind, preamble):
    started = strict(kind)
    started.preamble = preamble
    return started


def chat_turn(client, history, streams):
    options = {"model": "m", "messages": history, "tools": TOOLS}
    if streams:
        state = ChatCompletionStreamState()
        for chunk in client.chat.completions.create(**options, stream=True):
            for delta in (choice.delta for choice in chunk.choices):
                if isinstance(
                    delta.content, list
                ):  # The SDK's helper cannot join Mistral's blocks.
                    delta.content = "".join(block.get("text", "") for block in delta.content)
            state.handle_chunk(chunk)
        completion = state.current_completion_snapshot
    else:
        completion = client.chat.completions.create(**options)
    message = completion.choices[0].message.model_dump(exclude_none=True, warnings=False)
    results = [
        {"role": "tool", "tool_call_id": c["id"], "content": "ok"}
        for c in message.get("tool_calls", ())
    ]
    return [message], results


def responses_turn(client, history, streams):
    options = {
        "model": "m",
        "input": history,
        "tools": [{"type": "function", **t["function"]} for t in TOOLS],
    }
    if streams:
        with client.responses.stream(**options) as stream:
            response = stream.get_final_response()
    else:
        response = client.responses.create(**options)
    calls = [item for item in response.output if item.type == "function_call"]
    return response.output, [
        {"type": "function_call_output", "call_id": c.call_id, "output": "ok"} for c in calls
    ]


def anthropic_turn(client, history, streams):
    tools = [
        {"name": t["function"]["name"], "input_schema": t["function"]["parameters"]} for t in TOOLS
    ]
    options = {"model": "m", "messages": history, "tools": tools, "max_tokens": 99}
    if streams:
        with client.messages.stream(**options) as stream:
            message = stream.get_final_message()
    else:
        message = client.messages.create(**options)
    calls = [block for block in message.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "ok"} for call in calls]
    return [{"role": "assistant", "content": message.content}], [
        {"role": "user", "content": results}
    ] * bool(calls)


TURNS = {"chat": chat_turn, "responses": responses_turn, "anthropic": anthropic_turn}


def converse(client, format, streams):
    said, results = TURNS[format](client, ASK, streams)
    last, _ = TURNS[format](client, [*ASK, *said, *(results or [NEVER_MIND])], streams)
    assert DONE in str(last)


@pytest.fixture(scope="module")
def client_at():
    """Return an SDK's client for an address. Making a new one each time would be slow."""
    made = {}

    def client(format, url):
        kind = anthropic.Anthropic if format == "anthropic" else openai.OpenAI
        if kind not in made:
            made[kind] = kind(api_key="token", max_retries=0)
        return made[kind].copy(base_url=url.removesuffix("/v1") if format == "anthropic" else url)

    return client


@pytest.fixture(scope="module")
def model_of():
    made = {}

    def model(mock):
        if type(mock) not in made:
            made[type(mock)] = load_model(mock.model, mock.url)
        return made[type(mock)]

    return model


def handler_for(verdict):
    def handler(decision):
        if verdict == "pick":
            return decision.candidates[1].action
        if verdict == "edit":
            decision.action.tool_calls[0].arguments = EDIT["arguments"]
        if verdict == "reject-one":
            del decision.action.tool_calls[0]
        return verdict != "reject-all"

    return handler


@pytest.fixture
def reviewer(lite):
    """Give a verdict on the next item in the queue, from another thread."""

    def review(verdict):
        queue, calls = ReviewQueue(lite), VERDICTS[verdict][0]
        deadline = time.monotonic() + 30
        while not (items := queue.pending()) and time.monotonic() < deadline:
            time.sleep(0.005)
        queue.decide(
            items[0].id,
            reviewer="tester",
            **({"calls": calls} if calls else {"type": "pick", "index": 1}),
        )

    with ExitStack() as stack:

        def start(verdict):
            thread = threading.Thread(target=review, args=[verdict])
            thread.start()
            stack.callback(thread.join)
            return {"store": lite, "hold": 30}

        yield start


@every_provider
@every_delivery
@every_verdict
def test_wrap(mock, client_at, streams, verdict):
    client = wrap(client_at(mock.format, mock.url), on_escalate=handler_for(verdict), **SETTINGS)
    converse(client, mock.format, streams)
    assert mock.history == VERDICTS[verdict][1]


@every_provider
@pytest.mark.parametrize(
    ("streams", "preamble", "verdict"), [(False, "", "reject-one"), (True, "One moment.", "edit")]
)
def test_the_proxy(mock, client_at, model_of, reviewer, streams, verdict):
    with served(build_app(Guard(model_of(mock), **SETTINGS, **reviewer(verdict)), "token")) as url:
        converse(client_at(mock.format, url), mock.format, streams)
    assert mock.history == VERDICTS[verdict][1]


@pytest.mark.parametrize(("kind", "format"), [(Claude, "chat"), (Gateway, "anthropic")])
@every_delivery
def test_the_proxy_translates_between_formats(mock, client_at, model_of, format, streams):
    guard = Guard(model_of(mock), k=1, per_tool={"refund": "never"})
    with served(build_app(guard, "token")) as url:
        converse(client_at(format, url), format, streams)
    assert mock.history == VERDICTS["approve"][1]


@every_provider
@pytest.mark.parametrize("preamble", [""])
@every_verdict
def test_decide(mock, model_of, verdict):
    guard = Guard(model_of(mock), **SETTINGS)
    decision = guard.decide(ASK, TOOLS)
    answer = handler_for(verdict)(decision)
    action = decision.action if answer is True else answer
    said = action.to_message() if action else {"role": "assistant", "content": "I cannot."}
    results = [
        {"role": "tool", "tool_call_id": c["id"], "content": "ok"}
        for c in said.get("tool_calls", ())
    ]
    assert guard.decide([*ASK, said, *(results or [NEVER_MIND])], TOOLS).action.text == DONE
    assert mock.history == VERDICTS[verdict][1]


def langchain_model(mock):
    if mock.format == "anthropic":
        return ChatAnthropic(model="m", base_url=mock.url, api_key="k", max_retries=0)
    uses_responses = mock.format == "responses"
    return ChatOpenAI(model="m", base_url=mock.url, api_key="k", use_responses_api=uses_responses)


def run_graph(shop, streams, verdict=None):
    send = (lambda given: shop.stream(given, "messages")) if streams else shop.run
    send({"messages": ASK})
    if verdict:
        edit = {"type": "edit", "edited_action": {"name": "refund", "args": EDIT["arguments"]}}
        calls = VERDICTS[verdict][0] or [{"type": "pick", "index": 1}]
        send(decisions(*(edit if call is EDIT else call for call in calls)))
    assert shop.messages[-1].text == DONE
    return sorted(shop.ran)


@every_provider
@pytest.mark.parametrize(
    ("streams", "preamble", "graph"), [(False, "", "graph"), (True, "One moment.", "agent")]
)
@every_verdict
def test_langgraph_on_the_guards_own_model(mock, model_of, streams, graph, verdict):
    assert (
        run_graph(Shop(model_of(mock), graph, **SETTINGS), streams, verdict) == VERDICTS[verdict][1]
    )


# ChatOpenAI itself drops the other providers' reasoning, so they do not work unguarded either.
on_langchains_models = pytest.mark.parametrize("kind", [Gateway, OpenAIReasoning, Claude])


@on_langchains_models
@whole_or_after_words
@every_verdict
def test_langgraph_on_the_agents_model(mock, streams, verdict):
    assert (
        run_graph(Shop(langchain_model(mock), **SETTINGS), streams, verdict) == VERDICTS[verdict][1]
    )


RETRYING = {"k": 1, "per_tool": {"refund": "never"}, "rules": [NOT_ONE]}
CORRECTED = [("A", 5), ("B", 5)]


@pytest.fixture
def corrects_itself(mock):
    mock.amounts = itertools.chain([1], itertools.repeat(5))
    return mock


@every_provider
@every_delivery
def test_wrap_after_a_retry(corrects_itself, mock, client_at, streams):
    converse(wrap(client_at(mock.format, mock.url), **RETRYING), mock.format, streams)
    assert mock.history == CORRECTED


@every_provider
@whole_or_after_words
def test_langgraph_on_the_guards_own_model_after_a_retry(corrects_itself, mock, model_of, streams):
    assert run_graph(Shop(model_of(mock), **RETRYING), streams) == CORRECTED


@on_langchains_models
@whole_or_after_words
def test_langgraph_on_the_agents_model_after_a_retry(corrects_itself, mock, streams):
    assert run_graph(Shop(langchain_model(mock), **RETRYING), streams) == CORRECTED
