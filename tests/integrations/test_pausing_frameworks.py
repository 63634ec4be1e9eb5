"""What the OpenAI Agents SDK and Pydantic AI must both do, and what is particular to each."""

import asyncio
import json
import queue
from dataclasses import dataclass

import agents
import pydantic
import pydantic_ai
import pytest
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from agentguard import InputError, ReviewQueue, StoreError
from agentguard.store.conversations import read_one
from testkit.frameworks import FRAMEWORKS, OpenAIAgents, PydanticAI, client_at
from testkit.live import publish
from testkit.provider import Provider, Say, served
from testkit.strict_providers import Claude, Gateway, OpenAIReasoning

DONE = Say("Done.")
ASKS = {"per_tool": {"refund": "always"}}
both = pytest.mark.parametrize("kind", FRAMEWORKS)


def says(*calls, text=""):
    return Say(text, [(tool, {"amount": amount}) for tool, amount in calls])


@dataclass
class Script(Provider):
    """Gives the nth of `says` after n answers of the assistant. A list is given out in turn."""

    def next_say(self, body):
        items = body.get("messages") or body["input"]
        own = [i.get("role") == "assistant" or i.get("type") == "function_call" for i in items]
        place = sum(now and not before for before, now in zip([False, *own], own, strict=False))
        say = [*self.says, DONE][min(place, len(self.says))]
        return say if isinstance(say, Say) else say.pop(0) if len(say) > 1 else say[0]


@pytest.fixture(scope="module")
def server():
    script = Script()
    with served(script.app()) as script.url:
        yield script


class Shop:
    """One agent, the model's script, the review queue, and the calls that really ran."""

    def __init__(self, script, store):
        self.script, self.store, self.queue, self.ran = script, store, ReviewQueue(store), []

    def open(self, kind, script, settings=ASKS, **more):
        self.script.says, self.script.requests = script, []
        settings = {"store": self.store, "k": 3, **settings}
        self.app = kind(client_at(self.script.url), self._on_call, settings, **more)
        return self.app

    def _on_call(self, id, tool, amount):
        self.ran.append((tool, amount))
        return "ok"

    async def pause(self, **options):
        result = await self.app.run("Refund me.", conversation_id="c1", **options)
        (self.item,) = self.queue.pending()
        return result

    def decide(self, type=None, **details):
        self.queue.decide(self.item.id, type, reviewer="r", **details)

    @property
    def told(self):
        return json.dumps(self.script.requests[-1])


@pytest.fixture
def shop(server, lite):
    return Shop(server, lite)


@both
@pytest.mark.parametrize(("api", "streams"), [("chat", False), ("responses", True)])
async def test_an_approved_call_runs_once_after_the_pause(shop, kind, api, streams):
    app = shop.open(kind, [says(("refund", 5))], api=api)
    paused = await shop.pause(streams=streams)
    assert (len(app.paused(paused)), shop.ran) == (1, [])
    shop.decide("approve")
    assert app.output(await app.resume(paused, streams=streams)) == "Done."
    await app.resume(paused)
    assert shop.ran == [("refund", 5)]
    assert shop.queue.get(shop.item.id).outcome == "ran"
    assert "agentguard" not in json.dumps(shop.script.requests)


@both
@pytest.mark.parametrize(
    ("verdict", "ran", "told"),
    [
        ({"type": "reject", "message": "Too much."}, [], "Too much."),
        ({"type": "respond", "message": "Paid already."}, [], "Paid already."),
        ({"calls": [{"type": "reject"}]}, [("credit", 1)], "rejected"),
        ({"calls": [{"type": "approve"}]}, [("credit", 1), ("refund", 5)], "ok"),
        (
            {"calls": [{"type": "edit", "arguments": {"amount": 2}}]},
            [("credit", 1), ("refund", 2)],
            "changed",
        ),
    ],
)
async def test_a_verdict_says_what_runs_and_what_the_model_is_told(shop, kind, verdict, ran, told):
    app = shop.open(kind, [says(("refund", 5), ("credit", 1))], api="responses")
    paused = await shop.pause()
    shop.decide(**verdict)
    assert app.output(await app.resume(paused)) == "Done."
    assert sorted(shop.ran) == ran
    assert told in shop.told


