"""The names of tools and arguments in a rule, and whether the tools' schemas have them.

CEL's compiler checks variables and functions. It cannot check the keys of a map, such as the
`order_id` in `args.order_id`, so this module finds those in the expression's text.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from agentguard.messages import Toolbox
from agentguard.risk.rules.rule import Rule

CALL_LISTS = ("calls", "succeeded", "failed")
"""The variables that map a tool's name to its earlier calls."""

_SKIPPED = (
    r"//[^\n]*"
    r"""|\b[rR](?P<raw>'''|\"\"\"|'|").*?(?P=raw)"""
    r"""|(?P<quote>'''|\"\"\"|'|")(?:\\.|[^\\])*?(?P=quote)"""
)
_STEP = r"""\s*\.\??\s*(\w+)\b(?!\s*\()|\s*\[\??\s*['"]([^'"\\]*)['"]\s*\]|\s*\[\d+\]"""
_PATH = re.compile(
    rf"{_SKIPPED}|(?P<dot>\.\s*)?\b(?P<root>[A-Za-z_]\w*)(?P<steps>(?:{_STEP})*)", re.S
)
_DIVISION = re.compile(rf"{_SKIPPED}|(?P<slash>/)", re.S)
_LOOP = re.compile(r"\s*\.\s*(?:all|exists|exists_one|filter|map)\s*\(\s*(\w+)\s*,")
_BIND = re.compile(r"cel\s*\.\s*bind\s*\(\s*(\w+)\s*,")
_ITEM = "[]"
_UNNAMED = ("",)
"""Starts the path of a computed value, as in `record(id).status`."""

Path = tuple[str, ...]


@lru_cache(maxsize=1024)
def paths_in(expression: str) -> Sequence[Path]:
    """Return each chain of names in an expression, such as ("args", "address", "zip").

    An element of a list is the step "[]". A loop's variable is replaced by what it stands for, so
    `args.flights.all(f, f.date > "")` also gives ("args", "flights", "[]", "date").
    """
    paths: list[Path] = []
    loops: dict[str, Path] = {}
    previous_end = None
    for match in _PATH.finditer(expression):
        if not (root := match["root"]):
            continue
        start = match.start()
        if loop := _LOOP.match(expression, start) or _BIND.match(expression, start):
            is_over_a_path = previous_end is not None and not expression[previous_end:start].strip()
            loops[loop[1]] = (*paths[-1], _ITEM) if is_over_a_path else _UNNAMED
        steps = [dotted or quoted or _ITEM for dotted, quoted in re.findall(_STEP, match["steps"])]
        head = (*_UNNAMED, root) if match["dot"] else loops.get(root, (root,))
        paths.append((*head, *steps))
        previous_end = match.end()
    return paths


def with_true_division(expression: str) -> str:
    """Return the expression with each `a / b` as `a * 1.0 / b`.

    CEL drops the remainder when it divides whole numbers, so a rule would treat 101 and 101.0
    differently, although JSON means the same amount by both.
    """
    return _DIVISION.sub(lambda match: "* 1.0 /" if match["slash"] else match[0], expression)


def tools_named(rule: Rule) -> list[str]:
    """Return the tools and patterns that a rule covers, then the tools whose calls it reads."""
    read = [path[1] for path in paths_in(rule.require) if path[0] in CALL_LISTS and path[1:]]
    return list(dict.fromkeys([*rule.tools, *read]))


def unknown_tools(rule: Rule, tools: Toolbox) -> Iterator[str]:
    """Describe each tool that the rule names and the toolbox lacks."""
    for pattern in tools_named(rule):
        if not any(fnmatchcase(name, pattern) for name in tools.schemas):
            yield f"there is no tool named {pattern!r}{suggestion(pattern, tools.schemas)}"


def unknown_arguments(rule: Rule, tools: Toolbox) -> Iterator[str]:
    """Describe each argument that the rule reads and none of its tools in the toolbox takes."""
    covered = [name for name in tools.schemas if rule.covers(name)]
    for path in dict.fromkeys(paths_in(rule.require)):
        if path[0] == "args":
            # Check only if all of the rule's tools are here: a missing one may take the argument.
            if all(any(fnmatchcase(name, pattern) for name in covered) for pattern in rule.tools):
                yield from _missing(path[1:], covered, tools)
        elif path[0] in CALL_LISTS and path[2:3] == (_ITEM,) and path[3:]:
            if path[3] not in ("args", "result"):
                yield f"an earlier call has `args` and `result`, but no {path[3]!r}"
            elif path[3] == "args" and path[1] in tools.schemas:
                yield from _missing(path[4:], [path[1]], tools)


def _missing(steps: Path, names: Sequence[str], tools: Toolbox) -> Iterator[str]:
    places: list[tuple[Any, Any]] = [(tools.schemas[name], tools.schemas[name]) for name in names]
    for depth, step in enumerate(steps):
        shapes = [(shape, root) for schema, root in places for shape in _shapes(schema, root)]
        fields = {name for shape, _ in shapes for name in shape.get("properties") or ()}
        if step == _ITEM:
            places = [(shape.get("items"), root) for shape, root in shapes]
        elif step in fields:
            places = [((shape.get("properties") or {}).get(step), root) for shape, root in shapes]
        else:
            # A schema that lists no fields, or invites others, cannot show that a name is wrong.
            is_open = any(s.get("properties") and s.get("additionalProperties") for s, _ in shapes)
            if fields and not is_open:
                argument = ".".join(name for name in steps[: depth + 1] if name != _ITEM)
                hint = suggestion(step, fields)
                yield f"{' or '.join(names)} has no argument {argument!r}{hint}"
            return


def _shapes(schema: Any, root: Mapping[str, Any], depth: int = 0) -> Iterator[Any]:
    """Yield a schema and the schemas that it refers to or chooses among."""
    if not isinstance(schema, Mapping) or depth > 8:
        return
    yield schema
    if str(reference := schema.get("$ref")).startswith("#/"):
        target: Any = root
        for step in str(reference).split("/")[1:]:
            target = target.get(step) if isinstance(target, Mapping) else None
        yield from _shapes(target, root, depth + 1)
    for keyword in ("anyOf", "oneOf", "allOf"):
        for option in schema.get(keyword) or ():
            yield from _shapes(option, root, depth + 1)


def suggestion(name: str, choices: Iterable[str]) -> str:
    """Return a hint such as " (did you mean 'total'?)", or "" if no choice is close to the name."""
    close = get_close_matches(name, sorted(choices), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""
