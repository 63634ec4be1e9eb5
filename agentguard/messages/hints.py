"""Reading the annotations with which an MCP server says what a tool does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentguard.errors import InputError

_PLACES = (
    ("annotations",),  # MCP's own tool, as JSON or as an object.
    ("function", "annotations"),  # An OpenAI-format dict that has kept them.
    ("metadata", "mcp", "tool", "annotations"),  # langchain.mcp
    ("metadata",),  # langchain-mcp-adapters
    ("metadata", "annotations"),  # Pydantic AI
)
_MAPPINGS = (dict, Mapping)  # Naming dict first avoids the slow check of an abstract class.
_PLAIN = {"type", "function"}


@dataclass(frozen=True)
class ToolHints:
    """What a tool's server claims about it. Nothing checks that the claims are true.

    Attributes:
        name: The tool's name.
        read_only: The server says that the tool changes nothing, and does not call it destructive.
        destructive: The server says that the tool may delete or overwrite something.
    """

    name: str
    read_only: bool = False
    destructive: bool = False

    @classmethod
    def of(cls, tool: Any) -> ToolHints:
        """Read a tool dict, an MCP tool, a framework's tool object or a plain function."""
        if isinstance(tool, ToolHints):
            return tool
        name = _at(tool, "function", "name") or _at(tool, "name") or _at(tool, "__name__")
        if not isinstance(name, str):
            raise InputError(f"{tool!r:.80} is not a tool: give the tools themselves, in a list.")
        destructive = is_destructive(tool)
        read_only = _says(tool, "readOnlyHint", "read_only_hint") and not destructive
        return cls(name, read_only, destructive)


def is_destructive(tool: Any) -> bool:
    """Return whether a tool carries MCP's `destructiveHint`."""
    return _says(tool, "destructiveHint", "destructive_hint")


def description_of(tool: Any) -> str:
    """Return the description of anything that `ToolHints.of` reads."""
    text = _at(tool, "function", "description") or _at(tool, "description")
    return str(text or (tool.__doc__ if hasattr(tool, "__name__") else None) or "")


def _says(tool: Any, *spellings: str) -> bool:
    if type(tool) is dict and tool.keys() <= _PLAIN and not _at(tool, "function", "annotations"):
        return False  # Every step asks this about every tool, and most have no place for a hint.
    found = (annotations for place in _PLACES if (annotations := _at(tool, *place)))
    return any(_at(annotations, hint) is True for annotations in found for hint in spellings)


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, _MAPPINGS) else getattr(value, key, None)
        if value is None:
            break
    return value
