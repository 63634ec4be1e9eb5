"""Giving a forked process its own threads, locks and connections."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

_renewals: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


def renew_after_fork(owner: T, renew: Callable[[T], None]) -> None:
    """Call `renew(owner)` in every forked child, for as long as `owner` exists.

    A child has none of its parent's threads, shares its sockets, and may inherit a held lock.
    """
    _renewals[owner] = renew


def at_fork(**hooks: Callable[[], None]) -> None:
    """Register the hooks of `os.register_at_fork`. Windows has no fork, and needs none."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def _renew_all() -> None:
    for owner, renew in list(_renewals.items()):
        renew(owner)


at_fork(after_in_child=_renew_all)
