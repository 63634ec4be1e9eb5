"""The middleware on an agent's own model, whoever serves it."""

import pydantic
import pytest
from langchain.agents.structured_output import ToolStrategy
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_openai import ChatOpenAI

from agentguard import BudgetError, Guard, InputError, ModelError, ScriptedModel
from agentguard_langgraph import GuardedChatModel
from testkit.agents import CONFIG, Shop
from testkit.provider import Say, refunds
from testkit.shop import ASK, TOOLS, mentions

DONE = Say("All done now.")


def chat_openai(provider, **options):
    return ChatOpenAI(
        **{"model": "m", "base_url": provider.url, "api_key": "k", "max_retries": 0} | options
    )


@pytest.fixture(params=["chat-sync", "chat-async", "responses-sync"])
def shop(request, provider):
    api, mode = request.param.split("-")

    def build(model=(), **settings):
        chat = chat_openai(provider, use_responses_api=api == "responses", **dict(model))
        return Shop(chat, is_async=mode == "async", **{"k": 5} | settings)

    return build


def test_only_a_write_costs_more_samples_and_settings_stay(provider, shop):
    provider.says = [Say(calls=[("lookup", {"order": "A"})]), *refunds(5, 5, 5), DONE]
    agent = shop({"temperature": 0, "max_tokens": 77}, agent={"system_prompt": "Be kind."})
    assert agent.start() is None
    assert (agent.ran, agent.messages[-1].text) == ([("A", 5)], DONE.text)
    assert [body["temperature"] for body in provider.requests] == [0, 0, 0.7, 0.7, 0]
    for body in provider.requests:
        assert 77 in body.values()
        assert "Be kind." in str(body)
        assert len(body["tools"]) == 2


def test_a_cache_cannot_fake_agreement(provider, shop):
    provider.says = refunds(1, 2, 3, 4, 5)
    assert len(shop({"cache": InMemoryCache()}).start()["candidates"]) == 5


def test_text_streams_and_losing_calls_do_not(provider, shop):
    provider.says = [*refunds(77777, 5, 5, 5, 5), DONE]
    agent = shop()
    chunks = [message for message, _ in agent.stream({"messages": ASK}, "messages")]
    assert not mentions(chunks, 77777)
    assert [c.text for c in chunks if c.text and c.type != "tool"] == ["All", " done", " now."]
    assert (agent.ran, agent.messages[-1].text) == ([("A", 5)], DONE.text)


