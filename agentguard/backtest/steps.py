"""Reading the steps that an agent took, from a store or from files of traces."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from agentguard.errors import InputError
from agentguard.messages import Action, Json, Toolbox, calls_in, text_of
from agentguard.store import Store, temporary_store
from agentguard.traces import Conversation

File = str | os.PathLike[str]
Traces = Store | File | Iterable[File]
"""A store, or files and folders in any format that `agentguard import` reads."""


@dataclass(frozen=True)
class LoggedStep:
    """One assistant message in a logged conversation.

    Attributes:
        conversation: The whole conversation.
        position: The position of the assistant message in the conversation, from 0.
        tools: The agent's tools, in OpenAI's format.
        instructions: The agent's instructions, if the log left them out.
        proposed: What the model proposed, if a reviewer may have changed it before it was logged.
    """

    conversation: Conversation
    position: int
    tools: Sequence[Any] = ()
    instructions: str | None = None
    proposed: Action | None = None

    @property
    def messages(self) -> list[Json]:
        """What the agent's model saw before it took the step."""
        earlier = self.conversation.messages[: self.position]
        if self.instructions and earlier[0]["role"] not in ("system", "developer"):
            return [{"role": "system", "content": self.instructions}, *earlier]
        return earlier

    @property
    def time(self) -> float | None:
        """When the conversation ended, or else began, in seconds since 1970. None if unknown."""
        return self.conversation.ended or self.conversation.started

    @cached_property
    def action(self) -> Action:
        """What the agent's model chose to do."""
        if self.proposed:
            return self.proposed
        message = self.conversation.messages[self.position]
        return Action(text=text_of(message), tool_calls=calls_in(message))


def read_steps(
    traces: Traces,
    tools: Sequence[Any] | None = None,
    instructions: str | None = None,
    limit: int | None = None,
    agent: str | None = None,
) -> list[LoggedStep]:
    """Return every assistant message that follows another message, a conversation at a time.

    Args:
        traces: A store, or files and folders.
        tools: The tools of conversations that list none. By default they are inferred from the
            logged calls.
        instructions: The system message of conversations that have none.
        limit: Read only this many conversations, the latest.
        agent: Of a store's conversations, read only this agent's.

    Raises:
        InputError: A record cannot be read, or there is no step.
    """
    steps = steps_of(list(_conversations(traces, limit, agent)), tools, instructions)
    if not steps:
        raise InputError("The traces hold no assistant message that follows another message.")
    return steps


def steps_of(
    conversations: Sequence[Conversation],
    tools: Sequence[Any] | None = None,
    instructions: str | None = None,
) -> list[LoggedStep]:
    """Like `read_steps`, for conversations that have been read already. There may be no step."""
    fallback = tools or _inferred_tools(conversations)
    return [
        LoggedStep(
            conversation, position, conversation.extras.get("tools") or fallback, instructions
        )
        for conversation in conversations
        for position, message in enumerate(conversation.messages)
        if position and message["role"] == "assistant"
    ]


def all_tools(steps: Iterable[LoggedStep]) -> Toolbox:
    """Return every tool that any step was offered, in its latest definition."""
    offers = {id(step.tools): step.tools for step in steps}
    definitions = (tool for tools in offers.values() for tool in Toolbox(tools).definitions)
    return Toolbox({tool["function"]["name"]: tool for tool in definitions}.values())


def _conversations(
    traces: Traces, limit: int | None, agent: str | None = None
) -> Iterator[Conversation]:
    if isinstance(traces, Store):
        yield from traces.conversations(traces.ids(agent=agent)[-(limit or 0) :])
        return
    paths = [traces] if isinstance(traces, str | os.PathLike) else traces
    with temporary_store() as store:
        # The checks must see what the agent saw, so nothing is masked.
        report = store.import_files([os.fspath(path) for path in paths], redact="none")
        for fault in report.faults:
            cure = " Give that option to `agentguard import`, and use its store or its export."
            raise InputError(f"Cannot read {fault}.{cure if '--' in fault.reason else ''}")
        yield from _conversations(store, limit)


def _inferred_tools(conversations: Iterable[Conversation]) -> list[Json]:
    arguments: dict[str, Json] = {}
    for conversation in conversations:
        for call in (call for message in conversation.messages for call in calls_in(message)):
            arguments.setdefault(call.name, {}).update({name: {} for name in call.arguments})
    # A tool may take arguments that no logged call has used.
    schema = {"type": "object", "additionalProperties": True}
    return [
        {"name": name, "parameters": schema | {"properties": properties}}
        for name, properties in arguments.items()
    ]
