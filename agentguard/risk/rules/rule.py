"""One rule, as it stands under `[[rules]]` in agentguard.toml."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, StringConstraints, field_validator

from agentguard.messages import Record

Effect = Literal["retry", "ask", "block"]
_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Rule(Record):
    """A condition that every call to some tools must meet.

    ```toml
    [[rules]]
    name = "cancel_pending_only"
    tools = "cancel_order"
    require = "record(args.order_id).status == 'pending'"
    message = "Only a pending order can be cancelled."
    ```

    Attributes:
        name: Names the rule in signals and reports. Letters, digits, "_", "-" and "." only.
        tools: The tool or tools that the rule covers. `*` matches any text, as in "update_*".
        require: A CEL expression that must be true. If it cannot be evaluated, the rule is broken.
        message: What the model and the reviewer are told when the rule is broken.
        effect: What a broken rule does. "retry" lets the model try again before a person is
            asked, "ask" asks a person at once, and "block" stops the call without asking.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(pattern=r"^[\w.-]+$", max_length=100)
    tools: tuple[_Text, ...] = Field(min_length=1)
    require: _Text
    message: _Text
    effect: Effect = "retry"

    @field_validator("tools", mode="before")
    @classmethod
    def _allow_one_tool(cls, tools: Any) -> Any:
        return (tools,) if isinstance(tools, str) else tools

    @property
    def signal_name(self) -> str:
        """The name of the signal that the rule gives when it is broken."""
        return f"rule:{self.name}"

    def covers(self, tool: str) -> bool:
        """Return whether the rule applies to calls to this tool."""
        return any(fnmatchcase(tool, pattern) for pattern in self.tools)
