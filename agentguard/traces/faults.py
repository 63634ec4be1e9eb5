"""How a record that cannot be read is caught and described, so that it costs no other record."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from agentguard.errors import InputError

T = TypeVar("T")

MALFORMED = (
    ValueError,
    TypeError,
    KeyError,
    AttributeError,
    IndexError,
    RecursionError,
    OverflowError,
)
"""The errors that a record of an unexpected shape can cause."""
CUT_OFF = (OSError, EOFError, zlib.error, UnicodeError)
"""The errors that a missing, damaged or truncated file can cause."""
UNREADABLE = (*CUT_OFF, LookupError, InputError)
"""The errors that end the reading of one file. An unknown encoding is a LookupError."""


class Fault(NamedTuple):
    """A record or a file that could not be read. `line` is None if the whole file is meant."""

    file: str
    line: int | None
    reason: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.reason}"


def attempt(read: Callable[..., T], *arguments: Any) -> T | Exception:
    """Call `read`, and return the error in place of the result if the input is malformed."""
    try:
        return read(*arguments)
    except MALFORMED as error:
        return error


def describe(error: Exception) -> str:
    """Return the cause of an error in words that a user can act on."""
    if isinstance(error, KeyError):
        return f"the field {error} is missing"
    if isinstance(error, TypeError | AttributeError | IndexError):
        return f"a field has the wrong shape ({type(error).__name__}: {error!s:.100})"
    return str(getattr(error, "strerror", None) or error)[:600]