async def test_event_streams_show_no_loser(provider):
    provider.says = [*refunds(77777, 5, 5, 5, 5), DONE]
    agent = Shop(chat_openai(provider), k=5)
    events = [event async for event in agent.graph.astream_events({"messages": ASK}, CONFIG)]
    assert not mentions(events, 77777)
    streamed = [e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream"]
    assert "".join(streamed) == DONE.text


def test_a_call_that_follows_streamed_text_is_held_and_then_arrives_whole(provider, shop):
    provider.says = [*refunds(5, 5, 5, text="One moment."), DONE]
    agent = shop()
    agent.stream({"messages": ASK}, "messages")
    assert (agent.messages[1].text, agent.ran) == ("One moment.", [("A", 5)])


def test_streamed_text_is_never_contradicted_silently(provider, shop):
    provider.says = [*refunds(50, text="Refunding 50."), *refunds(5)]
    agent = shop()
    events = agent.stream({"messages": ASK}, ["messages", "updates"])
    assert "streamed text" in events[-1][1]["__interrupt__"][0].value["reason"]
    assert agent.ran == []


def test_an_edit_reaches_the_provider_in_its_own_format(provider, shop):
    provider.says = [*refunds(77771, 77772, 77773, 77774, 77775), DONE]
    agent = shop()
    agent.start()
    agent.resume(
        {"type": "edit", "edited_action": {"name": "refund", "args": {"order": "A", "amount": 9}}}
    )
    body = provider.requests[-1]
    asked, result = (body.get("messages") or body["input"])[-2:]
    assert "7777" not in str(asked)
    assert "A reviewer changed" in str(result)


class Receipt(pydantic.BaseModel):
    amount: int


def test_structured_output_by_the_provider_is_intact(provider):
    provider.says = [Say('{"amount": 3}')]
    sent = []
    for kind in ("bare", "agent"):
        agent = Shop(
            chat_openai(provider, model="gpt-4o"), kind, agent={"response_format": Receipt}
        )
        agent.start()
        assert agent.result["structured_response"] == Receipt(amount=3)
        sent.append({k: v for k, v in provider.requests[-1].items() if "logprobs" not in k})
    assert sent[0] == sent[1]


def test_structured_output_by_a_tool_is_an_answer_and_not_a_write(provider, shop):
    provider.says = [Say(calls=[("Receipt", {"amount": n})]) for n in range(9)]
    agent = shop(agent={"response_format": ToolStrategy(Receipt)})
    assert agent.start() is None
    assert (agent.result["structured_response"], len(provider.requests)) == (Receipt(amount=0), 1)


def test_usage_callbacks_see_every_sample_once(provider):
    provider.says = [*refunds(6, 5, 5, 5, 5), DONE]
    with get_usage_metadata_callback() as usage:
        agent = Shop(chat_openai(provider), k=5)
        agent.start()
    assert agent.messages[1].usage_metadata["total_tokens"] == 110
    assert usage.usage_metadata["m"]["total_tokens"] == provider.billed == 660


def test_logprobs_are_used_where_given_and_dropped_where_refused(provider):
    provider.says = [Say("yes", probability=0.9)]
    guard = Guard(chat_openai(provider), k=2)
    assert guard.decide(ASK).confidence == pytest.approx(0.9)
    provider.refuses = ("logprobs",)
    assert guard.decide(ASK).basis == "votes"
    assert guard.decide(ASK, TOOLS).usage.requests == 1


def test_observing_changes_nothing_and_records_what_it_would_have_done(provider):
    def step(body):
        is_later = body["messages"][-1]["role"] == "tool"
        return DONE if is_later else refunds(len(provider.requests))[0]

    provider.next_say = step
    agent = Shop(chat_openai(provider, temperature=0), mode="observe", k=5)
    assert agent.start() is None
    assert agent.ran == [("A", 1)]
    assert provider.requests[0].keys() == {"model", "messages", "tools", "temperature", "stream"}
    assert "agentguard" not in str(agent.messages)
    recorded = agent.middleware[0].guard.observer.wait()
    assert sorted((d.conversation_id, d.usage.samples) for d in recorded) == [("t1", 1), ("t1", 5)]


class Thinker(BaseChatModel):
    """Writes content blocks, with a signed thought, as Anthropic's models do."""

    received: list = []

    @property
    def _llm_type(self):
        return "thinker"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.received.append(messages)
        number = len(self.received)
        call = {"id": f"toolu_{number}", "name": "refund", "args": {"order": "A", "amount": number}}
        blocks = [
            {"type": "thinking", "thinking": "hm", "signature": f"sig-{number}"},
            {"type": "tool_use", "id": call["id"], "name": "refund", "input": call["args"]},
        ]
        message = (
            AIMessage("Done.")
            if messages[-1].type == "tool"
            else AIMessage(blocks, tool_calls=[call])
        )
        return ChatResult(generations=[ChatGeneration(message=message)])


def test_provider_content_passes_through_untouched():
    image = HumanMessage([{"type": "image", "base64": "AAAA", "mime_type": "image/png"}])
    agent = Shop(Thinker(), k=3)
    question = agent.run({"messages": [image]})
    assert all(messages[0].content == image.content for messages in agent.model.received)
    amount = question["candidates"][2]["action"]["tool_calls"][0]["arguments"]["amount"]
    agent.resume({"type": "pick", "index": 2})
    thought, used = agent.model.received[-1][1].content
    assert (thought["signature"], used["input"]["amount"], agent.ran) == (
        f"sig-{amount}",
        amount,
        [("A", amount)],
    )


@pytest.mark.parametrize("streams", [False, True])
def test_calls_that_share_an_id_get_their_own_verdicts(provider, streams):
    calls = [("refund", {"order": order, "amount": 1}) for order in "AB"]
    provider.says, provider.call_id = [Say("Both.", calls)] * 3 + [DONE], "call_0"
    agent = Shop(chat_openai(provider), k=3, per_tool={"refund": "always"})
    agent.stream({"messages": ASK}, "messages" if streams else "updates")
    agent.resume({"type": "reject"}, {"type": "approve"})
    assert agent.ran == [("B", 1)]


def test_a_stream_that_breaks_off_is_not_taken_for_whole(provider):
    provider.says, provider.faults = [Say("one two three four")], ["cut"]
    with pytest.raises(ModelError, match="broke off"):
        Shop(chat_openai(provider)).stream({"messages": ASK}, "messages")
    provider.says = [Say(calls=[("refund", '{"order": "A", "amount": 10')])]
    agent = Shop(chat_openai(provider), k=1, per_tool={"refund": "never"})
    assert "cut off" in str(agent.stream({"messages": ASK}, ["messages", "updates"])[-1])
    assert agent.ran == []


def test_models_that_cannot_be_sampled_safely_are_refused(provider):
    with pytest.raises(InputError, match="fallbacks in middleware"):
        Guard(chat_openai(provider).with_fallbacks([chat_openai(provider)]))
    with pytest.raises(InputError, match="Every sample"):
        Guard(chat_openai(provider, model_kwargs={"conversation": "c"})).decide(ASK)


def test_a_providers_built_in_tools_pass_through():
    agent = GuardedChatModel(Guard(Thinker(), k=1, escalate_below=0))
    assert agent.bind_tools([{"google_search": {}}, *TOOLS]).invoke("Go.").tool_calls


def test_stop_and_timeout_given_to_the_model_take_effect(provider):
    scripted = GuardedChatModel(ScriptedModel("One. Two."), stop=[" Two"])
    assert scripted.invoke("Count.").text == "One."
    provider.faults = ["hang"]
    with pytest.raises(BudgetError):
        GuardedChatModel("openai:m", base_url=provider.url, timeout=0.2).invoke("Count.")
