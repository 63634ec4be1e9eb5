"""Refusing the routes by which a call could reach a tool without having passed the gate."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.runnables import ensure_config
from langchain_core.tracers.context import register_configure_hook

from agentguard import Guard, InputError
from agentguard_langgraph.history import notes_of


def refuse_renamed_calls(message: AIMessage, guard: Guard) -> None:
    """Raise an error if other middleware turned a checked call into a write to another tool."""
    checked, gate = notes_of(message).get("calls", {}), guard.config.gate
    for call in message.tool_calls if checked and gate.mode == "enforce" else ():
        name = call["name"]
        is_guarded = gate.threshold_of(name) is not None or name in gate.restricted_tools
        if is_guarded and checked.get(call["id"]) != name:
            raise InputError(
                f"Other middleware made a call to {name} after the guard had checked the action, "
                'so that call was not guarded. With ToolSearchMiddleware, use loading="bind".'
            )


class _SubagentWatch(BaseCallbackHandler):
    """Stops a subagent from calling one of its parent's guarded tools without a guard."""

    raise_error = run_inline = True

    def __init__(self, guarded: Collection[str], cleared: set[str | None]) -> None:
        self.guarded, self.cleared = guarded, cleared
        self.thread = current_thread()

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **details: Any) -> None:
        # A tool that the application's own code invokes has no call id, since no model chose it.
        name, id = serialized.get("name"), details.get("tool_call_id")
        if id and name in self.guarded and id not in self.cleared:
            raise InputError(
                f"A subagent that has no guard tried to call {name}, so the call was stopped. Give "
                "every subagent a GuardMiddleware. In deepagents, replace the default subagent: "
                'subagents=[{**GENERAL_PURPOSE_SUBAGENT, "middleware": [GuardMiddleware(...)]}].'
            )


_watch: ContextVar[_SubagentWatch | None] = ContextVar("agentguard_subagents", default=None)
register_configure_hook(_watch, inheritable=True)


def is_subagent() -> bool:
    """Return whether this code runs inside a tool call of another guarded agent."""
    return _watch.get() is not None


def current_thread() -> str | None:
    """Return the id of the thread that this code runs in."""
    thread = ensure_config().get("configurable", {}).get("thread_id")
    return None if thread is None else str(thread)


def is_in_parents_thread() -> bool:
    """Return whether this code is a subagent that has no thread of its own."""
    watch = _watch.get()
    return bool(watch and watch.thread and watch.thread == current_thread())


def clear_calls(ids: Iterable[str | None]) -> None:
    """Tell any guarded parent agent that these calls have passed a guard."""
    if watch := _watch.get():
        watch.cleared.update(ids)


@contextmanager
def watching_subagents(call_id: str | None, guarded: Collection[str]) -> Iterator[None]:
    """Run one cleared tool call, inside which unguarded calls to these tools are refused."""
    parent = _watch.get()
    token = _watch.set(_SubagentWatch(guarded, parent.cleared if parent else set()))
    clear_calls([call_id])
    try:
        yield
    finally:
        _watch.reset(token)
