"""How the proxy reports an error, in the format of the API that the client called."""

from __future__ import annotations

import logging
from typing import Any, NamedTuple

from agentguard import BudgetError, GuardError, InputError
from agentguard.messages import Json
from agentguard.web import error_body
from agentguard.wire import Codec

logger = logging.getLogger("agentguard")


class Failure(NamedTuple):
    """An error as an HTTP response."""

    body: Json
    status: int
    headers: dict[str, str]


def failure_of(error: Any, codec: Codec) -> Failure:
    """Return the response for an error. A provider's own error keeps its status."""
    # The two SDKs name their errors alike, and only one of them may be installed.
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if "APIStatusError" in kinds and error.status_code != 401:
        logger.warning("The provider answered %d", error.status_code)
        headers = {k: v for k, v in error.response.headers.items() if k.startswith("retry-after")}
        given = error.body if isinstance(error.body, dict) else {"message": error.message}
        # An error in the middle of a stream comes with the stream's status, 200.
        status = error.status_code if error.status_code >= 400 else 502
        return Failure(_in_format({"error": given.get("error", given)}, codec), status, headers)
    if "APIStatusError" in kinds:
        # The provider's message can quote the proxy's key, and it is not the client's to fix.
        variable = f"{type(error).__module__.partition('.')[0].upper()}_API_KEY"
        status, message = 502, f"The provider rejected the proxy's own API key: check {variable}."
    elif "APITimeoutError" in kinds or isinstance(error, BudgetError):
        status, message = 504, str(error)
    elif "APIError" in kinds or isinstance(error, GuardError):
        status, message = 400 if isinstance(error, InputError) else 502, str(error)
    else:
        logger.error("A request failed", exc_info=error)
        status, message = 500, f"The guard failed with {type(error).__name__}: see the proxy's log."
    if status >= 500:
        logger.warning("Answered %d: %s", status, message)
    return Failure(_in_format(error_body(status, message), codec), status, {})


def _in_format(body: Json, codec: Codec) -> Json:
    return {"type": "error", **body} if codec.NAME == "anthropic" else body
