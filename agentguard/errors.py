"""Errors whose message names the cause and the cure."""

from collections.abc import Iterator
from contextlib import contextmanager


class GuardError(Exception):
    """The base of every error that agentguard raises itself."""


class InputError(GuardError, ValueError):
    """A setting, message or tool that cannot be used."""


class ModelError(GuardError):
    """A model that cannot be loaded, or that gave nothing usable."""


class BudgetError(GuardError, TimeoutError):
    """The step's time ran out before its first sample."""


class StoreError(GuardError):
    """A store that is down, full, damaged or too new."""


class MissingExtraError(GuardError, ImportError):
    """A feature whose optional packages are not installed."""


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import inside the block into the command that cures it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} needs the package {error.name!r}: "
            f'run `pip install ".[{extra}]"` in your agentguard checkout.'
        ) from error
