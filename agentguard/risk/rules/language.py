"""The variables and functions that a rule's expression can use, on top of standard CEL.

This is the only module that imports the CEL library, and it is imported only if there are rules.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

from agentguard.risk.rules.names import with_true_division
from agentguard.risk.rules.records import Records
from agentguard.risk.rules.values import time_zone

_T = cel.Type
_OBJECT = _T.Map(_T.STRING, _T.DYN)
_CALLS = _T.Map(_T.STRING, _T.List(_OBJECT))
_VARIABLES = {
    "tool": _T.STRING,
    "args": _OBJECT,
    "context": _OBJECT,
    "now": _T.TIMESTAMP,
    "calls": _CALLS,
    "succeeded": _CALLS,
    "failed": _CALLS,
    "user_messages": _T.List(_T.STRING),
}
_LOOK_UPS = [
    [id, *name] for id in (_T.STRING, _T.INT, _T.DOUBLE, _T.NULL) for name in ([], [_T.STRING])
]
_ARITHMETIC = {
    "_+_": operator.add,
    "_-_": operator.sub,
    "_*_": operator.mul,
    "_/_": operator.truediv,
}
_STATUS = re.compile(r"^[A-Z_]+: (ERROR: )?| \[[A-Z_]+\]$| \(in container ''\)")
_POSITION = re.compile(r"<input>:(\d+):(\d+): ")
_MISSING_KEY = re.compile(r'Key not found in map : "?(.*?)"?$')


class MissingFieldError(ValueError):
    """An expression read a field that its object lacks."""

    def __init__(self, field: str) -> None:
        super().__init__(f'there is no field "{field}"')
        self.field = field


class Expression:
    """A compiled CEL expression, which several threads may evaluate at once.

    Raises:
        ValueError: The text has a syntax error, uses an unknown name, or cannot be true or false.
    """

    def __init__(self, text: str) -> None:
        try:
            _environment().compile(text)  # Its errors have the positions that the user sees.
            self._program = _environment().compile(with_true_division(text))
        except RuntimeError as error:
            first = _STATUS.sub("", str(error).splitlines()[0])
            raise ValueError(_POSITION.sub(r"at line \1, column \2: ", first)) from None
        if self._program.return_type() not in (_T.BOOL, _T.DYN):
            raise ValueError("it must be true or false, as a comparison is")

    def holds(self, scope: cel.Activation) -> bool:
        """Return whether the expression is true.

        Raises:
            ValueError: The expression cannot be evaluated. The message says why.
        """
        try:
            result = self._program.eval(scope)
        except RuntimeError as error:  # For example, the loops went past CEL's limit.
            raise ValueError(_STATUS.sub("", str(error))) from None
        value = result.value()
        if isinstance(value, bool):
            return value
        if result.type() == _T.ERROR:
            missing = _MISSING_KEY.search(cause := _STATUS.sub("", value))
            raise MissingFieldError(missing[1]) if missing else ValueError(cause)
        raise ValueError("its expression gave neither true nor false")


def scope_of(variables: Mapping[str, Any], records: Records) -> cel.Activation:
    """Bind the variables and the records for all the rules on one call."""

    def known(id: Any, name: str | None = None) -> bool:
        return records.find(id, name) is not None

    functions = [
        cel.Function(name, parameters, False, function, _T.DYN)
        for name, function in (("record", records.get), ("known", known))
        for parameters in _LOOK_UPS
    ]
    return _environment().Activation(variables, functions)


@cache
def _environment() -> cel.Env:
    # Standard CEL cannot add 5 to 2.5, but JSON writes one price as 5 and the next as 2.5.
    mixed = [[_T.INT, _T.DOUBLE], [_T.DOUBLE, _T.INT]]
    times = [[_T.STRING], [_T.STRING, _T.STRING], [_T.INT], [_T.DOUBLE], [_T.TIMESTAMP]]
    functions = [
        *(_declare(name, _T.DYN, mixed, function) for name, function in _ARITHMETIC.items()),
        _declare("sum", _T.DYN, [[_T.LIST]], _sum),
        _declare("time", _T.TIMESTAMP, times, _time),
    ]
    return cel.NewEnv(
        variables=_VARIABLES,
        functions=[_declare("record", _OBJECT, _LOOK_UPS), _declare("known", _T.BOOL, _LOOK_UPS)],
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
            cel.CelExtension("agentguard", functions),
        ],
    )


def _declare(
    name: str,
    returns: cel.Type,
    signatures: list[list[cel.Type]],
    function: Callable[..., Any] | None = None,
) -> cel.FunctionDecl:
    """Declare a function. Without `function`, each scope supplies its own."""
    given: dict[str, Any] = {"impl": function} if function else {}
    overloads = [
        cel.Overload(f"{name}_{number}", returns, parameters, **given)
        for number, parameters in enumerate(signatures)
    ]
    return cel.FunctionDecl(name, overloads)


def _sum(numbers: list[Any]) -> float:
    if any(type(number) not in (int, float) for number in numbers):
        raise ValueError("sum() was given something other than numbers")
    is_whole = all(isinstance(number, int) for number in numbers)
    return sum(numbers) if is_whole else math.fsum(numbers)


def _time(value: str | float | datetime, zone: str = "UTC") -> datetime:
    """Read a time. CEL's own `timestamp` takes neither a bare date nor a time without a zone."""
    if isinstance(value, int | float):
        return datetime.fromtimestamp(value, UTC)
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    return (moment if moment.tzinfo else moment.replace(tzinfo=time_zone(zone))).astimezone(UTC)
