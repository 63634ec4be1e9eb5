"""Parameters that the guard adds to a request, and that a server may turn out to reject."""

from __future__ import annotations

import logging
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from agentguard._internal.flow import Flow
from agentguard.models.quirks import BAD_SAMPLE_IN_ERROR, PARAMETER_IN_ERROR, Provider
from agentguard.models.remote.relay import PARTLY_STREAMED

logger = logging.getLogger("agentguard")

T = TypeVar("T")

MEMORY_SECONDS = 3600
"""How long a back end keeps what it learned of a server, before it tries again."""

_MAX_CHOICES = 128
_REJECTIONS_TO_BELIEVE = 2
_DEPENDENTS = {"logprobs": ("top_logprobs",), "include": ("top_logprobs",)}
_DROPPED_ONLY_BY_NAME = ("temperature", "max_tokens", "max_completion_tokens", "max_output_tokens")
_BAD_REQUEST = (400, 403, 422)


class RejectedParams:
    """The optional parameters that one server rejects. `known` lists those known beforehand.

    A parameter counts as rejected once two errors for one request name it, and the request then
    succeeds without it. A single transient error therefore changes nothing.
    """

    def __init__(self, known: Collection[str] = ()) -> None:
        self._known = known
        self._expiry: dict[str, float] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._known or time.monotonic() < self._expiry.get(name, 0)

    def trying(
        self, optional: Mapping[str, Any], send: Callable[[dict[str, Any]], Flow[T]]
    ) -> Flow[T]:
        """Call `send` with the optional parameters, and again with fewer while it is rejected."""
        blamed: set[str] = set()
        dropped: set[str] = set()
        rejections: Counter[str] = Counter()
        while True:
            sent = {
                name: value
                for name, value in optional.items()
                if value is not None and name not in self and name not in blamed | dropped
            }
            try:
                result = yield from send(sent)
                break
            except Exception as error:
                if PARTLY_STREAMED in getattr(error, "__notes__", ()):
                    raise
                if name := _blamed_parameter(error, sent):
                    rejections[name] += 1
                    if rejections[name] >= _REJECTIONS_TO_BELIEVE:
                        blamed |= {name, *_DEPENDENTS.get(name, ())}
                # Some servers say only "invalid argument", so one last try goes without extras.
                elif _is_bad_request(error) and (extras := sent.keys() - _DROPPED_ONLY_BY_NAME):
                    dropped |= extras
                else:
                    raise
        if news := sorted(name for name in blamed if name not in self):
            logger.info("The server rejects %s, so later requests leave that out", news)
            self._expiry |= dict.fromkeys(news, time.monotonic() + MEMORY_SECONDS)
        return result


class Learned:
    """What a server's answers have shown about one model: what it rejects, and its limit on `n`."""

    def __init__(self, provider: Provider) -> None:
        self.rejected = RejectedParams(provider.rejects)
        self._short_reply: int | None = None
        self._cap, self._cap_expiry = _MAX_CHOICES, 0.0

    @property
    def most_choices(self) -> int:
        """How many samples to ask for in one request."""
        if "n" in self.rejected:
            return 1
        return self._cap if time.monotonic() < self._cap_expiry else _MAX_CHOICES

    def note_choices(self, asked: int, given: int) -> None:
        """Record a reply's number of choices. Two equal shortfalls in a row set a limit on `n`."""
        if 0 < given < asked and given == self._short_reply:
            self._cap, self._cap_expiry = given, time.monotonic() + MEMORY_SECONDS
        if asked > 1:
            self._short_reply = given if given < asked else None


def _blamed_parameter(error: Exception, sent: Mapping[str, Any]) -> str | None:
    # A client library rejects a parameter with TypeError or ValueError, before it sends anything.
    if type(error) not in (TypeError, ValueError) and not _is_bad_request(error):
        return None
    named = (n for n, pattern in PARAMETER_IN_ERROR.items() if re.search(pattern, str(error), re.I))
    return next((name for name in named if name in sent), None)


def _is_bad_request(error: Exception) -> bool:
    """Return whether the server objected to the request's parameters, as far as can be told."""
    statuses = [
        getattr(raised, name, None)
        for raised in (error, error.__cause__)
        for name in ("status_code", "code")
    ]
    if isinstance(response := getattr(error, "response", None), dict):  # From boto3.
        statuses.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    is_bad = any(status in _BAD_REQUEST for status in statuses)
    return is_bad and not re.search(BAD_SAMPLE_IN_ERROR, f"{error} {getattr(error, 'body', '')}")
