"""A configuration's rules, compiled once and then evaluated on each action."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from agentguard._internal.logs import warn_once
from agentguard.errors import InputError
from agentguard.messages import Json, PastCall, Toolbox, text_of
from agentguard.messages.history import is_from_user
from agentguard.risk.rules.names import (
    CALL_LISTS,
    paths_in,
    suggestion,
    unknown_arguments,
    unknown_tools,
)
from agentguard.risk.rules.records import PARSE_CACHE, ParsedCall, Records
from agentguard.risk.rules.rule import Rule
from agentguard.risk.rules.values import plain
from agentguard.risk.signals import Case, Signal

if TYPE_CHECKING:
    from cel_expr_python.cel import Activation

UNCHECKED = "unchecked"
"""The `Signal.kind` of a rule that is broken because it could not be evaluated."""


class RuleSet:
    """Compiled rules, which several threads may use at once.

    Raises:
        InputError: Two rules have one name, or an expression has a syntax error or uses an unknown
            variable or function.
    """

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self.rules = tuple(rules)
        self._compiled: dict[str, _CompiledRule] = {}
        for rule in self.rules:
            if rule.signal_name in self._compiled:
                raise InputError(f"Two rules are named {rule.name!r}: rename one of them.")
            self._compiled[rule.signal_name] = _CompiledRule(rule)
        self._covering = lru_cache(maxsize=1024)(self._find_covering)

    def __bool__(self) -> bool:
        return bool(self.rules)

    def __reduce__(self) -> tuple[Any, ...]:
        # A compiled expression cannot be pickled, so another process compiles its own.
        return RuleSet, (self.rules,)

    def check(self, tools: Toolbox, *, complete: bool = True) -> None:
        """Raise an `InputError` that lists the misspelt tools and arguments, if there are any.

        Args:
            tools: The agent's tools.
            complete: Whether these are all of the agent's tools. If the agent offers other tools
                at other steps, pass False, and only the arguments are checked.
        """
        problems = [
            f"Rule {rule.name!r}: {problem}."
            for rule in self.rules
            for problem in (
                *(unknown_tools(rule, tools) if complete else ()),
                *unknown_arguments(rule, tools),
            )
        ]
        if problems:
            raise InputError("\n".join(dict.fromkeys(problems)))

    def signals(self, case: Case) -> list[Signal]:
        """Return one signal for each rule that each call breaks, whether or not it is a write."""
        positions = range(len(case.action.tool_calls))
        return [signal for position in positions for signal in self._broken(case, position)]

    def reads_history(self, tool: str) -> bool:
        """Return whether a rule on the tool reads earlier calls or the user's messages."""
        return any(rule.names & {"user_messages", *CALL_LISTS} for rule in self._covering(tool))

    def _find_covering(self, tool: str) -> list[_CompiledRule]:
        return [compiled for compiled in self._compiled.values() if compiled.rule.covers(tool)]

    def _broken(self, case: Case, position: int) -> Iterator[Signal]:
        tool = case.action.tool_calls[position].name
        rules = self._covering(tool)
        usual = wary = None
        for compiled in rules:
            name, message = compiled.rule.signal_name, compiled.rule.message
            try:
                scope, records = usual = usual or _scope(case, position, rules)
                if not compiled.expression.holds(scope):
                    yield Signal(name=name, message=message, call=position)
                elif records.is_disputed:
                    # Nobody knows which tool is right, so the rule must hold either way.
                    wary = wary or _scope(case, position, rules, is_wary=True)
                    if not compiled.expression.holds(wary[0]):
                        raise ValueError("two tools disagree about a record, so look it up again")
            except Exception as error:  # Whatever went wrong, the rule has not been met.
                known = [*case.action.tool_calls[position].arguments, *case.context]
                known += usual[1].fields if usual else ()
                message += f" (This could not be checked: {compiled.explain(error, known)}.)"
                yield Signal(name=name, message=message, call=position, kind=UNCHECKED)


class _CompiledRule:
    """A rule with its expression, and what the expression reads. Nothing else is given to CEL."""

    def __init__(self, rule: Rule) -> None:
        from agentguard.risk.rules.language import Expression

        self.rule = rule
        try:
            self.expression = Expression(rule.require)
        except ValueError as error:
            raise InputError(f"Rule {rule.name!r} has an unusable expression: {error}.") from None
        paths = paths_in(rule.require)
        self.names = {name for path in paths for name in path}
        self.call_lists = {path[:2] for path in paths if path[0] in CALL_LISTS}
        for variable, *tool in self.call_lists:
            if not tool:
                raise InputError(
                    f"Rule {rule.name!r} uses `{variable}` without a tool: "
                    f"write `{variable}.TOOL` or `{variable}['TOOL']`."
                )

    def explain(self, error: Exception, fields: Iterable[Any]) -> str:
        """Say why the rule could not be checked, and warn if the rule itself may be at fault."""
        from agentguard.risk.rules.language import MissingFieldError

        cause = f"{error!s:.300}"
        # Any other cause, or a field that the rule does not spell out, can quote private data.
        if isinstance(error, MissingFieldError) and error.field in self.names:
            warn_once(
                f"Rule {self.rule.name!r} stopped a call because {cause}: check the name, and that "
                "the tool's result or `context` has it."
            )
            cause += suggestion(error.field, map(str, fields))
        return cause


def _scope(
    case: Case, position: int, rules: Sequence[_CompiledRule], is_wary: bool = False
) -> tuple[Activation, Records]:
    from agentguard.risk.rules.language import scope_of

    call = case.action.tool_calls[position]
    if call.unparsed is not None:
        raise ValueError("the call's arguments cannot be parsed")
    names = set[str]().union(*(rule.names for rule in rules))
    history: list[ParsedCall] = []
    if not names.isdisjoint(("record", "known", *CALL_LISTS)):
        same_action = map(PastCall, case.action.tool_calls[:position])
        history = PARSE_CACHE.parse([*case.history, *same_action])
    arguments = _defaults(case.tools, call.name) | plain(call.arguments)
    variables: Json = {
        "tool": plain(call.name),
        "args": arguments,
        "now": datetime.fromtimestamp(case.now, UTC),
    }
    if "context" in names:
        variables["context"] = plain(case.context)
    if "user_messages" in names:
        variables["user_messages"] = [
            plain(text_of(message)) for message in case.messages if is_from_user(message)
        ]
    for variable, tool in {pair for rule in rules for pair in rule.call_lists}:
        defaults = _defaults(case.tools, tool)
        variables.setdefault(variable, {})[tool] = [
            {
                "args": defaults | past.arguments,
                "result": past.result if "result" in names else None,
            }
            for past in history
            if past.tool == tool and _belongs_in(variable, past)
        ]
    records = Records(history, arguments, is_wary)
    return scope_of(variables, records), records


def _belongs_in(variable: str, past: ParsedCall) -> bool:
    """Return whether an earlier call belongs in `calls`, `succeeded` or `failed`.

    A call without a result may still run, so it is in `calls` and counts towards a rule's limit.
    """
    if variable == "calls":
        return not past.failed
    return past.succeeded if variable == "succeeded" else past.failed


def _defaults(tools: Toolbox, tool: str) -> Json:
    """Return the values that a tool uses for the arguments that a call leaves out."""
    schemas = {
        name: tools.argument_schema(tool, name)
        for name in tools.schemas.get(tool, {}).get("properties") or ()
    }
    return {
        name: plain(schema["default"]) for name, schema in schemas.items() if "default" in schema
    }
