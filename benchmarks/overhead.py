"""The guard's own work, with a model that answers at once, and the time to start."""

import asyncio
import subprocess
import sys
import time
from itertools import cycle

from harness import alone, machine, median_of, table, timed
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from pydantic import create_model

from agentguard import Guard, ScriptedModel
from agentguard.models import Capabilities, Prompt, Request
from agentguard_langgraph import GuardedChatModel, GuardMiddleware

RUNS = 300
SIZES = [(2, 2), (200, 50), (2000, 500)]


def arguments(amount):
    return {"order": "A-1742", "amount": amount, "reason": "damaged"}


class Instant:
    """Hands out ready-made draws: ten samples and a tree, over four calls."""

    name, capabilities = "instant", Capabilities(remote=False, trees=True)

    def __init__(self):
        chances = {20: 0.7, 25: 0.15, 200: 0.1, 2: 0.05}
        script = ScriptedModel(
            {ScriptedModel.call("tool_0", **arguments(a)): p for a, p in chances.items()}
        )
        requests = (Request(Prompt.checked("?", None), 10, alpha=0.01, seed=s) for s in range(20))
        self._draws = cycle([script.sample(request) for request in requests])

    def sample(self, request):
        return next(self._draws)
        yield


class InstantChat(BaseChatModel):
    tool: str

    @property
    def _llm_type(self):
        return "instant"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        call = {"name": self.tool, "args": arguments(20), "id": "call"}
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=[call]))])


def inputs(messages, tools):
    history = [
        {
            "role": "assistant" if index % 2 else "user",
            "content": f"Message {index}. " * 20,
            "id": str(index),
        }
        for index in range(messages + 1)
    ]
    fields = {name: (type(value), ...) for name, value in arguments(0).items()}
    made = [
        StructuredTool.from_function(
            lambda **_: "done",
            name=f"tool_{index}",
            description="Does one thing.",
            args_schema=create_model(f"Arguments{index}", **fields),
            return_direct=True,
        )
        for index in range(tools)
    ]
    return history, made


def added(plain, guarded, state):
    """Paired, so that drift in the machine's speed cancels."""
    runs = [(timed(plain.invoke, state)[0], timed(guarded.invoke, state)[0]) for _ in range(RUNS)]
    return median_of(((after - before) * 1000 for before, after in runs[10:]))


async def asynchronously(guard, history, tools):
    seconds = []
    for _ in range(RUNS):
        start = time.perf_counter()
        await guard.adecide(history, tools)
        seconds.append(time.perf_counter() - start)
    return seconds


def steps():
    rows = []
    for size in SIZES:
        history, tools = inputs(*size)
        schemas = [{"name": t.name, "parameters": t.args_schema.model_json_schema()} for t in tools]
        guard, state = (
            Guard(Instant(), escalate_below=0),
            {"messages": convert_to_messages(history)},
        )
        chat = InstantChat(tool="tool_0")
        plain = create_agent(chat, tools)
        with alone():
            rows.append(
                [
                    "{} messages, {} tools".format(*size),
                    median_of(timed(guard.decide, history, schemas)[0] * 1000 for _ in range(RUNS)),
                    median_of(
                        s * 1000 for s in asyncio.run(asynchronously(guard, history, schemas))
                    ),
                    *(
                        added(plain, create_agent(model, tools, middleware=[middleware]), state)
                        for model, middleware in [
                            (GuardedChatModel(guard), GuardMiddleware()),
                            (chat, GuardMiddleware(read_only=["tool_0"])),
                            (chat, GuardMiddleware()),
                        ]
                    ),
                ]
            )
    header = [
        "ms",
        "decide",
        "adecide",
        "added to LangGraph",
        "own model, look-up",
        "own model, write",
    ]
    table(header, rows, name="overhead")


def starts():
    commands = {
        "from agentguard import Guard": ["-c", "from agentguard import Guard"],
        "agentguard --help": ["-m", "agentguard.cli", "--help"],
    }
    rows = []
    for label, command in commands.items():
        with alone():
            seconds = [
                timed(subprocess.check_output, [sys.executable, *command])[0] for _ in range(15)
            ]
        rows.append([f"`{label}`", median_of(seconds)])
    table(["whole process", "seconds"], rows, name="start-up")


if __name__ == "__main__":
    print(f"{machine()}, n={RUNS}\n")
    steps()
    starts()
