"""The wrapped client and the proxy, under the stock SDK."""

import asyncio
import json
import logging
from contextlib import ExitStack

import httpx2
import openai
import pydantic
import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from starlette.responses import Response as RawResponse

from agentguard import Action, Budget, Guard, InputError, ModelError, ScriptedModel, ToolCall
from agentguard.web import build_app, requests
from agentguard_openai import EscalationError, decision_of, wrap
from agentguard_openai.stored_responses import STORED
from testkit.provider import Say, refunds, served
from testkit.shop import ASK, TOOLS, refund

FLAT_TOOLS = [{"type": "function", **tool["function"]} for tool in TOOLS]
FORMS = ["chat", "chat-stream", "responses", "responses-stream"]


class Answer:
    """What a caller got, whichever way it asked."""

    def __init__(self, reply, events=()):
        self.reply, self.seen = (
            reply,
            "".join(event.model_dump_json(exclude={"agentguard", "response"}) for event in events),
        )
        self.decision = decision_of(events[-1] if events else reply)
        if isinstance(reply, ChatCompletion):
            message = reply.choices[0].message
            self.text, calls = message.content or "", [c.function for c in message.tool_calls or ()]
        else:
            assert isinstance(reply, Response)
            self.text, calls = (
                reply.output_text,
                [i for i in reply.output if i.type == "function_call"],
            )
            deltas = [e.delta for e in events if e.type == "response.output_text.delta"]
            assert not events or "".join(deltas) == self.text
            assert [event.sequence_number for event in events] == list(range(len(events)))
        self.amounts = [json.loads(call.arguments)["amount"] for call in calls]


async def ask(client, form, **extra):
    """Through a sync or an async client. Streams are put together by the SDK's own code."""

    async def done(value):
        return await value if hasattr(value, "__await__") else value

    async def listed(stream):
        return [event async for event in stream] if hasattr(stream, "__aiter__") else list(stream)

    if form.startswith("chat"):
        create, options = client.chat.completions.create, {"messages": ASK, "tools": TOOLS}
    else:
        create, options = client.responses.create, {"input": ASK, "tools": FLAT_TOOLS}
    options = {"model": "m", **options, **extra}
    if not form.endswith("stream"):
        return Answer(await done(create(**options)))
    events = await listed(await done(create(**options, stream=True)))
    if form.startswith("chat"):
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for event in events:
            state.handle_chunk(event)
        return Answer(state.get_final_completion(), events)
    state = openai.lib.streaming.responses.ResponseStreamState(
        input_tools=openai.omit, text_format=openai.omit
    )
    for event in events:
        state.handle_event(event)
    return Answer(events[-1].response, events)


@pytest.fixture(params=[openai.OpenAI, openai.AsyncOpenAI], ids=["sync", "async"])
def wrapped(request, provider):
    client = request.param(base_url=provider.url, api_key="sk-mine", max_retries=0)
    return lambda *guard, **settings: wrap(client, *guard, **{"k": 5} | settings)


@pytest.fixture
def proxied(provider):
    with ExitStack() as stack:

        def start(guard=None, **settings):
            guard = guard or Guard("openai:upstream", base_url=provider.url, **{"k": 5} | settings)
            address = stack.enter_context(served(build_app(guard, "token")))
            return openai.OpenAI(base_url=address, api_key="token", max_retries=0)

        yield start


@pytest.mark.parametrize("form", FORMS)
async def test_a_reply_costs_one_request(provider, wrapped, form):
    provider.says = [Say("Hello there friend.", probability=0.5)]
    answer = await ask(wrapped(), form, temperature=0)
    assert (answer.text, answer.decision.escalate) == ("Hello there friend.", False)
    (sent,) = provider.requests
    assert (sent["temperature"], sent.get("seed")) == (0, None)
    assert provider.headers[0]["authorization"] == "Bearer sk-mine"
    assert '"other"' not in answer.seen + answer.reply.model_dump_json(exclude={"agentguard"})


@pytest.mark.parametrize("form", FORMS)
async def test_only_the_winning_call_reaches_the_caller(provider, wrapped, form):
    provider.says = refunds(999999, 5)
    answer = await ask(wrapped(), form, temperature=0, top_p=0.1)
    assert answer.amounts == [5]
    assert "999999" not in answer.seen
    assert answer.decision.usage.tokens == provider.billed
    assert {(r["temperature"], r["top_p"]) for r in provider.requests[1:]} == {(0.7, 1)}


