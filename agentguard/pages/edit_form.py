"""Building the form in which a reviewer edits a call, from the JSON Schema of the call's tool.

A field that the reviewer does not touch must give back exactly the value that it was given. So a
value that its field could not hold, such as text where the schema wants a number, gets a JSON box.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from agentguard.messages import Json, Toolbox, ToolCall
from agentguard.pages.text import INVISIBLE

_DEEPEST = 4
_MOST_ITEMS = 40
_ABSENT: Any = object()
_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array"}


@dataclass
class Field:
    """One field of the form. `static/edit_form.js` reads it back as JSON.

    Attributes:
        kind: Which control shows the field.
        label: The property's name. It is empty for an item of a list, and for the whole form.
        text: What the control holds at first. It is JSON, except in a "text" field.
        blank: The JSON that an empty control stands for, or "" to leave the property out.
        choices: For a "choice", the JSON of each allowed value, with the words that show it.
        children: The properties of an "object", or the items of a "list".
        new_item: For a "list", the field that its Add button adds.
    """

    kind: Literal["text", "number", "choice", "object", "list", "json"]
    label: str = ""
    description: str = ""
    is_required: bool = True
    text: str = ""
    blank: str = ""
    choices: dict[str, str] = field(default_factory=dict)
    children: list[Field] = field(default_factory=list)
    new_item: Field | None = None


def edit_form(call: ToolCall, tools: list[Json]) -> Field:
    """Return the form for a call's arguments."""
    schema = _mapping(Toolbox(tools).schemas.get(call.name))
    if call.unparsed is not None:
        return Field("json", text=call.unparsed, blank="{}")
    return _Builder(schema).field("", schema, call.arguments, True, 0)


def _mapping(value: Any) -> Json:
    return dict(value) if isinstance(value, Mapping) else {}


def _is_any_object(schema: Json) -> bool:
    return schema.get("type") == "object" and "properties" not in schema


def _written(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _fits_a_box(text: str) -> bool:
    """Whether a browser gives a text back unchanged. It changes line endings, for example."""
    return "\r" not in text and not INVISIBLE.search(text)


@dataclass
class _Builder:
    root: Json

    def field(self, label: str, given: Any, value: Any, is_required: bool, depth: int) -> Field:
        schema, is_empty = self._resolved(_mapping(given)), value is None or value is _ABSENT
        kind = schema.get("type") or ("object" if "properties" in schema else None)
        actual = None if is_empty else _TYPES.get(type(value), "object")
        kind = "number" if kind == "integer" else kind or actual
        new = Field("json", label, str(schema.get("description") or ""), is_required)
        new.text = "" if is_empty else _written(value, 2)
        new.blank = "null" if value is None else ""
        allowed = schema.get("enum", [True, False] if kind == "boolean" else None)
        if isinstance(allowed, list):
            new.kind, new.text = "choice", "" if is_empty else _written(value)
            options = [own for own in [*allowed, value] if own is not None and own is not _ABSENT]
            new.choices = {_written(o): o if isinstance(o, str) else _written(o) for o in options}
        elif actual not in (None, kind) or depth >= _DEEPEST:
            pass
        elif kind == "number":
            new.kind = "number"
        elif kind == "string" and (is_empty or _fits_a_box(value)):
            new.kind, new.text = "text", "" if is_empty else value
            new.blank = '""' if value == "" or (is_required and not is_empty) else new.blank
        elif kind == "array" and (is_empty or len(value) <= _MOST_ITEMS):
            self._fill_list(new, schema.get("items"), value, depth)
        elif kind == "object" and (is_required or not is_empty or depth == 1):
            self._fill_object(new, schema, value, depth)
        return new

    def _fill_list(self, new: Field, schema: Any, value: Any, depth: int) -> None:
        items = value if isinstance(value, list) else []
        new.kind, new.children = "list", [self.field("", schema, v, True, depth + 1) for v in items]
        new.new_item = self.field("", schema, _ABSENT, True, depth + 1)
        new.blank = "[]" if isinstance(value, list) else new.blank

    def _fill_object(self, new: Field, schema: Json, value: Any, depth: int) -> None:
        properties, values = _mapping(schema.get("properties")), _mapping(value)
        names = [*values, *(name for name in properties if name not in values)]
        if properties and all(name and _fits_a_box(name) for name in names):
            required = schema["required"] if isinstance(schema.get("required"), list) else []
            new.kind, new.blank = "object", "{}" if isinstance(value, dict) else new.blank
            new.children = [
                self.field(n, properties.get(n), values.get(n, _ABSENT), n in required, depth + 1)
                for n in names
            ]

    def _resolved(self, schema: Json) -> Json:
        """Follow a reference within the tool's schema, and read "X or null" as X."""
        for _ in range(_DEEPEST):
            options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
            kinds = [_mapping(own) for own in options] if isinstance(options, list) else []
            kinds = [own for own in kinds if own.get("type") != "null"]
            # "This object, or any other object" is how some tools ask for the first.
            kinds = [own for own in kinds if not _is_any_object(own)] or kinds
            target = kinds[0] if len(kinds) == 1 else {}
            if str(schema.get("$ref")).startswith("#"):
                target = self.root
                for step in schema["$ref"].split("/")[1:]:
                    target = _mapping(target.get(step))
            if not target:
                break
            followed = ("$ref", "anyOf", "oneOf", "allOf")
            schema = target | {key: own for key, own in schema.items() if key not in followed}
        if isinstance(types := schema.get("type"), list):
            others = [name for name in types if name != "null"]
            schema = schema | {"type": others[0] if len(others) == 1 else "several"}
        return schema | {"type": "several"} if "anyOf" in schema or "oneOf" in schema else schema
