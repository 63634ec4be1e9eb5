"""Messages that were saved as printed text: Python objects, and transcripts of "Role: text"."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable
from typing import Any

from agentguard.messages import Json
from agentguard.traces.dialects.values import decoded

MAX_PRINTED = 2 << 20
"""Python's parser takes hundreds of times a text's size in memory, so longer text stays text."""

PRINTED_MESSAGE = re.compile(r"(?:\w*Message\()?(?:role=['<]|content=['\"\[].*\w=)", re.S)
"""The start of one message as Python prints it, such as role='user' content='Hi'."""

_PRINTED = re.compile(r"""\[?\{'|\[\[?['"]|\[\('|\[\w*Message\(""")
_NOT_SYNTAX = re.compile(
    r"""(?P<text>'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)"""
    r"|<[\w.]+: (?P<enum>'\w*')>|(?P<object><[^<>]*+>)"
    # pydantic prints fields, and numpy prints members, with no comma between them.
    r"|(?<![,(\s])(?P<gap> (?=\w+=)|(?<=})\s++(?={))"
)
_TURN = re.compile(r"^(?:\[[^\]\n]{1,40}\] ?)?([^\W\d][\w ]{0,20}):[ \t]*", re.M)


def parsed_cell(value: Any) -> Any:
    """Parse text that holds JSON or a printed Python structure. Return other values unchanged."""
    value = decoded(value)
    return from_python(value) if isinstance(value, str) and _PRINTED.match(value) else value


def from_python(text: str) -> Any:
    """Parse what Python printed, without running it. Text that cannot be parsed is returned.

    An object such as HumanMessage(content='Hi') becomes {"type": "HumanMessage", "content": "Hi"}.
    """
    if len(text) > MAX_PRINTED:
        return text
    source = _NOT_SYNTAX.sub(lambda m: m["text"] or m["enum"] or ("," if m["gap"] else "()"), text)
    try:
        source = f"_({source})" if re.match(r"\w+=", source) else source
        return _plain(ast.parse(source, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return text


def _plain(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=float(value)):
            return value if math.isfinite(value) else None
        case ast.Constant(value=str() | int() as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as value)):
            return -value
        case ast.List(elts=members) | ast.Tuple(elts=[_, *_] as members):
            return list(map(_plain, members))
        case ast.Dict(keys=keys, values=values):
            return {str(_plain(k)): _plain(v) for k, v in zip(keys, values, strict=True)}
        case ast.Call(func=ast.Name(id="array"), args=[members_node, *_]):
            return _plain(members_node)
        case ast.Call(func=ast.Name(id=name), keywords=[_, *_] as fields):
            return {"type": name} | {str(field.arg): _plain(field.value) for field in fields}
    return None


def transcript_messages(text: str, role_of: Callable[[str], str | None]) -> list[Json]:
    """Split text such as "User: Hi\\nAgent: Hello" into messages.

    Return [] unless the text begins with a known role, and has a user and one more role.
    """
    text = text.strip()
    if not _TURN.match(text):
        return []
    turns = [(turn, role) for turn in _TURN.finditer(text) if (role := role_of(turn[1]))]
    roles = {role for _, role in turns}
    if "user" not in roles or len(roles) < 2 or turns[0][0].start():
        return []
    ends = [turn.start() for turn, _ in turns[1:]] + [len(text)]
    return [
        {"role": role, "content": text[turn.end() : end].strip()}
        for (turn, role), end in zip(turns, ends, strict=True)
    ]
