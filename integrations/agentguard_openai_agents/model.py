"""The model that stands in for an agent's own, and the check that stands before its tools."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import agents
from agents import FunctionTool, ModelResponse, ModelSettings, ToolGuardrailFunctionOutput
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.models.openai_responses import Converter
from openai._models import construct_type
from openai.types import responses as api

from agentguard import InputError
from agentguard.integration import (
    Answer,
    PausingRun,
    Situation,
    arun,
    as_context,
)
from agentguard.messages import Json, Message, Toolbox
from agentguard.models import Prompt
from agentguard.models.remote import FrameworkModel, Reply
from agentguard.wire import CODECS
from agentguard_openai_agents.convert import as_usage, copy_thinking, counts_of, folded, to_sample

KEY = "agentguard"
"""Our entry in a call's `provider_data`, which the SDK saves with a run and never sends."""

_CODEC = CODECS["responses"]
_UNSTOPPABLE = (
    agents.ApplyPatchTool,
    agents.ComputerTool,
    agents.CustomTool,
    agents.HostedMCPTool,
    agents.LocalShellTool,
    agents.ProgrammaticToolCallingTool,
    agents.ShellTool,
)


@dataclass
class Run:
    """One guarded run. `allowed` holds the ids of the paused calls that a verdict let run."""

    pausing: PausingRun
    provider: agents.ModelProvider
    context: Any
    rejected: dict[Any, Any]
    allowed: set[str] = field(default_factory=set)


RUN: ContextVar[Run | None] = ContextVar("agentguard_run", default=None)


def _current_run() -> Run:
    if run := RUN.get():
        return run
    raise InputError("This agent has a guard: run it with its GuardedRunner, and not with Runner.")


def mark_of(call: Any) -> Json | None:
    """Return what the guard noted on a call, or None if the guard has not seen the call."""
    data = (
        call.get("provider_data")
        if isinstance(call, dict)
        else getattr(call, "provider_data", None)
    )
    mark: Json | None = (data or {}).get(KEY)
    return mark


