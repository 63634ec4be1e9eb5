"""The environments by name."""

import inspect
from functools import partial
from importlib import import_module
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from agentguard import InputError
from agentguard.errors import needs_extra
from agentguard_envs.base import TextEnv

_OF_GENERATED = {"difficulty", "count", "products"}
_CLASSES = {
    "dyval": "DyValEnv",
    "bash": "BashEnv",
    "webshop": "WebShopEnv",
    "alfworld": "AlfWorldEnv",
    "bfcl": "BfclEnv",
    "sentences": "SentenceEnv",
}


def make(name: str, **options: Any) -> TextEnv:
    """Build the environment "dyval", "bash", "webshop", "alfworld", "bfcl" or "sentences".

    `options` go to its class. With `data=FOLDER` it has the original tasks, and otherwise generated
    ones.
    """
    if name not in _CLASSES:
        raise InputError(f"Unknown environment {name!r}: use one of {', '.join(_CLASSES)}.")
    with needs_extra("envs", f"The {name} environment"):
        kind: type[TextEnv] = getattr(import_module(f"agentguard_envs.{name}"), _CLASSES[name])
    known = inspect.signature(kind).parameters
    if unknown := sorted(options.keys() - known.keys()):
        raise InputError(f"{name} has no option {unknown[0]!r}: use one of {', '.join(known)}.")
    if options.get("data") and (unused := sorted(options.keys() & _OF_GENERATED)):
        raise InputError(f"{unused[0]} is for generated tasks: leave it, or the data, out.")
    hints = get_type_hints(kind.__init__)
    for option, value in options.items():
        if hints[option] in (int, float, str):
            try:
                options[option] = TypeAdapter(hints[option]).validate_python(value)
            except ValidationError:
                wanted = "text" if hints[option] is str else "a number"
                raise InputError(f"{option} is {value!r}: use {wanted}.") from None
    env = kind(**options)
    env.recipe = partial(make, name, **options)
    return env
