"""One step of a recorded run through each of the guard's interfaces, for `hosted.py`.

Each function takes a mock provider, the agent's tools and `guard_for`, which makes a guard or is
None for the same interface without one. It returns a function that takes a history, and that ends
when the model's answer is in the agent's hands. No tool runs.
"""

import tempfile
from pathlib import Path

import anthropic
import httpx2
import openai
from paced_provider import WithoutN

from agentguard.models.openai import OpenAIModel
from agentguard.wire import CODECS, ChatRequest
from agentguard_openai import wrap

ADDRESS = "http://mock.invalid"
"""Never looked up, since every client has the mock as its transport."""
_stores = tempfile.TemporaryDirectory()


def client_of(provider, is_async=True):
    sdk = anthropic if isinstance(provider, WithoutN) else openai
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=provider)
    address = ADDRESS + "/v1" * (sdk is openai)
    kind = sdk.AsyncClient if is_async else sdk.Client
    return kind(base_url=address, api_key="key", http_client=http, max_retries=0)


def approving(client, guard_for):
    return wrap(client, guard_for(), on_escalate=lambda _: True) if guard_for else client


def sender(client, tools, stream=False):
    """Send with `post`, since the SDKs' checking of a long history would dwarf what is measured."""
    is_claude = isinstance(client, anthropic.AsyncClient)
    codec, sdk = (CODECS["anthropic"], anthropic) if is_claude else (CODECS["chat"], openai)
    # The agent caches its own prompt, which leaves a guard less room than if it did not.
    rest = {"model": "m"} | ({"cache_control": {"type": "ephemeral"}} if is_claude else {})
    how = {"stream": True, "stream_cls": sdk.AsyncStream[object]} if stream else {}

    def send(history):
        body = codec.write_request(ChatRequest(history, tools)) | rest
        body |= {"stream": True} if stream else {}
        return client.post(codec.PATH, body=body, cast_to=object, **how)

    return send


def wrapped_client(provider, tools, guard_for, stream=False):
    send = sender(approving(client_of(provider), guard_for), tools, stream)

    async def read(history):
        async for _ in await send(history):
            pass

    return read if stream else send


def blocking_client(provider, tools, guard_for):
    return sender(approving(client_of(provider, is_async=False), guard_for), tools)


def decide(provider, tools, guard_for, is_async=False):
    client = client_of(provider, is_async)
    if not guard_for:
        return sender(client, tools)
    guard = guard_for(OpenAIModel("m", client=client))
    return lambda history: (guard.adecide if is_async else guard.decide)(history, tools)


def adecide(provider, tools, guard_for):
    return decide(provider, tools, guard_for, is_async=True)


def proxy(provider, tools, guard_for):
    from fastapi import FastAPI

    from agentguard_openai.proxy import routes

    if not guard_for:
        return sender(client_of(provider), tools)
    app = FastAPI()
    app.include_router(routes(guard_for(OpenAIModel("m", client=client_of(provider)))))
    return sender(client_of(httpx2.ASGITransport(app)), tools)


def with_store(guard_for):
    return guard_for(store=Path(tempfile.mkdtemp(dir=_stores.name)) / "store.db")


def langgraph(provider, tools, guard_for):
    from langchain.agents import create_agent
    from langchain_core.tools import StructuredTool
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver

    from agentguard_langgraph import GuardMiddleware

    http = httpx2.AsyncClient(transport=provider)
    model = ChatOpenAI(model="m", base_url=f"{ADDRESS}/v1", api_key="key", http_async_client=http)
    functions = [
        StructuredTool(name=f["name"], description=f["description"], args_schema=f["parameters"])
        for f in (tool["function"] for tool in tools)
    ]
    agent = create_agent(
        model,
        functions,
        middleware=[GuardMiddleware(guard_for())] if guard_for else [],
        checkpointer=InMemorySaver(),
        interrupt_before=["tools"],
    )
    threads = iter(range(10**9))
    return lambda history: agent.ainvoke(
        {"messages": history}, {"configurable": {"thread_id": str(next(threads))}}
    )


def agents_sdk(provider, tools, guard_for):
    import agents

    from agentguard_openai_agents import GuardedRunner

    async def no_result(*_):
        return ""

    agents.set_tracing_disabled(True)
    functions = [
        agents.FunctionTool(
            f["name"],
            f["description"],
            f["parameters"],
            no_result,
            strict_json_schema=False,
            needs_approval=True,
        )
        for f in (tool["function"] for tool in tools)
    ]
    model = agents.OpenAIChatCompletionsModel("m", client_of(provider))
    agent = agents.Agent("a", model=model, tools=functions)
    runner = GuardedRunner(agent, with_store(guard_for)) if guard_for else None

    def ask(history):
        items = CODECS["responses"].write_request(ChatRequest(history))["input"]
        return runner.run(items) if runner else agents.Runner.run(agent, items)

    return ask


def pydantic_ai(provider, tools, guard_for):
    import pydantic_ai as ai
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from agentguard_pydantic_ai import GuardCapability

    async def stop(**_):
        raise ai.CallDeferred

    def converted(message):
        text, role = message["content"], message["role"]
        if role == "assistant":
            calls = [
                ai.ToolCallPart(c["function"]["name"], c["function"]["arguments"], c["id"])
                for c in message.get("tool_calls") or ()
            ]
            return ai.ModelResponse([ai.TextPart(text)] * bool(text) + calls)
        if role == "tool":
            return ai.ModelRequest([ai.ToolReturnPart("tool", text, message["tool_call_id"])])
        return ai.ModelRequest(
            [(ai.UserPromptPart if role == "user" else ai.SystemPromptPart)(text)]
        )

    agent = ai.Agent(
        OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client_of(provider))),
        tools=[
            ai.Tool.from_schema(stop, f["name"], f["description"], f["parameters"])
            for f in (tool["function"] for tool in tools)
        ],
        output_type=[str, ai.DeferredToolRequests],
        capabilities=[GuardCapability(with_store(guard_for))] if guard_for else [],
    )
    return lambda history: agent.run(message_history=list(map(converted, history)))


ASYNC = {
    "`Guard.adecide`": adecide,
    "`wrap`": wrapped_client,
    "the proxy": proxy,
    "LangGraph": langgraph,
    "the Agents SDK": agents_sdk,
    "Pydantic AI": pydantic_ai,
}
BLOCKING = {"`Guard.decide`": decide, "`wrap`": blocking_client}
