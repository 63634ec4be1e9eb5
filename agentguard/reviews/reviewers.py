"""Reviewers' own tokens for the dashboard.

A browser's cookie holds a session key, which is a hash of the token. The store holds only a hash
of that key. So a cookie does not reveal the token, and a copy of the store signs nobody in.
"""

from __future__ import annotations

import hashlib
import hmac
import secrets

from agentguard.errors import InputError
from agentguard.store import Store, reviewers
from agentguard.traces.conversation import MAX_ID_LENGTH, as_id

OPERATOR = "operator"
"""The name on a verdict that was given with the operator's token, if no other was typed."""


def add_reviewer(store: Store, name: str) -> str:
    """Make a token for a new reviewer and return it. The token cannot be read again later."""
    name, token = checked_name(name), f"agr_{secrets.token_urlsafe(32)}"
    if not reviewers.add(store.database, name, _hash(session_key(token))):
        raise InputError(f"{name!r} has a token already: revoke it first, or use another name.")
    return token


def revoke_reviewer(store: Store, name: str) -> None:
    """End a reviewer's token and every sign-in that was made with it. Past verdicts stay."""
    if not reviewers.remove(store.database, as_id(name.strip())):
        raise InputError(f"There is no reviewer {name!r:.80}: see agentguard reviewers list.")


def reviewer_of(store: Store, key: str) -> str | None:
    """Return the name of the reviewer who has this session key, unless it has been revoked."""
    return reviewers.name_of(store.database, _hash(key)) if key else None


def session_key(token: str) -> str:
    """Return the session key, a hash of the token, which the cookie holds in the token's place.

    Browsers also send a cookie to other ports on the same host, so it must not be the token itself.
    """
    return hmac.digest(token.encode(errors="replace"), b"session", "sha256").hex() if token else ""


def checked_name(name: str) -> str:
    """Return a reviewer's name without the spaces around it, or raise `InputError`."""
    name = name.strip()
    if not (0 < len(name) <= MAX_ID_LENGTH and name.isprintable()):
        raise InputError(f"A reviewer's name must have 1 to {MAX_ID_LENGTH} printable characters.")
    if name.casefold() == OPERATOR:
        raise InputError(f"The name {OPERATOR!r} is kept for the operator's token.")
    return name


def _hash(key: str) -> str:
    # A token has 256 random bits, so it needs neither a salt nor a slow hash.
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
