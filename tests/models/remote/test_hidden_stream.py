"""A stream underneath the SDK shows a tool's name early, and the caller cannot tell."""

import asyncio
import json
import re

import agents
import anthropic
import httpx2
import openai
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from starlette.responses import JSONResponse, Response

from agentguard._internal.flow import arun, run
from agentguard.models import Prompt, Request
from agentguard.models.openai import OpenAIModel
from agentguard.models.protocol import CallWatch
from agentguard.models.remote.hidden_stream import with_hidden_stream
from agentguard_langgraph.backend import LangChainModel
from testkit.frameworks import FRAMEWORKS, client_at
from testkit.provider import Say, refunds
from testkit.shop import ASK, TOOLS
from testkit.strict_providers import STRICT_PROVIDERS, Claude, Gateway, OpenAIReasoning

BODY = {"model": "m", "messages": ASK, "tools": TOOLS}
BODIES = {
    "chat": ("/chat/completions", BODY),
    "responses": ("/responses", {"model": "m", "input": ASK, "tools": [{"name": "refund"}]}),
    "anthropic": ("/v1/messages", BODY | {"max_tokens": 9, "tools": [{"name": "refund"}]}),
}


@pytest.fixture
def named():
    return []


@pytest.fixture
def watched(named):
    return Request(Prompt.checked(ASK, TOOLS), watch=CallWatch(named.append, {}))


@pytest.fixture
def ask(provider, watched):
    """Send a chat request through a client that has already seen one unstreamed call."""
    provider.says = refunds(5)
    client = openai.OpenAI(base_url=provider.url, api_key="k", max_retries=0)

    def ask():
        return with_hidden_stream(client, watched).post(
            BODIES["chat"][0], body=BODY, cast_to=object
        )

    ask()
    provider.requests.clear()
    return ask


def anonymous(reply):
    """Return the reply without what differs between any two replies: ids, states and amounts."""
    text = re.sub(r'[0-9a-f]{32}|"[0-9a-f]{9}"', lambda m: '"id"' * (len(m[0]) < 32), reply)
    return json.loads(re.sub(r'(amount\\?": ?)\d+', r"\g<1>0", text))


def streams(provider):
    return [bool(body.get("stream")) for body in provider.requests]


@pytest.mark.parametrize("preamble", ["", "One moment."])
@pytest.mark.parametrize("kind", STRICT_PROVIDERS)
def test_the_reply_is_the_one_that_comes_without_a_stream(strict, watched, named, kind, preamble):
    mock = strict(kind)
    mock.preamble, (path, body) = preamble, BODIES[mock.format]
    client = (anthropic if kind is Claude else openai).Client(base_url=mock.url, api_key="k")
    hidden = with_hidden_stream(client, watched)
    plain, _, rebuilt = (
        through.post(path, body=body, cast_to=httpx2.Response)
        for through in (client, *[hidden] * 2)
    )
    assert (streams(mock)[-1], named[-2:]) == (True, ["refund"] * 2)
    assert anonymous(rebuilt.text) == anonymous(plain.text)
    assert rebuilt.headers["x-request-id"] == "req_1"


def test_openais_recorded_stream_becomes_a_reply_of_the_recorded_shape(shared_data, provider, ask):
    def shape(value):
        if isinstance(value, dict):
            return {key: shape(part) for key, part in value.items() if key != "usage"}
        return list(map(shape, value)) if isinstance(value, list) else None

    folder = shared_data / "responses"
    reply = json.loads((folder / "openai_chat_tool_calls_not_requested.json").read_text())
    chunks = (folder / "openai_chat_stream_tool_call_logprobs_requested.chunks.jsonl").read_text()
    stream = "".join(f"data: {line}\n\n" for line in chunks.splitlines())
    reply["choices"][0]["logprobs"] = {}
    provider.faults = [JSONResponse(reply), Response(stream, media_type="text/event-stream")]
    watched = Request(Prompt(ASK), watch=CallWatch(lambda _: None, {}))
    client = with_hidden_stream(openai.OpenAI(base_url=provider.url, api_key="k"), watched)
    plain, rebuilt = (client.post(BODIES["chat"][0], body=BODY, cast_to=object) for _ in "ab")
    assert shape(rebuilt) == shape(plain)