@pytest.mark.parametrize("form", FORMS)
async def test_with_no_handler_an_escalation_raises(provider, wrapped, form):
    provider.says = refunds(1, 2, 3, 4, 5, text="One moment.")
    with pytest.raises(EscalationError) as raised:
        await ask(wrapped(), form)
    assert len(raised.value.decision.candidates) == 5


EDITED = Action(tool_calls=[ToolCall(name="refund", arguments={"order": "A", "amount": 9})])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("text", ["", "One moment."])
async def test_the_handler_approves_picks_edits_or_withholds(provider, wrapped, form, text):
    verdicts = [lambda d: True, lambda d: d.candidates[2].action, lambda d: EDITED, lambda d: False]
    for index, verdict in enumerate(verdicts):
        provider.says = refunds(1, 2, 3, 4, 5, text=text)
        answer = await ask(wrapped(on_escalate=verdict), form)
        offered = [c.action.tool_calls[0].arguments["amount"] for c in answer.decision.candidates]
        assert answer.amounts == [offered[:1], offered[2:3], [9], []][index]
        assert ("withheld the call to refund" in answer.text) == (index == 3)


@pytest.mark.parametrize("form", ["responses", "responses-stream"])
async def test_an_edited_calls_result_is_not_filed_under_the_original(provider, wrapped, form):
    async def go_on_after(verdict):
        provider.says, client = refunds(1, 2, 3, 4, 5), wrapped(on_escalate=lambda _: verdict)
        reply = (await ask(client, form)).reply
        result = {"type": "function_call_output", "call_id": reply.output[0].call_id, "output": "1"}
        return await ask(client, form, input=[result], previous_response_id=reply.id)

    assert (await go_on_after(True)).amounts == [5]
    with pytest.raises(InputError, match="send the history"):
        await go_on_after(EDITED)


async def test_a_cap_holds_a_write_whose_earlier_responses_are_unknown(provider, wrapped):
    provider.says = refunds(5)
    cap = {"name": "cap", "tools": "refund", "require": "size(calls.refund) < 3", "message": "No."}
    client = wrapped(rules=[cap], on_escalate=lambda decision: True)
    previous = None
    for _ in range(2):
        answer = await ask(
            client, "responses", **{"previous_response_id": previous} if previous else {}
        )
        assert "history_missing" not in [signal.name for signal in answer.decision.signals]
        previous = answer.reply.id
    STORED._histories.pop(previous)  # As in another process.
    for _ in range(2):
        answer = await ask(client, "responses", previous_response_id=previous)
        assert "history_missing" in [signal.name for signal in answer.decision.signals]
        previous = answer.reply.id


async def test_an_async_handler_and_a_bad_edit(provider):
    async def handler(decision):
        return Action(tool_calls=[ToolCall(name="refund")])

    provider.says = refunds(1, 2, 3, 4, 5)
    client = wrap(openai.AsyncOpenAI(base_url=provider.url, api_key="k"), on_escalate=handler, k=5)
    with pytest.raises(InputError, match="not valid"):
        await ask(client, "chat")


@pytest.mark.parametrize("form", ["chat-stream", "responses-stream"])
async def test_streamed_text_is_never_contradicted_silently(provider, wrapped, form):
    provider.says = [*refunds(50, text="Refunding 50."), *refunds(5)]
    with pytest.raises(EscalationError, match="streamed text") as raised:
        await ask(wrapped(), form)
    assert raised.value.decision.action.text == "Refunding 50."


@pytest.mark.parametrize("form", ["chat-stream", "responses-stream"])
async def test_a_cut_off_stream_is_an_error(provider, wrapped, form):
    provider.says, provider.faults = [Say("one two three four")], ["cut"]
    with pytest.raises(ModelError, match="broke off"):
        await ask(wrapped(), form)


def test_text_streams_before_the_reply_has_ended_and_leaving_is_clean(provider):
    provider.says, provider.pause = [Say("word " * 2000)], 0.05
    decisions = []
    client = wrap(openai.OpenAI(base_url=provider.url, api_key="k"), on_decision=decisions.append)
    with client.chat.completions.create(
        model="m", messages=ASK, tools=TOOLS, stream=True
    ) as stream:
        assert (
            next(c for c in stream if c.choices[0].delta.content).choices[0].delta.content == "word"
        )
    assert decisions == []


