"""The key that signs a webhook."""

import base64
import hmac

import pytest

from agentguard import Webhook
from agentguard.reviews.webhook import send
from testkit.provider import listening

KEY = b"0123456789abcdef0123456789abcdef"
ENCODED = base64.b64encode(KEY).decode()


@pytest.mark.parametrize(
    ("secret", "key"), [(f"whsec_{ENCODED}", KEY), (ENCODED, KEY), ("!?#ab%&*", b"!?#ab%&*")]
)
def test_a_secret_is_base64_with_or_without_its_prefix(secret, key):
    with listening() as (url, received):
        send(Webhook(url, secret), "review.created", "Waiting.", {})
    headers, body = received.get()
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    expected = base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
    assert headers["webhook-signature"] == f"v1,{expected}"