@agents.tool_input_guardrail
def _agentguard(data: agents.ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    run, mark = _current_run(), mark_of(data.context.tool_call)
    if mark and mark["blocked"]:
        return ToolGuardrailFunctionOutput.reject_content(mark["blocked"])
    is_waiting = mark and mark["review"] and data.context.tool_call_id not in run.allowed
    if is_waiting or (mark is None and run.pausing.enforces):
        return ToolGuardrailFunctionOutput.reject_content("Not run: the guard has not cleared it.")
    return ToolGuardrailFunctionOutput.allow()


def guarded_copy(tool: agents.Tool) -> agents.Tool:
    """Return the tool for one turn. It runs only the calls that the guard has cleared."""
    if isinstance(tool, FunctionTool):
        tool = copy.copy(tool)
        tool.tool_input_guardrails = [_agentguard, *(tool.tool_input_guardrails or ())]
    return tool


class GuardedModel(agents.Model):
    """Answers with the action that the current run's guard has chosen."""

    def __init__(self, model: str | agents.Model | None) -> None:
        self._own = model

    def _inner(self) -> agents.Model:
        own = self._own
        return own if isinstance(own, agents.Model) else _current_run().provider.get_model(own)

    def get_default_model_settings(self) -> ModelSettings | None:
        return self._inner().get_default_model_settings() if RUN.get() else None

    def get_retry_advice(self, request: Any) -> Any:
        return self._inner().get_retry_advice(request)

    async def get_response(self, *args: Any, **named: Any) -> ModelResponse:
        run, request = _current_run(), _Request(self._inner(), *args, **named)
        run.pausing.next_request()
        if not run.pausing.enforces:
            response = await request.model.get_response(*args, **named)
            request.observe(run, response)
            return response
        return await request.answer(run)

    async def stream_response(self, *args: Any, **named: Any) -> AsyncIterator[Any]:
        run, request = _current_run(), _Request(self._inner(), *args, **named)
        run.pausing.next_request()
        if not run.pausing.enforces:
            async for event in request.model.stream_response(*args, **named):
                if isinstance(event, api.ResponseCompletedEvent):
                    done: Any = event.response
                    usage: Any = done.usage or agents.Usage()
                    request.observe(run, ModelResponse(done.output, as_usage(usage), done.id))
                yield event
            return
        response = await request.answer(run)
        reply = _CODEC.blank_reply(request.name) | {
            "id": response.response_id or FAKE_RESPONSES_ID,
            "status": "completed",
            "output": [item.model_dump(exclude_unset=True) for item in response.output],
            "usage": _CODEC.write_usage(counts_of(response.usage)),
        }
        for written in _CODEC.rest_of_stream(reply, [], {}):
            yield construct_type(type_=api.ResponseStreamEvent, value=written)


@dataclass
class _Request:
    """One request of the SDK. The fields after `model` are the arguments of `get_response`."""

    model: agents.Model
    system_instructions: str | None
    input: Any
    model_settings: ModelSettings
    tools: list[agents.Tool]
    output_schema: Any
    handoffs: list[agents.Handoff[Any, Any]]
    tracing: agents.ModelTracing
    previous_response_id: str | None = None
    conversation_id: str | None = None
    prompt: Any = None

    @property
    def name(self) -> str:
        return str(getattr(self.model, "model", type(self.model).__name__))

    async def answer(self, run: Run) -> ModelResponse:
        self._refuse_what_cannot_be_guarded()
        run.allowed.clear()  # Some servers use the same call ids in every answer.
        return self._response_for(await arun(run.pausing.step(*self._for_guard(run))))

    def _refuse_what_cannot_be_guarded(self) -> None:
        for tool in (tool for tool in self.tools if isinstance(tool, _UNSTOPPABLE)):
            raise InputError(
                f"The guard can stop only function tools, and {tool.name} is a "
                f"{type(tool).__name__}: wrap it in a function tool, or use Agent(mcp_servers=...)."
            )
        for function in (tool for tool in self.tools if isinstance(tool, FunctionTool)):
            if _agentguard not in (function.tool_input_guardrails or ()):
                raise InputError("This is a copy of a guarded agent: give it a GuardedRunner.")

    def _for_guard(self, run: Run) -> tuple[Prompt, FrameworkModel, Situation]:
        tools = Converter.convert_tools(self.tools, self.handoffs).tools
        body = {"tools": tools, "prompt": self.prompt}
        asked = _CODEC.read_request(
            body | {"instructions": self.system_instructions, "input": self.input}
        )
        prompt = Prompt.checked(asked.messages, asked.tools)
        annotated = [
            {"name": tool.name, "annotations": hints.model_dump(by_alias=True)}
            for tool in self.tools
            if (hints := getattr(tool, "mcp_annotations", None))
        ]
        prompt.tools = Toolbox(asked.tools, originals=annotated)
        prompt.conversation_id, settings = run.pausing.conversation_id, self.model_settings
        own = {name: getattr(settings, name) for name in ("temperature", "top_p", "max_tokens")}
        own["seed"] = (settings.extra_args or {}).get("seed")
        address = str(getattr(getattr(self.model, "_client", None), "base_url", ""))
        handoffs = frozenset(handoff.tool_name for handoff in self.handoffs)
        situation = Situation(as_context(run.context), answer_tools=handoffs, plain_replies=True)
        backend = FrameworkModel(
            self.model, self.name, address, own, self._send, copy_thinking, body, run.rejected
        )
        return prompt, backend, situation

    def observe(self, run: Run, response: ModelResponse) -> None:
        try:
            prompt, backend, situation = self._for_guard(run)
            run.pausing.guard.observe(prompt, backend, to_sample(response), situation)
        except Exception as error:
            run.pausing.guard.observer.lose(repr(error))

    def _response_for(self, answer: Answer) -> ModelResponse:
        if answer.sample and answer.decision:
            response, spent = answer.sample.native, answer.decision.usage
            response.usage = replace(
                response.usage,
                input_tokens=spent.prompt_tokens,
                output_tokens=spent.completion_tokens,
                total_tokens=spent.prompt_tokens + spent.completion_tokens,
            )
        else:
            tools = Converter.convert_tools(self.tools, self.handoffs).tools
            reply = _CODEC.with_action(_CODEC.blank_reply("") | {"tools": tools}, answer.action)
            # The provider has stored no such item, so the SDK must not send an id for it.
            calls = [item | {"id": FAKE_RESPONSES_ID} for item in reply["output"]]
            output: Any = [api.ResponseFunctionToolCall(**call) for call in calls]
            response = ModelResponse(output, agents.Usage(), None)
        handoffs = {handoff.tool_name for handoff in self.handoffs}
        for call in [item for item in response.output if item.type == "function_call"]:
            mark = {"review": answer.review, "blocked": answer.blocked.get(call.call_id)}
            call.provider_data = {**(getattr(call, "provider_data", None) or {}), KEY: mark}
            if answer.review and call.name in handoffs:
                response.output.remove(call)  # This agent must see the verdict before it leaves.
        for tool in self.tools if answer.review else ():
            if isinstance(tool, FunctionTool):
                tool.needs_approval = True  # This is the copy for this turn.
        result: ModelResponse = response
        return result

    async def _send(
        self, model: agents.Model, added: Sequence[Message], follows: bool, changes: Json
    ) -> Reply:
        if follows:
            request = replace(self, model=model, input=[*folded(self.input), *added])
        else:
            request = _Request(model, None, added, ModelSettings(), [], None, [], self.tracing)
        changes = dict(changes)
        if "seed" in changes:
            changes["extra_args"] = {"seed": changes.pop("seed")}
        settings = request.model_settings.resolve(ModelSettings(**changes))
        arguments: Json = vars(request) | {"model_settings": settings}
        response = await arguments.pop("model").get_response(**arguments)
        # Chat Completions has its id only here, and a cache's copy is known by that id.
        data = (getattr(item, "provider_data", None) or {} for item in response.output)
        id = response.response_id or next((entry.get("response_id") for entry in data), None)
        return Reply(id, [to_sample(response)])