@both
async def test_a_pick_runs_the_other_candidate(shop, kind):
    app = shop.open(kind, [[says(("refund", 5)), says(("refund", 5)), says(("credit", 9))]])
    paused = await shop.pause()
    shop.decide("pick", index=1)
    await app.resume(paused)
    assert shop.ran == [("credit", 9)]


@both
async def test_the_frameworks_own_approval_is_a_verdict(shop, kind):
    app = shop.open(kind, [says(("refund", 5), ("refund", 6))])
    paused = await shop.pause()
    await app.resume(paused, {app.paused(paused)[1]: "Only one."})
    assert shop.ran == [("refund", 5)]
    assert shop.queue.get(shop.item.id).reviewer == "application"


@both
async def test_a_rejection_in_the_queue_outranks_a_later_approval(shop, kind):
    app = shop.open(kind, [says(("refund", 5))])
    paused = await shop.pause()
    shop.decide("reject")
    await app.resume(paused, {app.paused(paused)[0]: True})
    assert shop.ran == []


@both
async def test_a_run_cannot_be_resumed_without_a_verdict(shop, kind):
    app = shop.open(kind, [says(("refund", 5))])
    with pytest.raises(InputError, match="still waits"):
        await app.resume(await shop.pause())


@both
async def test_a_rejected_call_is_blocked_for_the_rest_of_the_turn(shop, kind):
    app = shop.open(kind, [says(("refund", 5))] * 2)
    paused = await shop.pause()
    shop.decide("reject")
    assert app.output(await app.resume(paused)) == "Done."
    assert shop.ran == []
    assert "already been turned down" in shop.told


@both
async def test_a_call_that_nobody_reviewed_still_needs_its_tools_own_approval(shop, kind):
    app = shop.open(kind, [says(("refund", 5), ("credit", 1))], asks=["credit"])
    paused = await shop.pause()
    shop.decide("approve")
    again = await app.resume(paused)
    assert shop.ran == [("refund", 5)]
    await app.resume(again, {app.paused(again)[0]: True})
    assert shop.ran == [("refund", 5), ("credit", 1)]


@dataclass
class Customer:
    limit: int


@both
@pytest.mark.parametrize(("effect", "ran"), [("retry", [("refund", 3)]), ("block", [])])
async def test_a_rule_reads_the_frameworks_context(shop, kind, effect, ran):
    rule = {"name": "limit", "tools": "refund", "require": "args.amount <= context.limit"}
    rule |= {"message": "That is too much.", "effect": effect}
    script = [[says(("refund", 5))] * 3 + [says(("refund", 3))]]
    app = shop.open(kind, script, {"rules": [rule]})
    await app.run("Refund me.", **{kind.context_keyword: Customer(4)})
    assert shop.ran == ran
    assert "That is too much." in json.dumps(shop.script.requests)


@both
async def test_the_agents_model_can_be_the_judge(shop, kind):
    app = shop.open(kind, [says(("refund", 5))], {"verify": "self"})
    assert app.paused(await shop.pause())  # The script's answer is no verdict.
    assert [body for body in shop.script.requests if not body.get("tools")]


@both
async def test_a_worker_resumes_the_run_after_a_restart(shop, kind):
    shop.open(kind, [says(("refund", 5))])
    await shop.pause(**{kind.context_keyword: Customer(4)})
    shop.decide("edit", arguments=[{"amount": 2}])
    app, answers = shop.open(kind, [says(("refund", 5))]), asyncio.Queue()
    async with app.worker(
        on_answer=lambda *answer: answers.put(answer),
        run_options=lambda id: {kind.context_keyword: Customer(4)},
    ):
        conversation, result = await asyncio.wait_for(answers.get(), 60)
    assert (conversation, app.output(result), shop.ran) == ("c1", "Done.", [("refund", 2)])


@both
def test_a_worker_outside_an_event_loop_delivers_the_deadline(shop, kind):
    settings, answers = ASKS | {"review_deadline": 0.05}, queue.Queue()
    asyncio.run(shop.open(kind, [says(("refund", 5))], settings).run("Refund me."))
    app = shop.open(kind, [says(("refund", 5))], settings)
    with app.worker(on_answer=lambda id, result: answers.put(app.output(result))):
        assert answers.get(timeout=60) == "Done."
    assert shop.ran == []
    assert "Nobody reviewed it in time." in shop.told


