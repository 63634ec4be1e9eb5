"""A package's public names, imported on first use so that the command line starts quickly."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from agentguard.errors import needs_extra


def on_first_use(
    package: str, modules: Mapping[str, str], extra: str | None = None
) -> Callable[[str], Any]:
    """The package's `__getattr__`, from each of its modules' names, separated by spaces."""
    homes = {name: module for module, names in modules.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        try:
            with needs_extra(extra, name) if extra else nullcontext():
                value = getattr(import_module(f"{package}.{homes[name]}"), name)
        except AttributeError as error:
            # Python would report the name as missing, and drop the cause.
            raise ImportError(f"{package}.{name} cannot be imported: {error}") from error
        setattr(import_module(package), name, value)
        return value

    return find
