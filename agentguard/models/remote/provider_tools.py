"""Tools that the provider runs while it writes a sample, and so would run once for each sample."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic.alias_generators import to_snake

from agentguard.errors import InputError
from agentguard.models.quirks import BUILT_IN_TOOLS, MCP_TOOLS, ToolEffect

_DATE = re.compile(r"_\d{4}_?\d\d_?\d\d$")


def provider_tools_of(body: Mapping[str, Any]) -> ToolEffect:
    """Return the most that the provider's own tools may do in a request, in any wire format."""
    effects = {_effect(kind, tool) for kind, tool in _typed(_tools_in(body))}
    if _approves_a_call(_items_in(body)):
        effects.add("write")
    # A stored prompt can hold tools that the request does not show.
    if body.get("web_search_options") is not None or body.get("prompt"):
        effects.add("read")
    return "write" if "write" in effects else "read" if "read" in effects else "none"


def check_request(body: Mapping[str, Any]) -> None:
    """Raise InputError for a request that the guard cannot protect, in any wire format."""
    check_repeatable(_tools_in(body), body.get("conversation"))


def check_repeatable(tools: Iterable[Any], conversation: object) -> None:
    """Raise InputError if the provider would store every sample, or call an MCP server unasked."""
    if conversation:
        raise InputError(
            "Every sample would be added to the provider's conversation: "
            "use previous_response_id, or send the history."
        )
    if any(kind in MCP_TOOLS and _effect(kind, tool) == "write" for kind, tool in _typed(tools)):
        raise InputError(
            "The provider runs this MCP server's tools itself, so every sample would run them "
            "unchecked: call the server from your agent, or set OpenAI's require_approval='always'."
        )


def _items_in(body: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    items = body.get("input")
    return [item for item in items if isinstance(item, Mapping)] if isinstance(items, list) else []


def _tools_in(body: Mapping[str, Any]) -> Iterator[Any]:
    yield from body.get("tools") or ()
    yield from (body.get("toolConfig") or {}).get("tools") or ()  # Bedrock.
    if body.get("mcp_servers"):  # Anthropic.
        yield {"type": "mcp_servers"}
    for item in _items_in(body):
        if item.get("type") in ("additional_tools", "tool_search_output"):
            yield from item.get("tools") or ()


def _typed(tools: Iterable[Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield each tool with its type, as BUILT_IN_TOOLS spells it."""
    for tool in tools:
        if isinstance(tool, str):
            yield tool, {}
        elif not isinstance(tool, Mapping):
            continue
        elif tool.get("type") == "namespace":
            yield from _typed(tool.get("tools") or ())
        elif tool.get("type") not in (None, "object"):
            yield _DATE.sub("", str(tool["type"])), tool
        elif "systemTool" in tool:
            yield tool["systemTool"]["name"], tool
        elif not tool.keys() & {"name", "title", "function"}:
            # Gemini and Bedrock give the type as a key, as in {"google_search": {}}.
            yield from ((to_snake(key), tool) for key in tool if tool[key] is not None)


def _effect(kind: str, tool: Mapping[str, Any]) -> ToolEffect:
    if kind == "mcp" and tool.get("require_approval") in (None, "always"):
        return "read"  # The provider only lists the server's tools.
    is_local_shell = (
        kind == "shell" and (tool.get("environment") or {}).get("type", "local") == "local"
    )
    if is_local_shell or tool.get("execution") == "client":
        return "none"
    return BUILT_IN_TOOLS.get(kind, "write")


def _approves_a_call(items: list[Mapping[str, Any]]) -> bool:
    """Return whether the input approves an MCP call that the provider has not yet run."""

    def request_ids(kind: str, *flags: str) -> set[Any]:
        chosen = (i for i in items if i.get("type") == kind and all(map(i.get, flags)))
        return {item.get("approval_request_id") for item in chosen}

    return bool(request_ids("mcp_approval_response", "approve") - request_ids("mcp_call"))
