"""Bodies that real providers sent, replayed through the SDK."""

import json
import math

import openai
import pytest
from starlette.responses import Response

from agentguard import Guard, ModelError
from agentguard._internal.flow import run
from agentguard.models import Prompt
from testkit.shop import ASK, tool

WEATHER = [tool("get_weather")]

# The start of the action, the basis, and for a thoughtless answer its summed log-probability.
READABLE = {
    "azure_chat_stream_tool_call_logprobs_requested.chunks.jsonl": ("get_weather(", "votes", None),
    "azure_chat_stream_top3.chunks.jsonl": ("4 + 4 = 8", "logprobs", -0.54),
    "bedrock_gptoss_stream_tools_logprobs.chunks.jsonl": ("get_weather(", "logprobs", None),
    "cerebras.json": ("Hello", "logprobs", -0.03),
    "deepseek.json": ("Hello.", "logprobs", -0.02),
    "deepseek_thinking.json": ("Hello", "logprobs", None),
    "huggingface_router.json": ("Good.", "logprobs", -5.88),
    "llamacpp.json": ("Hello.", "logprobs", -0.97),
    "llamacpp_stream.chunks.jsonl": ("Hello.", "logprobs", -0.97),
    "openai_chat_n2_no_logprobs.json": ("Harmony.", "votes", None),
    "openai_chat_stream_logprobs.chunks.jsonl": ("Foo!", "logprobs", -0.27),
    "openai_chat_stream_n3_no_logprobs.chunks.jsonl": ('{"city":"San Francisco"', "votes", None),
    "openai_chat_stream_refusal_logprobs.chunks.jsonl": ("I'm", "logprobs", ...),
    "openai_chat_stream_tool_call_logprobs_requested.chunks.jsonl": ("get_weather(", "votes", None),
    "openai_chat_stream_top5.chunks.jsonl": ("The smallest continent", "logprobs", -0.04),
    "openai_chat_tool_calls_not_requested.json": ('get_weather(location="San Fr', "votes", None),
    "openai_chat_top3_full_answer.json": ("The best pizza", "votes", None),
    "openai_chat_top_logprobs_long.json": ("What you should do", "logprobs", ...),
    "openai_chat_top_logprobs_short.json": ("2 + 2 equals 4.", "logprobs", -0.01),
    "openai_responses_logprobs.json": ("The capital of Minas Gerais", "logprobs", ...),
    "openai_responses_stream_logprobs.chunks.jsonl": ("The", "logprobs", ...),
    "openai_responses_stream_top_logprobs_long.chunks.jsonl": ("Token", "logprobs", ...),
    "openrouter.json": ("Hello", "votes", None),
    "together.json": ("Hello", "logprobs", None),
    "together_stream.chunks.jsonl": ("Hello", "logprobs", None),
    "watsonx_stream_logprobs_requested_none_returned.chunks.jsonl": ("6 + 6 = 12.", "votes", None),
}
FOREIGN = [
    "gemini_vertex_logprobs.json",
    "gemini_vertex_no_top.json",
    "ollama_native.json",
    "ollama_native_stream.chunks.jsonl",
    "ollama_native_thinking.json",
]
REFUSALS = [
    "gemini_api_error_400.json",
    "openai_chat_reasoning_model_error_400.json",
    "openai_responses_reasoning_model_error_400.json",
]


@pytest.fixture
def replay(shared_data, provider):
    def replay(name):
        text, streams = (shared_data / "responses" / name).read_text(), name.endswith(".jsonl")
        if streams:
            text = "".join(f"data: {line}\n\n" for line in text.splitlines())
        kind = "text/event-stream" if streams else "application/json"
        provider.faults = [Response(text, 400 if name in REFUSALS else 200, media_type=kind)] * 9
        guard = Guard(
            "openai-responses:m" if "responses" in name else "openai:m", base_url=provider.url, k=1
        )
        return run(guard.step(Prompt.checked(ASK, WEATHER), stream=streams)).decision

    return replay


def test_every_recording_is_listed(shared_data):
    assert {path.name for path in (shared_data / "responses").iterdir()} == {
        *READABLE,
        *FOREIGN,
        *REFUSALS,
    }


@pytest.mark.parametrize("name", READABLE)
def test_recorded_answers(replay, name):
    start, basis, logprob = READABLE[name]
    decision = replay(name)
    assert str(decision.action).startswith(start)
    assert (decision.basis, decision.candidates[0].problem) == (basis, None)
    if logprob is None:
        assert decision.confidence is None
    elif logprob is ...:
        assert 0 < decision.confidence <= 1
    else:
        assert math.log(decision.confidence) == pytest.approx(logprob, abs=0.02)
    assert json.loads(decision.model_dump_json())["usage"]["requests"] == 1


@pytest.mark.parametrize("name", FOREIGN)
def test_other_formats_get_a_clear_error(replay, name):
    with pytest.raises(ModelError, match="not in OpenAI's format"):
        replay(name)


@pytest.mark.parametrize("name", REFUSALS)
def test_recorded_refusals_drop_logprobs(replay, provider, name):
    with pytest.raises(openai.BadRequestError):
        replay(name)
    assert not {"logprobs", "top_logprobs", "include"} & provider.requests[-1].keys()
