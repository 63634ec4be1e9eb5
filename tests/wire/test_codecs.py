"""What must hold for every codec, on the answers of providers that enforce their rules."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard import Action, ToolCall
from agentguard.wire import CODECS, ChatRequest, TokenCounts
from testkit.shop import ASK, TOOLS
from testkit.strict_providers import STRICT_PROVIDERS

TEXTS = st.sampled_from(["", "One moment.", "Refunding both orders now."])
AMOUNTS = st.lists(st.integers(0, 9), max_size=3)
every_provider = pytest.mark.parametrize("kind", STRICT_PROVIDERS)
every_codec = pytest.mark.parametrize("codec", CODECS.values(), ids=CODECS)


def answered(kind, text, amounts):
    mock = kind()
    calls = [("refund", {"order": "A", "amount": amount}) for amount in amounts]
    body = {"model": "m", "stream_options": {"include_usage": True}}
    return mock, CODECS[mock.format], *mock.answer(body, text or "Hello." * (not calls), calls)


def action_of(text, amounts):
    calls = [
        ToolCall(
            name="refund",
            arguments={"order": "B", "amount": amount},
            id=f"newcall_{place}".replace("_", "0"),
        )
        for place, amount in enumerate(amounts)
    ]
    return Action(text=text or "Withheld." * (not calls), tool_calls=calls)


def state_in(codec, reply):
    return codec.read_reply(reply)[0].action.to_message()


@every_provider
@given(text=TEXTS, amounts=AMOUNTS)
def test_a_stream_amounts_to_its_reply(kind, text, amounts):
    _, codec, reply, events = answered(kind, text, amounts)
    untouched = copy.deepcopy(events)
    assert state_in(codec, codec.assemble(events)[0]) == state_in(codec, reply)
    assert events == untouched


@every_provider
@given(text=TEXTS, amounts=AMOUNTS, words_sent=st.integers(0, 4))
def test_a_stream_can_be_finished_from_any_word(kind, text, amounts, words_sent):
    _, codec, reply, events = answered(kind, text, amounts)
    ends = [0, *(place + 1 for place, event in enumerate(events) if codec.describe(event)[0])]
    sent = events[: ends[min(words_sent, len(ends) - 1)]]
    whole = [*sent, *codec.rest_of_stream(reply, sent, {})]
    assert state_in(codec, codec.assemble(whole)[0]) == state_in(codec, reply)
    assert "".join(codec.describe(e)[0] for e in whole) == codec.read_reply(reply)[0].action.text


@every_provider
@given(text=TEXTS, amounts=AMOUNTS.filter(bool), new_text=TEXTS, new_amounts=AMOUNTS)
def test_the_provider_accepts_any_rewritten_answer(kind, text, amounts, new_text, new_amounts):
    mock, codec, reply, _ = answered(kind, text, amounts)
    action = action_of(new_text, new_amounts)
    read = codec.read_reply(codec.with_action(reply, action))[0].action
    assert read == action
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in read.tool_calls
    ]
    history = [*ASK, read.to_message(), *(results or ASK)]
    assert mock.check(codec.write_request(ChatRequest(history))) == [("B", n) for n in new_amounts]


@every_provider
def test_usage_is_read_with_its_parts(kind):
    _, codec, reply, _ = answered(kind, "", [1])
    assert codec.read_usage(reply["usage"]) == TokenCounts(100, 10, cached=60, reasoning=4)


@every_codec
@pytest.mark.parametrize("choice", [None, "none", "required", "refund"])
def test_a_request_reads_back_as_it_was_written(codec, choice):
    call = action_of("One moment.", [1])
    result = {"role": "tool", "tool_call_id": call.tool_calls[0].id, "content": "ok"}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    seen = {"role": "user", "content": [{"type": "text", "text": "This."}, image]}
    messages = [{"role": "system", "content": "Be kind."}, seen, call.to_message(), result]
    read = codec.read_request(codec.write_request(ChatRequest(messages, TOOLS, choice)))
    assert (list(read.messages), read.tool_choice) == (messages, choice)


@every_codec
def test_a_blank_reply_streams_an_action(codec):
    blank, action = codec.blank_reply("m"), action_of("One moment.", [1])
    sent = [*codec.opening(blank), codec.words(blank, "One")]
    rest = codec.rest_of_stream(codec.with_action(blank, action), sent, {})
    assert codec.read_reply(codec.assemble([*sent, *rest])[0])[0].action == action
