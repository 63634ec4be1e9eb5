"""Reading the annotations with which an MCP server says what a tool does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentguard.errors import InputError

_MAPPINGS = (dict, Mapping)  # Naming dict first avoids the slow check of an abstract class.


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
    found = [
        _at(tool, "annotations"),  # MCP's own tool, as JSON or as an object.
        _at(tool, "function", "annotations"),  # An OpenAI-format dict that has kept them.
    ]
    if metadata := _at(tool, "metadata"):
        found += [
            metadata,  # langchain-mcp-adapters
            _at(metadata, "annotations"),  # Pydantic AI
            _at(metadata, "mcp", "tool", "annotations"),  # langchain.mcp
        ]
    return any(found) and any(_at(hints, name) is True for hints in found for name in spellings)


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, _MAPPINGS) else getattr(value, key, None)
        if value is None:
            break
    return value
