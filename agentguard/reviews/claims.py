"""Claims on the parts of acting on a verdict, so that of several callers only one goes on."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from agentguard.errors import InputError, StoreError
from agentguard.store import Store
from agentguard.store.schema import reviews

LEASE_SECONDS = 60
"""For how long a claim's owner is taken to be alive."""
_ENDED = 0


def claim(store: Store, id: str, part: str) -> bool:
    """False if an earlier caller took this part and never gave it back, as after a kill."""
    with _claims(store, id) as claims:
        now, earlier = time.time(), claims.get(part)
        if earlier and now < earlier + LEASE_SECONDS:
            raise InputError(
                "Another caller has taken this verdict. If it has died, "
                f"try again in {earlier + LEASE_SECONDS - now:.0f} seconds."
            )
        claims[part] = _ENDED if earlier == _ENDED else now
    return earlier is None


def release(store: Store, id: str, part: str) -> None:
    # A claim that stays errs on the safe side, and the caller has an error of its own to raise.
    with suppress(StoreError), _claims(store, id) as claims:
        claims.pop(part, None)


def end_lease(store: Store, id: str, part: str) -> None:
    """The part stays taken, and the next caller need not wait to be told so."""
    with suppress(StoreError), _claims(store, id) as claims:
        claims[part] = _ENDED


@contextmanager
def _claims(store: Store, id: str) -> Iterator[dict[str, float]]:
    update = reviews.update().filter_by(id=id)
    with store.database.transaction() as connection:
        # Read by an update, which locks the row in both kinds of database.
        claims = connection.scalar(update.values(id=id).returning(reviews.c.claims)) or {}
        yield claims
        connection.execute(update.values(claims=claims))