@both
async def test_a_full_queue_is_an_error_and_runs_nothing(shop, kind):
    app = shop.open(kind, [says(("refund", 5))], ASKS | {"review_limit": 1})
    await shop.pause()
    with pytest.raises(StoreError, match="Too many"):
        await app.run("And me.")
    assert shop.ran == []


@both
@pytest.mark.parametrize("streams", [False, True])
async def test_observing_stops_nothing(shop, kind, streams):
    app = shop.open(kind, [says(("refund", 5))], ASKS | {"mode": "observe"})
    await app.run("Refund me.", streams=streams)
    assert await asyncio.to_thread(app.guard.flush)
    assert shop.ran == [("refund", 5)]
    assert sorted(d.escalate for d in app.guard.observer.decisions) == [False, True]


@both
@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"per_tool": {"refnud": "always"}}, "Did you mean 'refund'"),
        ({"store": None}, "waits in a store"),
        ({"guard_replies": True}, "cannot hold a reply"),
    ],
)
async def test_settings_that_would_not_guard_are_refused(shop, kind, settings, cure):
    with pytest.raises(InputError, match=cure):
        await shop.open(kind, [], settings).run("Hello.")


def colleague(shop):
    @agents.function_tool
    def cancel(amount: int):
        shop.ran.append(("cancel", amount))

    model = agents.OpenAIChatCompletionsModel("m", client_at(shop.script.url))
    return agents.Agent("billing", model=model, tools=[cancel])


async def test_a_handoff_is_no_write_and_its_target_is_guarded(shop):
    script = [Say(calls=[("transfer_to_billing", {})]), says(("cancel", 5))]
    settings = {"per_tool": {"cancel": "always"}}
    app = shop.open(OpenAIAgents, script, settings, handoffs=[colleague(shop)])
    paused = await shop.pause()
    assert len(shop.script.requests) == 1 + 3
    shop.decide("approve")
    await app.resume(paused)
    assert shop.ran == [("cancel", 5)]


def test_an_agent_that_would_write_from_inside_a_tool_is_refused(shop):
    with pytest.raises(InputError, match="would call cancel unguarded"):
        shop.open(OpenAIAgents, [], tools=[colleague(shop).as_tool("billing", "Bills.")])


async def test_a_tool_that_the_guard_cannot_stop_is_refused(shop):
    app = shop.open(OpenAIAgents, [], tools=[agents.LocalShellTool(lambda request: "")])
    with pytest.raises(InputError, match="only function tools"):
        await app.run("Hello.")


async def test_the_plain_runner_is_refused(shop):
    with pytest.raises(InputError, match="GuardedRunner"):
        await agents.Runner.run(shop.open(OpenAIAgents, []).agent, "Hello.")


class Receipt(pydantic.BaseModel):
    amount: int


async def test_an_output_tool_is_a_reply(shop):
    app = shop.open(PydanticAI, [says(("final_result", 5))], output_type=Receipt)
    assert app.output(await app.run("How much?")) == Receipt(amount=5)
    assert len(shop.script.requests) == 1


async def test_an_output_tool_does_not_end_a_run_whose_write_is_held(shop):
    app = shop.open(PydanticAI, [says(("refund", 5), ("final_result", 5))], output_type=Receipt)
    assert app.paused(await shop.pause())


async def test_a_held_call_beside_words_pauses_run_stream(shop):
    app = shop.open(PydanticAI, [says(("refund", 5), text="One moment.")])
    async with app.agent.run_stream("Refund me.") as stream:
        assert isinstance(await stream.get_output(), pydantic_ai.DeferredToolRequests)
    assert len(shop.queue.pending()) == 1


async def test_a_handler_that_approves_everything_does_not_run_a_held_call(shop):
    handler = HandleDeferredToolCalls(lambda ctx, asked: asked.build_results(approve_all=True))
    shop.open(PydanticAI, [says(("refund", 5))], capabilities=[handler])
    await shop.pause()
    assert shop.ran == []


async def test_a_subagent_that_would_pause_inside_a_tool_is_refused(shop):
    inner = shop.open(PydanticAI, [])

    async def delegate(amount: int):
        shop.script.says = [says(("refund", amount))]
        return await inner.run("Refund it.")

    outer = shop.open(PydanticAI, [says(("delegate", 5))], tools=[delegate])
    with pytest.raises(InputError, match="inside a tool cannot pause"):
        await outer.run("Refund me.")
    assert shop.ran == []


