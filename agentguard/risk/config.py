"""The settings that say which actions are guarded, and how strictly."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field

from agentguard._internal.settings import NAMES, SHARE, SettingsGroup, Share
from agentguard.messages import Action
from agentguard.messages.hints import ToolHints
from agentguard.risk.rules import Rule

MAX_RETRIES = 2

Override = Literal["always", "never"] | Share


class GateConfig(SettingsGroup):
    """Which actions are checked, and how strictly."""

    mode: Literal["enforce", "observe"] = Field(
        default="enforce", description='"enforce" or "observe"'
    )
    """With `"enforce"`, the guard holds doubtful actions. With `"observe"`, the agent runs as if it
    had no guard, and the guard works out in the background what it would have done.
    """
    observe_share: Share = Field(default=1.0, description=SHARE)
    """In observe mode, the share of conversations that the guard looks at."""
    escalate_below: Share = Field(default=0.5, description=SHARE)
    """A write whose confidence is below this threshold waits for a person."""
    read_only: frozenset[str] = Field(default=frozenset(), description=NAMES)
    """The names of the tools that change nothing. Every other tool is a write."""
    trusted_tools: frozenset[Annotated[ToolHints, BeforeValidator(ToolHints.of)]] = Field(
        default=frozenset(), description="a list of tools"
    )
    """The tools of MCP servers whose `readOnlyHint` you trust."""
    repeatable: frozenset[str] = Field(default=frozenset(), description=NAMES)
    """The names of the writes that may run twice in a row with the same arguments, such as adding
    an item to a basket.
    """
    per_tool: dict[str, Override] = Field(
        default={}, description=f'"always", "never" or {SHARE} for each tool'
    )
    """For each tool, `"always"` to have a person see every call, a threshold of its own, or
    `"never"` to treat it as read-only. An entry here outranks `read_only`.
    """
    guard_replies: bool | None = Field(default=None, description="True, False or None")
    """Whether a plain text reply needs enough confidence, as a write does. None means only when the
    agent has no tools. False also keeps replies from `escalate_if`.
    """
    rules: tuple[Rule, ...] = ()
    """Conditions that calls must meet. Each is a `Rule`, or a dict of its fields."""
    retries: int = Field(
        default=MAX_RETRIES, ge=0, le=MAX_RETRIES, strict=True, description="0, 1 or 2"
    )
    """How often the model may try again after a rule, the judge or a tool's schema has objected."""

    def threshold_of(self, tool: str) -> float | None:
        """Return the confidence that a call to this tool needs, or None if it is not guarded."""
        override = self.per_tool.get(tool)
        if override is None:
            return (
                None
                if tool in self.read_only or ToolHints(tool, read_only=True) in self.trusted_tools
                else self.escalate_below
            )
        if isinstance(override, str):
            return math.inf if override == "always" else None
        return override

    def with_writes(self, tools: Collection[str]) -> Self:
        """Return settings in which these tools are writes, unless `per_tool` says otherwise."""
        trusted = frozenset(hints for hints in self.trusted_tools if hints.name not in tools)
        read_only = self.read_only.difference(tools)
        return self.model_copy(update={"read_only": read_only, "trusted_tools": trusted})

    def writes(self, action: Action) -> list[int]:
        """Return the positions of the action's guarded calls."""
        calls = enumerate(action.tool_calls)
        return [index for index, call in calls if self.threshold_of(call.name) is not None]

    def guards(self, action: Action, is_reply: bool) -> bool:
        """Return whether the action must reach a threshold. A reply is plain text to the user."""
        if action.tool_calls:
            return bool(self.writes(action))
        return not is_reply or bool(self.guard_replies)

    @property
    def restricted_tools(self) -> set[str]:
        """The tools that a rule or `per_tool` restricts by name. A misspelt name has no effect."""
        ruled = {tool for rule in self.rules for tool in rule.tools if "*" not in tool}
        return ruled | {tool for tool, override in self.per_tool.items() if override != "never"}