def test_every_way_of_calling_is_guarded_and_the_rest_passes_through(provider):
    class Colour(pydantic.BaseModel):
        name: str

    plain = openai.OpenAI(base_url=provider.url, api_key="k")
    client = wrap(plain, k=3, per_tool={"refund": "always"})
    provider.says = refunds(5)
    for create in (
        client.with_options(timeout=5).chat.completions.create,
        client.chat.completions.with_raw_response.create,
        lambda **options: client.chat.completions.stream(**options).__enter__(),
    ):
        with pytest.raises(EscalationError):
            create(model="m", messages=ASK, tools=TOOLS)
    assert decision_of(plain.chat.completions.create(model="m", messages=ASK, tools=TOOLS)) is None
    provider.says = [Say(f'{{"name": "{name}"}}') for name in ("red", "blue", "blue")]
    parsed = client.chat.completions.parse(model="m", messages=ASK, response_format=Colour)
    assert parsed.choices[0].message.parsed == Colour(name="blue")
    assert parsed.usage.total_tokens == 130
    assert client.embeddings.create(model="e", input="x").data[0].embedding == [0.5]


def test_azure_keeps_its_address_and_key(provider):
    provider.says = refunds(5)
    azure = openai.AzureOpenAI(
        azure_endpoint=provider.url[:-3], api_key="az", api_version="2025-01-01"
    )
    wrap(azure).chat.completions.create(model="dep", messages=ASK, tools=TOOLS)
    assert {(h["url"].split("/", 3)[3], h["api-key"]) for h in provider.headers} == {
        ("openai/deployments/dep/chat/completions?api-version=2025-01-01", "az")
    }


@pytest.mark.parametrize(
    ("form", "extra", "words"),
    [
        ("chat", {"n": 2}, "drop n"),
        ("chat", {"functions": [{"name": "f"}]}, "use `tools`"),
        ("responses", {"conversation": "c1"}, "Every sample"),
        ("responses", {"background": True}, "drop background"),
        ("responses", {"tools": [{"type": "mcp", "require_approval": "never"}]}, "every sample"),
    ],
)
async def test_requests_that_cannot_be_guarded_are_refused_before_any_is_sent(
    provider, wrapped, form, extra, words
):
    with pytest.raises(InputError, match=words):
        await ask(wrapped(), form, **extra)
    assert provider.requests == []


async def test_observing_sends_the_callers_request_as_it_is(provider, wrapped):
    provider.says, decisions = refunds(1, 2, 3, 4, 5), []
    answer = await ask(wrapped(mode="observe", on_decision=decisions.append), "chat", temperature=0)
    assert answer.amounts == [1]
    assert provider.requests[0] == {"model": "m", "messages": ASK, "tools": TOOLS, "temperature": 0}
    async with asyncio.timeout(20):
        while not decisions:
            await asyncio.sleep(0.01)
    assert (decisions[0].escalate, decisions[0].usage.samples) == (True, 5)


@pytest.mark.parametrize("form", FORMS)
async def test_the_proxy_passes_a_sure_call_and_withholds_an_unsure_one(provider, proxied, form):
    client = proxied()
    provider.says = refunds(5)
    assert (await ask(client, form)).amounts == [5]
    assert {body["model"] for body in provider.requests} == {"upstream"}
    assert "token" not in provider.headers[0]["authorization"]
    provider.says = refunds(1, 2, 3, 4, 5)
    withheld = await ask(client, form)
    assert withheld.amounts == []
    assert "did not run. Confidence 0.17 is below 0.5" in withheld.text


@pytest.mark.parametrize("form", FORMS)
async def test_the_proxy_serves_a_local_model(proxied, form):
    answer = await ask(proxied(Guard(ScriptedModel("Done. " + refund(5)))), form)
    assert (answer.text, answer.amounts) == ("Done.", [5])


def test_the_proxy_says_that_a_base_url_lacks_its_ending(proxied):
    client = proxied()
    client = client.with_options(base_url=str(client.base_url).removesuffix("v1/"))
    with pytest.raises(openai.NotFoundError, match="end it in /v1"):
        client.chat.completions.create(model="any", messages=[{"role": "user", "content": "Hi"}])


def test_the_proxy_checks_the_token_and_the_body(provider, proxied, monkeypatch):
    client = proxied()
    assert [model.id for model in client.models.list()] == ["upstream"]
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").chat.completions.create(model="m", messages=ASK)
    monkeypatch.setattr(requests, "MAX_BODY_BYTES", 5000)
    bodies = {
        413: [b" " * 6000, iter([b" " * 3000] * 2)],
        400: [
            b"{",
            b"[]",
            b"[" * 2000,
            b"{}",
            b'{"messages": 3}',
            b'{"messages": [{"role": "user"}], "tools": [3]}',
        ],
    }
    for status, contents in bodies.items():
        for content in contents:
            reply = httpx2.post(
                f"{client.base_url}chat/completions", content=content, headers=client.auth_headers
            )
            assert (reply.status_code, bool(reply.json()["error"]["message"])) == (status, True)
    assert provider.requests == []