async def test_a_subagents_steps_are_recorded_under_its_parent(shop):
    inner = shop.open(PydanticAI, [])

    async def delegate(amount: int):
        shop.script.says = [says(("credit", amount))]
        return (await inner.run("Credit it.")).output

    outer = shop.open(PydanticAI, [says(("delegate", 5))], tools=[delegate])
    await outer.run("Refund me.", conversation_id="c1")
    assert await asyncio.to_thread(outer.guard.flush)
    stored = read_one(shop.store.database, "c1")
    conversation, places = stored.conversation, stored.places()
    assert [m["content"] for m in conversation.messages if m["role"] == "user"] == ["Refund me."]
    assert sorted(places.values()) == [2, 2, 2, 4]


@both
async def test_a_running_agent_goes_from_observing_to_enforcing(shop, kind):
    app = shop.open(kind, [says(("refund", 5))], {"mode": "observe", "live_settings": True})
    await app.run("Refund me.", conversation_id="c0")
    publish(shop.store, {"mode": "enforce", "per_tool.refund": "always"})
    await shop.pause()
    assert (shop.ran, shop.item.decision.settings_version) == ([("refund", 5)], 1)


def strict_agent(kind, mock, ran, settings):
    def refund(order: str, amount: int):
        ran.append((order, amount))
        return "ok"

    api = "responses" if mock.format == "responses" else "chat"
    tools = [agents.function_tool(refund) if kind is OpenAIAgents else refund]
    app = kind(client_at(mock.url), None, {"k": 2, "min_votes": 2, **settings}, api)
    if kind is OpenAIAgents:
        app.agent.tools = tools
        return app
    model = app.agent.model
    if mock.format == "anthropic":
        model = AnthropicModel("m", provider=AnthropicProvider(base_url=mock.url, api_key="key"))
    outputs = [str, pydantic_ai.DeferredToolRequests]
    app.agent = pydantic_ai.Agent(
        model, tools=tools, output_type=outputs, capabilities=[app.capability]
    )
    return app


EDIT = {"type": "edit", "arguments": {"order": "A", "amount": 99}}


@pytest.mark.parametrize(
    ("kind", "provider_kind"),
    [
        (OpenAIAgents, Gateway),
        (OpenAIAgents, OpenAIReasoning),
        (PydanticAI, OpenAIReasoning),
        (PydanticAI, Claude),
    ],
)
@pytest.mark.parametrize(
    "verdict", [{"calls": [EDIT, {"type": "reject"}]}, {"type": "pick", "index": 1}]
)
async def test_a_strict_provider_accepts_the_history_after_a_verdict(
    strict, lite, kind, provider_kind, verdict
):
    ran, reviews = [], ReviewQueue(lite)
    app = strict_agent(kind, mock := strict(provider_kind), ran, ASKS | {"store": lite})
    paused = await app.run("Refund me.")
    reviews.decide(reviews.pending()[0].id, reviewer="r", **verdict)
    assert "Done." in app.output(await app.resume(paused))
    assert sorted(ran) == ([("A", 99)] if "calls" in verdict else [("A", 2), ("B", 2)])
    assert set(ran) <= set(mock.history)


async def test_claude_accepts_the_history_after_a_retry(strict, lite):
    rule = {"name": "least", "tools": "refund", "require": "args.amount > 2", "message": "Too low."}
    ran, settings = [], {"rules": [rule], "per_tool": {"refund": "never"}, "retries": 2}
    app = strict_agent(PydanticAI, strict(Claude), ran, settings | {"store": lite})
    assert "Done." in app.output(await app.run("Refund me."))
    assert sorted(ran) == [("A", 3), ("B", 3)]


async def test_an_approved_call_can_defer_its_result(shop):
    def transfer(amount: int):
        raise pydantic_ai.CallDeferred

    settings = {"per_tool": {"transfer": "always"}}
    app = shop.open(PydanticAI, [says(("transfer", 5))], settings, tools=[transfer])
    paused = await shop.pause()
    shop.decide("approve")
    deferred = await app.resume(paused)
    results = deferred.output.build_results(calls={app.paused(paused)[0]: "Sent by the bank."})
    await app.run(None, deferred.all_messages(), deferred_tool_results=results)
    assert "Sent by the bank." in shop.told
