"""The same agent in each framework that pauses for approvals, behind one interface."""

import agents
import openai
import pydantic_ai
from agents.tool_context import ToolContext
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

import agentguard_openai_agents
import agentguard_pydantic_ai

agents.set_tracing_disabled(True)  # The SDK would send its traces to OpenAI.

TOOL_NAMES = ["refund", "credit", "wire"]


def client_at(url):
    return openai.AsyncOpenAI(base_url=url, api_key="key", max_retries=0)


class OpenAIAgents:
    """An agent whose tools each call `on_call(call id, tool, amount)`.

    `asks` names the tools that need the application's own approval, and `more` goes to `Agent`.
    """

    context_keyword = "context"

    def __init__(self, client, on_call, settings, api="chat", options=None, asks=(), **more):
        def tool(name):
            async def run(context: ToolContext, amount: int):
                return on_call(context.tool_call_id, name, amount)

            return agents.function_tool(run, name_override=name, needs_approval=name in asks)

        kind = agents.OpenAIChatCompletionsModel if api == "chat" else agents.OpenAIResponsesModel
        self.agent = agents.Agent(
            "shop",
            instructions="Help the customer.",
            model=kind("m", client),
            model_settings=agents.ModelSettings(**options or {}),
            tools=[*map(tool, TOOL_NAMES), *more.pop("tools", ())],
            **more,
        )
        self.runner = agentguard_openai_agents.GuardedRunner(self.agent, **settings)
        self.guard = self.runner.guard

    def worker(self, **options):
        return agentguard_openai_agents.ReviewWorker(self.runner, **options)

    async def run(self, text, history=(), streams=False, **options):
        said = [self.user_message(text)] if text else []
        return await self._run([*history, *said], streams, options)

    async def resume(self, result, answers=None, streams=False, **options):
        """Resume from a saved copy of the run. Each answer is True, or the reason to deny."""
        state = await agents.RunState.from_string(self.agent, result.to_state().to_string())
        for item in state.get_interruptions() if answers else ():
            if (answer := answers.get(item.call_id, True)) is True:
                state.approve(item)
            else:
                state.reject(item, rejection_message=answer)
        return await self._run(state, streams, options)

    async def _run(self, given, streams, options):
        if not streams:
            return await self.runner.run(given, **options)
        result = await self.runner.run_streamed(given, **options)
        async for _ in result.stream_events():
            pass
        return result

    def paused(self, result):
        return [item.call_id for item in result.interruptions]

    def output(self, result):
        return result.final_output

    def history(self, result):
        """Return the run's messages, without the answer at which it has paused."""
        items = result.to_input_list()
        while self.paused(result) and items[-1].get("role") != "user" and "output" not in items[-1]:
            items.pop()
        return items

    def user_message(self, text):
        return {"role": "user", "content": text}


class PydanticAI:
    """The twin of `OpenAIAgents`."""

    context_keyword = "deps"

    def __init__(self, client, on_call, settings, api="chat", options=None, asks=(), **more):
        def tool(name):
            async def run(context: pydantic_ai.RunContext, amount: int):
                return on_call(context.tool_call_id, name, amount)

            return pydantic_ai.Tool(run, name=name, requires_approval=name in asks)

        kind = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
        self.capability = agentguard_pydantic_ai.GuardCapability(**settings)
        self.guard = self.capability.guard
        self.agent = pydantic_ai.Agent(
            kind("m", provider=OpenAIProvider(openai_client=client)),
            instructions="Help the customer.",
            model_settings=options,
            tools=[*map(tool, TOOL_NAMES), *more.pop("tools", ())],
            output_type=[more.pop("output_type", str), pydantic_ai.DeferredToolRequests],
            capabilities=[self.capability, *more.pop("capabilities", ())],
            **more,
        )

    def worker(self, **options):
        return agentguard_pydantic_ai.ReviewWorker(self.agent, self.capability, **options)

    async def run(self, text, history=(), streams=False, **options):
        async def watch(context, events):
            async for _ in events:
                pass

        handler = watch if streams else None
        return await self.agent.run(
            text, message_history=list(history), event_stream_handler=handler, **options
        )

    async def resume(self, result, answers=None, streams=False, **options):
        given = {id: answers.get(id, True) for id in self.paused(result)} if answers else {}
        approvals = {id: a is True or pydantic_ai.ToolDenied(a) for id, a in given.items()}
        history = pydantic_ai.ModelMessagesTypeAdapter.validate_json(result.all_messages_json())
        results = pydantic_ai.DeferredToolResults(approvals=approvals)
        return await self.run(None, history, streams, deferred_tool_results=results, **options)

    def paused(self, result):
        return [call.tool_call_id for call in getattr(result.output, "approvals", ())]

    def output(self, result):
        return result.output

    def history(self, result):
        messages = result.all_messages()
        answers = [at for at, message in enumerate(messages) if message.kind == "response"]
        return messages[: answers[-1]] if self.paused(result) else messages

    def user_message(self, text):
        return pydantic_ai.ModelRequest.user_text_prompt(text)


FRAMEWORKS = [OpenAIAgents, PydanticAI]
