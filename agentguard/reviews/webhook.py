"""Announcing an event to the operator's address, signed as Standard Webhooks describes."""

from __future__ import annotations

import base64
import hmac
import html
import json
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import httpx2

from agentguard.config import Webhook
from agentguard.reviews.items import Item
from agentguard.risk import Decision
from agentguard.traces.conversation import iso

logger = logging.getLogger("agentguard")

ANNOUNCED = "announced"
"""The claim that marks a verdict as announced, so that the agent does not announce it again."""

_ATTEMPTS = 3


@cache
def _senders(process: int) -> ThreadPoolExecutor:
    """Return this process's thread pool. A forked child gets its own, as threads are not copied."""
    return ThreadPoolExecutor(2, "agentguard-webhook")


def announce(hook: Webhook, masked: Decision, deadline: float) -> None:
    """Announce a new review in the background. The event names tools, but holds no content."""
    tools = [call.name for call in masked.action.tool_calls]
    data = {
        "id": masked.id,
        "conversation_id": masked.conversation_id,
        "tools": tools,
        "confidence": masked.confidence,
        "deadline": iso(deadline),
    }
    text = (
        f"{', '.join(tools)[:200] or 'A reply'} is waiting for review until {iso(int(deadline))}."
    )
    with suppress(RuntimeError):  # The interpreter is shutting down.
        _senders(os.getpid()).submit(send, hook, "review.created", text, data)


def announce_verdict(hook: Webhook, item: Item) -> None:
    """Announce a verdict in the background. The event holds none of the reviewer's words."""
    assert item.verdict
    data = {
        "id": item.id,
        "conversation_id": item.conversation_id,
        "verdict": item.verdict.type,
        "reviewer": item.reviewer,
    }
    text = f"{item.reviewer} has decided review {item.id}: {item.verdict.type}."
    with suppress(RuntimeError):  # The interpreter is shutting down.
        _senders(os.getpid()).submit(send, hook, "review.decided", text, data)


def send(hook: Webhook, event: str, text: str, data: Any) -> bool:
    """Send one event, trying three times, and return whether it was delivered."""
    payload: dict[str, Any] = {
        "type": event,
        "timestamp": iso(time.time()),
        "text": text,
        "data": data,
    }
    if hook.slack:
        block = {"type": "section", "text": {"type": "plain_text", "text": text[:3000]}}
        payload = {"text": html.escape(text, quote=False), "mrkdwn": False, "blocks": [block]}
    id, body = f"msg_{os.urandom(12).hex()}", json.dumps(payload)
    for attempt in range(_ATTEMPTS):
        time.sleep(attempt)
        now = str(int(time.time()))
        headers = {"content-type": "application/json", "webhook-id": id, "webhook-timestamp": now}
        try:
            if hook.secret:
                headers["webhook-signature"] = _signature(hook.secret, f"{id}.{now}.{body}")
            if (answer := httpx2.post(hook.url, content=body, headers=headers)).is_success:
                return True
            cause = f"status {answer.status_code}"
        # Catch every error to log it below, since nobody reads this thread's result.
        except Exception as error:
            # Log only the type: the error's message can hold the URL, which is a secret.
            cause = type(error).__name__
    logger.warning("The webhook was not delivered (%s)", cause)
    return False


def _key(secret: str) -> bytes:
    """Read a secret as the reference verifiers do: as base64, after an optional prefix."""
    text = secret.removeprefix("whsec_")
    with suppress(ValueError):
        # Add base64 padding, which secrets often lack. Extra padding is ignored.
        key = base64.b64decode(f"{text}==")
        # The decoder skips characters that are not base64. If that leaves a much shorter key, use
        # the secret's own bytes.
        if len(key) * 2 >= len(text):
            return key
    return secret.encode()


def _signature(secret: str, signed: str) -> str:
    return f"v1,{base64.b64encode(hmac.digest(_key(secret), signed.encode(), 'sha256')).decode()}"
