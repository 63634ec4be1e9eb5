"""Reviewers' own tokens, and names from a single-sign-on proxy."""

import re
from contextlib import contextmanager

import httpx2
import pytest
from fastapi import APIRouter
from playwright.sync_api import expect

from agentguard import Guard, InputError, ReviewQueue
from agentguard.reviews.reviewers import add_reviewer, revoke_reviewer, session_key
from agentguard.store.schema import reviewers
from agentguard.web import build_app, dashboard
from agentguard.web.app import server_for
from agentguard.web.single_sign_on import SingleSignOn
from testkit.chats import support_logs
from testkit.dashboard import record_audit, record_escalation, serving
from testkit.provider import served
from testkit.stores import raw

HEADER = "x-forwarded-email"
APPROVE = {"type": "approve", "reviewer": "Bo"}


def bearer(token):
    return {"authorization": f"Bearer {token}"}


@contextmanager
def client_of(store, proxy=None):
    """A client of the real server, which trusts the header from the address `proxy`."""
    sign_on = proxy and SingleSignOn(HEADER, [proxy])
    app = build_app(Guard(store=store), "agent", "operator", single_sign_on=sign_on)
    with served(app, server_for(app)) as url:
        url = url.removesuffix("/v1")
        with httpx2.Client(base_url=url) as client:
            client.app, client.origin = app, {"origin": url}
            yield client


def test_a_reviewer_signs_in_decides_under_their_name_and_is_revoked(lite, visit):
    first, second = record_escalation(lite, "A"), record_escalation(lite, "B")
    token = add_reviewer(lite, "Ann")
    with serving(lite) as url:
        page = visit(url, "/", name="Bo", token=None)
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page).to_have_url(f"{url}/inbox")
        expect(page.locator("nav > a")).to_have_text([re.compile("Inbox"), "Decided"])
        expect(page.get_by_label("Your name")).to_have_count(0)
        page.locator(f"#item-{first}").get_by_role("button", name="Approve").click()
        expect(page.get_by_text("Approved by Ann")).to_be_visible()
        revoke_reviewer(lite, "Ann")
        page.locator(f"#item-{second}").get_by_role("button", name="Approve").click()
        expect(page.get_by_text("Your sign-in has ended")).to_be_visible()
    assert [item.id for item in ReviewQueue(lite).pending()] == [second]


def test_a_label_carries_the_tokens_name_until_the_token_is_revoked(store):
    id = record_audit(store, "A")
    ann, label = bearer(add_reviewer(store, "Ann")), {"correct": True, "reviewer": "Bo"}
    with client_of(store) as client:
        assert (
            client.post(f"/api/reviews/{id}", json=label, headers=ann).json()["reviewer"] == "Ann"
        )
        revoke_reviewer(store, "Ann")
        add_reviewer(store, "Ann")
        assert client.get("/api/reviews", headers=ann).status_code == 401


@pytest.mark.filterwarnings("ignore:Duplicate Operation ID")
def test_reviewers_are_kept_out_of_every_other_route_even_a_new_one(lite, monkeypatch):
    later = APIRouter()
    later.add_api_route("/later", lambda: "secret", methods=["GET"])
    monkeypatch.setattr(
        dashboard, "PAGES", [*dashboard.PAGES, ("Later", "/later", lambda _: later)]
    )
    ann = bearer(add_reviewer(lite, "Ann"))
    record_escalation(lite, "1")
    with client_of(lite) as client:
        statuses = {
            f"{method} {path}": client.request(
                method, re.sub("{.*?}", "1", path), headers=ann
            ).status_code
            for path, methods in client.app.openapi()["paths"].items()
            for method in methods
            if path not in ("/", "/health", "/login", "/logout")
        }
    assert statuses["get /later"] == 403
    assert {route for route, status in statuses.items() if status not in (401, 403)} == {
        "get /inbox",
        "get /api/reviews",
        "post /api/reviews/{id}",
        "get /decided",
        "get /api/decided",
        "get /conversations/{id}",
        "get /api/conversations/{id}",
    }


def test_a_reviewer_cannot_read_a_conversation_that_has_no_review(lite):
    lite.add(chats := support_logs()[:1])
    ann = bearer(add_reviewer(lite, "Ann"))
    with client_of(lite) as client:
        assert client.get(f"/conversations/{chats[0].id}", headers=ann).status_code == 403


def test_nothing_in_the_store_signs_anyone_in(lite):
    token = add_reviewer(lite, "Ann")
    assert token.encode() not in raw(lite)
    assert session_key(token).encode() not in raw(lite)
    with lite.database.transaction() as connection:
        stored = connection.execute(reviewers.select()).one().token_hash
    with client_of(lite) as client:
        headers = bearer(stored) | {"cookie": f"agentguard-{client.base_url.port}={stored}"}
        assert client.get("/api/reviews", headers=headers).status_code == 401


@pytest.mark.parametrize("name", ["Ann", " ", "Operator", "a\nb", "x" * 201])
def test_a_name_that_is_taken_or_unreadable_gets_no_token(lite, name):
    add_reviewer(lite, "Ann")
    with pytest.raises(InputError, match="name"):
        add_reviewer(lite, name)


def test_the_proxy_names_a_reviewer(lite):
    approve = f"/api/reviews/{record_escalation(lite, 'A')}"
    zoe = {HEADER: "Zoë".encode(), "x-forwarded-for": "192.0.2.1"}
    with client_of(lite, "127.0.0.1") as client:
        assert client.get("/api/goals", headers=zoe).status_code == 403
        assert client.post(approve, json=APPROVE, headers=zoe).status_code == 403  # No origin.
        answer = client.post(approve, json=APPROVE, headers=zoe | client.origin)
    assert answer.json()["reviewer"] == "Zoë"


def test_an_operator_behind_the_proxy_keeps_the_proxys_name(lite):
    approve = f"/api/reviews/{record_escalation(lite, 'A')}"
    with client_of(lite, "127.0.0.0/8") as client:
        client.headers.update({HEADER: "Ann"} | client.origin)
        client.get("/login?token=operator")
        assert client.get("/api/goals").status_code == 200
        assert client.post(approve, json=APPROVE).json()["reviewer"] == "Ann"


@pytest.mark.parametrize(
    ("proxy", "headers", "status"),
    [
        (None, [(HEADER, "Ann")], 401),
        ("192.0.2.1", [(HEADER, "Ann"), ("x-forwarded-for", "192.0.2.1")], 401),
        ("127.0.0.1", [(HEADER, "")], 401),
        ("127.0.0.1", [(HEADER, "Bo"), (HEADER, "Ann")], 400),
        ("127.0.0.1", [(HEADER, "Ann"), ("authorization", "Bearer agent")], 403),
    ],
)
def test_the_header_counts_only_as_the_named_proxy_sends_it(lite, proxy, headers, status):
    with client_of(lite, proxy) as client:
        assert client.get("/api/reviews", headers=headers).status_code == status


@pytest.mark.parametrize(
    ("header", "proxies"),
    [(HEADER, []), (None, ["::1"]), (HEADER, ["0.0.0.0/0"]), (HEADER, ["proxy"]), ("a b", ["::1"])],
)
def test_single_sign_on_needs_a_header_and_an_address(header, proxies):
    with pytest.raises(InputError, match="--sso-"):
        SingleSignOn(header, proxies)
