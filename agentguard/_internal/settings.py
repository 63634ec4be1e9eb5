"""The base of every group of settings, and the errors that a wrong setting gets."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from agentguard.errors import InputError

# Strict, because pydantic would otherwise read False as 0 and turn a threshold off.
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Share = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[int, Field(strict=True, ge=1)]
SHARE = "a number from 0 to 1"
NAMES = 'a list of names, such as ["search"]'


def _not_async(function: object) -> object:
    if inspect.iscoroutinefunction(function):
        raise ValueError("the function is async")
    return function


NOT_ASYNC = AfterValidator(_not_async)
FUNCTION = "a plain function, not an async one"


class SettingsGroup(BaseModel):
    """Related settings. Each field's `description` says what a valid value looks like."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with some settings changed, or raise an error that names the bad one."""
        try:
            return self.model_validate({**dict(self), **changes})
        except ValidationError as error:
            # A misspelt key explains the missing one, so it is reported first.
            fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
            if isinstance(cause := fault.get("ctx", {}).get("error"), InputError):
                raise cause from None
            name = str(fault["loc"][0])
            if cure := type(self).model_fields[name].description:
                raise InputError(f"{name} is {changes[name]!r:.80}: use {cure}.") from None
            # The value is left out, because it can hold a secret.
            place = ".".join(map(str, fault["loc"]))
            if fault["type"] == "extra_forbidden":
                raise InputError(f"There is no setting {place}: check its spelling.") from None
            raise InputError(f"The setting {place} is wrong: {fault['msg']}.") from None