def test_a_reply_in_words_is_rebuilt_too(provider, ask):
    provider.says = [Say("It is on its way.")]
    assert ask()["choices"][0]["message"] == {"role": "assistant", "content": "It is on its way."}


@pytest.mark.parametrize(
    "fault",
    [
        400,
        "cut",
        JSONResponse({"error": "Cannot use tools with stream"}, 500),
        Response("data: {\n\n", media_type="text/event-stream"),
        Response('data: {"error": {"message": "No."}}\n\n', media_type="text/event-stream"),
    ],
    ids=["400", "cut", "500", "garbled", "error"],
)
def test_a_server_that_fails_to_stream_is_asked_plainly(provider, watched, ask, fault):
    provider.faults = [fault]
    assert ask()["choices"][0]["finish_reason"] == "tool_calls"
    ask()
    assert (streams(provider), watched.meter.requests) == ([True, False, False], 1)


@pytest.mark.parametrize("status", [401, 429, 500])
def test_another_error_is_left_to_the_sdk(provider, ask, status):
    provider.faults = [status]
    with pytest.raises(openai.APIStatusError, match=f"fault {status}"):
        ask()
    assert len(provider.requests) == 1


def test_a_server_may_ignore_the_request_for_a_stream(provider, ask):
    provider.faults = [JSONResponse({"choices": "as sent"})]
    assert ask() == {"choices": "as sent"}


def test_streams_end_if_they_leave_out_the_usage(provider, ask):
    event = {"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]}
    provider.faults = [Response(f"data: {json.dumps(event)}\n\n", media_type="text/event-stream")]
    ask(), ask()
    assert streams(provider) == [True, False]


def test_the_callers_time_out_still_limits_the_whole_answer(provider, watched):
    provider.says, provider.pause = [Say("word " * 100)], 0.05
    client = openai.OpenAI(base_url=provider.url, api_key="k", max_retries=0, timeout=0.3)
    with pytest.raises(openai.APITimeoutError):
        with_hidden_stream(client, watched).responses.create(**BODIES["responses"][1])


def test_the_users_own_client_is_left_alone(provider, watched):
    provider.says = refunds(5)
    client = openai.OpenAI(base_url=provider.url, api_key="k")
    for through in (client, with_hidden_stream(client, watched), client):
        through.responses.create(**BODIES["responses"][1])
    assert streams(provider) == [False, True, False]


class Counting(agents.OpenAIResponsesModel):
    requests = 0


@pytest.mark.parametrize("kind", [Counting, agents.OpenAIResponsesWSModel])
def test_a_model_that_may_keep_state_is_not_copied(provider, watched, kind):
    model = kind("m", client_at(provider.url))
    assert with_hidden_stream(model, watched) is model


@pytest.mark.parametrize("through", ["sdk", "langchain"])
def test_a_stream_that_the_caller_asked_for_reports_its_calls(provider, watched, named, through):
    provider.says, watched.stream = refunds(5), True
    chat = ChatOpenAI(model="m", base_url=provider.url, api_key="k")
    model = OpenAIModel("m", base_url=provider.url) if through == "sdk" else LangChainModel(chat)
    run(model.sample(watched))
    assert named[0] == "refund"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", [Gateway, OpenAIReasoning, Claude])
def test_a_langchain_model_reports_its_calls(strict, watched, named, kind, is_async):
    mock = strict(kind)
    options = {"use_responses_api": True} if kind is OpenAIReasoning else {}
    chat = (ChatAnthropic if kind is Claude else ChatOpenAI)(
        model="m", base_url=mock.url, api_key="k", **options
    )
    model = LangChainModel(chat).given([HumanMessage("Go.")], TOOLS, {})
    watched.unguarded, watched.logprobs = True, False

    def twice():
        yield from model.sample(watched)
        return (yield from model.sample(watched))

    draw = asyncio.run(arun(twice())) if is_async else run(twice())
    assert named[-2:] == [call.name for call in draw.samples[0].action.tool_calls]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_framework_streams_only_the_first_sample_of_a_step(provider, tmp_path, framework):
    provider.says = [*[Say(calls=[("refund", {"amount": 5})])] * 3, Say("Done.")]
    ran, settings = [], {"store": tmp_path / "store.db"}
    agent = framework(client_at(provider.url), lambda *c: ran.append(c), settings, "responses")
    asyncio.run(agent.run("Refund me."))
    assert (streams(provider), len(ran)) == ([True, False, False, True], 1)