async def test_the_proxy_passes_on_provider_errors_and_logs_no_key(
    provider, proxied, caplog, monkeypatch
):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-upstream")
    client = proxied()
    provider.says, provider.faults = [Say("a b c d")], [429, 429, 429, 401, "cut"]
    with pytest.raises(openai.RateLimitError, match="fault 429"):
        await ask(client, "chat")
    with pytest.raises(openai.InternalServerError, match="proxy's own API key"):
        await ask(client, "chat")
    with pytest.raises(openai.APIError, match="broke off"):
        await ask(client, "chat-stream")
    provider.faults = [RawResponse('{"choi', media_type="application/json")]
    with pytest.raises(openai.InternalServerError, match="502"):
        await ask(client, "chat")
    assert "sk-upstream" not in caplog.text


async def test_a_client_that_hangs_up_stops_the_proxys_request(provider, proxied):
    provider.faults = ["hang"]
    with pytest.raises(openai.APITimeoutError):
        await ask(proxied().with_options(timeout=1), "chat")
    async with asyncio.timeout(20):
        while not provider.hung_up:
            await asyncio.sleep(0.01)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("form", FORMS)
async def test_an_edit_made_in_place_is_what_goes_out(provider, wrapped, form):
    def handler(decision):
        decision.action.tool_calls[0].arguments["amount"] = 9
        return True

    provider.says = refunds(1, 2, 3, 4, 5)
    assert (await ask(wrapped(on_escalate=handler), form)).amounts == [9]


@pytest.mark.parametrize("form", FORMS)
async def test_nothing_follows_an_extracted_action(provider, wrapped, form):
    provider.says = [Say("```ls``` and ```rm x```")]
    assert (await ask(wrapped(extract="code"), form)).text == "```ls```"


@pytest.mark.parametrize("form", ["chat-stream", "responses-stream"])
async def test_a_reply_that_the_predicate_may_hold_does_not_stream(provider, wrapped, form):
    provider.says = [Say("the code is 4711")]
    client = wrapped(escalate_if=lambda d: "code" in d.action.text, on_escalate=lambda _: False)
    assert "4711" not in (await ask(client, form)).seen


async def test_the_callers_limits_hold_and_votes_are_not_greedy(provider, wrapped):
    provider.says = refunds(5)
    await ask(wrapped(max_tokens=500), "chat", max_tokens=10, extra_body={"top_k": 1})
    assert [(r["max_tokens"], r["top_k"]) for r in provider.requests] == [(10, 1), (10, 40)]


async def test_no_call_is_made_where_the_caller_allows_none(wrapped):
    answer = await ask(wrapped(Guard(ScriptedModel(refund(1)))), "chat", tool_choice="none")
    assert answer.amounts == []


def test_a_stream_cut_by_the_budget_says_so(provider):
    provider.says, provider.pause = [Say("word " * 200)], 0.05
    client = wrap(openai.OpenAI(base_url=provider.url, api_key="k"), budget=Budget(seconds=1))
    *_, last = client.chat.completions.create(model="m", messages=ASK, tools=TOOLS, stream=True)
    assert last.choices[0].finish_reason == "length"


def test_half_a_character_does_not_break_the_answer(provider):
    provider.faults = [
        RawResponse(
            '{"choices": [{"message": {"content": "hi \\ud83d"}}]}', media_type="application/json"
        )
    ]
    client = wrap(openai.OpenAI(base_url=provider.url, api_key="k"))
    assert (
        decision_of(
            client.chat.completions.create(model="m", messages=ASK, tools=TOOLS)
        ).action.text
        == "hi ?"
    )


@pytest.mark.parametrize("form", FORMS)
async def test_observing_passes_on_even_what_it_cannot_guard(provider, wrapped, form):
    provider.says = refunds(5, text="One moment.")
    client = wrapped(mode="observe", temperature=1, max_tokens=9, guard_replies=True)
    assert (await ask(client, form, extra_body={"conversation": "c"})).amounts == [5]
    (sent,) = provider.requests
    assert sent.keys() <= {"model", "messages", "input", "tools", "stream", "conversation"}
