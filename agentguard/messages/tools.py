"""A step's tools: checking calls against their schemas, and recognising equivalent calls."""

import json
import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import cached_property, lru_cache, reduce
from operator import getitem
from typing import Any, NoReturn

import jsonschema_rs

from agentguard.errors import InputError
from agentguard.messages.action import ToolCall
from agentguard.messages.hints import ToolHints, is_destructive

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,14})?")
_COMPOSITIONS = frozenset(["allOf", "anyOf", "oneOf", "$ref", "if"])
_MCP_FIELDS = frozenset(["inputSchema", "annotations"])
_CHAT_FIELDS = ("name", "description", "parameters", "strict")


class Toolbox:
    """The tools that a model is offered in one step, given as OpenAI's or MCP's definitions.

    Args:
        tools: The definitions.
        originals: A framework's own objects for these tools, which may carry MCP annotations.

    Attributes:
        definitions: Each tool in the Chat Completions format.
        schemas: The JSON Schema of each tool's arguments, by the tool's name.
    """

    def __init__(
        self, tools: Iterable[Mapping[str, Any]] = (), originals: Iterable[Any] = ()
    ) -> None:
        tools = list(tools)
        self.definitions = [_in_chat_format(tool) for tool in tools]
        self.schemas: dict[str, Mapping[str, Any]] = {
            tool["function"]["name"]: tool["function"].get("parameters") or {}
            for tool in self.definitions
        }
        self._given = [*tools, *originals]

    @cached_property
    def destructive(self) -> set[str]:
        """The names of the tools that their MCP server calls destructive."""
        return {ToolHints.of(tool).name for tool in self._given if is_destructive(tool)}

    def __bool__(self) -> bool:
        return bool(self.definitions)

    def argument_schema(self, tool: str, argument: str) -> Mapping[str, Any]:
        """Return the schema of one argument, which is empty if the tool does not list it."""
        properties = self.schemas.get(tool, {}).get("properties")
        schema = properties.get(argument) if isinstance(properties, Mapping) else None
        return schema if isinstance(schema, Mapping) else {}

    def problem(self, call: ToolCall) -> str | None:
        """Return why the call is not valid, or None if it is."""
        if call.unparsed is not None:
            return f"the call to {call.name} cannot be parsed"
        if call.name not in self.schemas:
            return f"there is no tool named {call.name!r}"
        try:
            validator = _validator(json.dumps(self.schemas[call.name]))
        except (ValueError, TypeError, RecursionError, jsonschema_rs.ReferencingError) as error:
            raise InputError(
                f"The parameters of tool {call.name!r} are not a usable JSON Schema "
                f"({str(error).splitlines()[0]}): correct its definition."
            ) from error
        for fault in validator.iter_errors(call.arguments):
            where = "".join(f".{step}" for step in fault.instance_path)
            return f"{call.name}{where} breaks its schema ({fault.message})"
        return None

    def problem_with_edit(self, call: ToolCall) -> str | None:
        """Like `problem`, but an argument that the schema does not list is a problem too.

        Most tools would drop a misspelt argument without a word, and run with its default.
        """
        if problem := self.problem(call):
            return problem
        strict = _validator(json.dumps(_closed(self.schemas[call.name])))
        faults = strict.iter_errors(call.arguments)
        return next((f"{call.name} has no such argument ({f.message})" for f in faults), None)

    def repaired(self, call: ToolCall) -> ToolCall:
        """Return the call with numbers in place of texts such as "3", if that makes it valid."""
        if call.unparsed is not None or call.name not in self.schemas or not self.problem(call):
            return call
        fixed = call.model_copy(deep=True)
        for fault in _validator(json.dumps(self.schemas[call.name])).iter_errors(call.arguments):
            if isinstance(fault.instance, str) and _NUMBER.fullmatch(fault.instance):
                *path, last = fault.instance_path
                parent: Any = reduce(getitem, path, fixed.arguments)  # type: ignore[arg-type]
                parent[last] = json.loads(fault.instance)
        return call if self.problem(fixed) else fixed

    def meaning(self, call: ToolCall, ignore: Collection[str] = ()) -> Hashable:
        """Return a key that ignores the call's id, its key order and its spelled-out defaults."""
        kept = []
        for name, value in call.arguments.items():
            schema, given = self.argument_schema(call.name, name), frozen(value)
            is_default = "default" in schema and given == frozen(schema["default"])
            if name not in ignore and not is_default:
                kept.append((name, given))
        return call.name, frozenset(kept), call.unparsed


def frozen(value: Any) -> Hashable:
    """Return parsed JSON in a form that can be a dictionary's key."""
    if isinstance(value, dict):
        return frozenset((key, frozen(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(frozen, value))
    # Tag booleans, because Python treats True as equal to 1. 1 and 1.0 stay equal, as in JSON.
    return (bool, value) if isinstance(value, bool) else value


def _in_chat_format(tool: Any) -> Mapping[str, Any]:
    function = tool.get("function", tool) if isinstance(tool, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise InputError(
            f"The tool {tool!r:.80} has no name: pass OpenAI-format dicts, "
            '{"type": "function", "function": {"name": ..., "parameters": ...}}.'
        )
    if not _MCP_FIELDS.isdisjoint(function):
        # Providers refuse fields that they do not know.
        schema = {"parameters": function["inputSchema"]} if "inputSchema" in function else {}
        function = {key: function[key] for key in function if key in _CHAT_FIELDS} | schema
    if not isinstance(function.get("parameters") or {}, Mapping):
        raise InputError(
            f"The parameters of tool {function['name']!r} are not an object: give a JSON Schema."
        )
    if function is tool:
        function = {key: value for key, value in tool.items() if key != "type"}
    return {"type": "function", "function": function}


def _closed(schema: Any) -> Any:
    """Return the schema with `additionalProperties` false wherever it lists properties."""
    if isinstance(schema, list):
        return list(map(_closed, schema))
    if not isinstance(schema, Mapping):
        return schema
    closed = dict(schema)
    lists_properties = isinstance(schema.get("properties"), Mapping)
    is_composed = not _COMPOSITIONS.isdisjoint(schema)
    for key in schema.keys() & {"properties", "$defs", "definitions"}:
        closed[key] = {name: _closed(part) for name, part in (schema[key] or {}).items()}
    # Leave `anyOf` branches open if the parent lists properties, or they would reject those.
    for key in schema.keys() & ({"items"} if lists_properties else {"items", "anyOf"}):
        closed[key] = _closed(schema[key])
    if lists_properties and not is_composed:
        closed.setdefault("additionalProperties", False)
    return closed


def _never_fetch(address: str) -> NoReturn:
    raise ValueError("references to other documents are not followed")


@lru_cache(maxsize=1024)
def _validator(schema: str) -> jsonschema_rs.Validator:
    parsed = {key: value for key, value in json.loads(schema).items() if value is not None}
    # Providers accept draft 4, in which exclusiveMinimum is a flag.
    is_draft_4 = re.search(r'"exclusiveM(in|ax)imum": (true|false)', schema)
    build = jsonschema_rs.Draft4Validator if is_draft_4 else jsonschema_rs.validator_for
    return build(parsed, retriever=_never_fetch)
