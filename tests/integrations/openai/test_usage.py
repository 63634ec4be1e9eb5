"""Usage counts every sample with its parts, and the provider's other answers come back as sent."""

import anthropic
import openai
import pytest
from starlette.responses import JSONResponse

from agentguard import Guard
from agentguard_openai import decision_of, wrap
from testkit.provider import Say, refunds
from testkit.shop import ASK, TOOLS
from testkit.strict_providers import Claude, Mistral, OpenRouter

REQUEST = {"model": "m", "messages": ASK, "tools": TOOLS}
THREE_SAMPLES = {"k": 3, "escalate_below": 0}


def client_of(mock, **options):
    return openai.OpenAI(base_url=mock.url, api_key="k", **options)


def test_the_answer_adds_up_every_part_of_every_sample(strict):
    usage = (
        wrap(client_of(strict(OpenRouter)), **THREE_SAMPLES)
        .chat.completions.create(**REQUEST)
        .usage
    )
    parts = (
        usage.prompt_tokens_details.cached_tokens,
        usage.completion_tokens_details.reasoning_tokens,
    )
    assert (usage.total_tokens, *parts, usage.cost) == (330, 180, 12, 0.75)


def test_anthropics_usage_keeps_cached_tokens_apart(strict):
    client = wrap(anthropic.Anthropic(base_url=strict(Claude).url, api_key="k"), k=3)
    answer = client.messages.create(model="m", messages=ASK, max_tokens=9)
    assert (answer.usage.input_tokens, answer.usage.cache_read_input_tokens) == (120, 180)
    assert (decision_of(answer).usage.tokens, answer._request_id) == (330, "req_1")


@pytest.mark.parametrize("mode", ["enforce", "observe"])
@pytest.mark.parametrize("way", ["wrap", "decide"])
def test_a_decision_counts_everything_and_the_guards_share(strict, mode, way):
    mock, decisions = strict(OpenRouter), []
    settings = THREE_SAMPLES | {"mode": mode, "on_decision": decisions.append}
    if way == "wrap":
        wrap(client_of(mock), guard := Guard(**settings)).chat.completions.create(**REQUEST)
    else:
        (guard := Guard(mock.model, base_url=mock.url, **settings)).decide(ASK, TOOLS)
    guard.flush()
    usage = decisions[0].usage
    assert (usage.tokens, usage.guard_tokens, usage.cached_tokens) == (mock.billed, 220, 180)
    assert (usage.cost, usage.requests) == (0.75, len(mock.requests))


@pytest.mark.parametrize("mode", ["enforce", "observe"])
@pytest.mark.parametrize("stream", [False, True])
def test_the_request_id_comes_back(strict, mode, stream):
    mock, guard = strict(OpenRouter), Guard(mode=mode, k=1, escalate_below=0)
    mock.preamble = "One moment."
    raw = wrap(client_of(mock), guard).chat.completions.with_raw_response.create(
        **REQUEST, stream=stream
    )
    assert raw.request_id == "req_1"
    list(raw.parse())
    guard.flush()


def test_the_guards_headers_do_not_reach_the_provider(provider):
    provider.says = refunds(5)
    plain = client_of(provider, default_headers={"X-Agentguard-Context": '{"user": 7}'})
    wrap(plain).chat.completions.create(**REQUEST, extra_headers={"x-agentguard-conversation": "c"})
    assert "agentguard" not in str(provider.headers)


def test_reasoning_is_not_recorded(strict, lite):
    mock = strict(OpenRouter)
    guard = Guard(mock.model, base_url=mock.url, store=lite, **THREE_SAMPLES)
    assert "state-" in guard.decide(ASK, TOOLS).model_dump_json()
    guard.flush()
    files = lite.database.path.parent.iterdir()
    assert not any(b"state-" in file.read_bytes() for file in files)


def test_a_refusal_goes_ahead_however_the_samples_word_it(provider):
    choices = [{"message": {"refusal": f"No, for reason {n}."}} for n in range(5)]
    provider.faults = [JSONResponse({"choices": choices})]
    assert not Guard("openai:m", base_url=provider.url, k=5).decide(ASK).escalate


@pytest.mark.parametrize("tools", [None, TOOLS])
def test_a_content_filters_ending_goes_ahead(provider, tools):
    provider.says = [Say("", finish="content_filter")]
    assert not Guard("openai:m", base_url=provider.url).decide(ASK, tools).escalate


def test_a_retry_after_a_tools_result_keeps_mistrals_order_of_roles(strict):
    mock = strict(Mistral)
    call = {
        "id": "abcdefghi",
        "function": {"name": "refund", "arguments": '{"order": "A", "amount": 1}'},
    }
    history = [
        *ASK,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "ok"},
        {"role": "user", "content": "[agentguard] That did not run."},
    ]
    assert Guard("openai:mistral-large", base_url=mock.url, k=1).decide(history, TOOLS).action.text
