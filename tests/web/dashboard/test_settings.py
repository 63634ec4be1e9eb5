"""The Settings page and its API."""

import html
import json
import re

import httpx2
import pytest

from testkit.dashboard import MARKUP, OPERATOR, serving, text_of_page
from testkit.live import CAP, observed_refunds, poll


@pytest.fixture
def guard(lite):
    return observed_refunds(lite, "shop")


@pytest.fixture
def client(lite, guard):
    with serving(lite) as url, httpx2.Client(base_url=url, headers=OPERATOR, timeout=60) as opened:
        yield opened


def save(client, guard, **form):
    """Send one of the page's forms, and then press the preview's button."""
    page = client.get("/settings", params=form).text
    body = json.loads(html.unescape(re.search(r'value="([^"]*)">Save as', page)[1]))
    client.post("/api/settings", json=body | {"author": "on-call"}).raise_for_status()
    poll(guard.store, "shop")
    return guard.config.gate


def test_each_form_changes_the_running_guard(client, guard):
    assert save(client, guard, name="mode", value="enforce").mode == "enforce"
    assert save(client, guard, tool="refund", value="0.8").per_tool == {"refund": 0.8}
    assert save(client, guard, rule="cap", **CAP).rules[0].require == CAP["require"]
    assert save(client, guard, name="repeatable", value="refund").repeatable == {"refund"}
    assert save(client, guard, unset="mode").mode == "observe"
    assert save(client, guard, rollback=1).rules == ()


def test_the_page_shows_the_backtest_before_anything_is_saved(lite, guard):
    words = text_of_page(lite, f"/settings?{httpx2.QueryParams(rule='cap', **CAP)}")
    assert "Calls that rules and checks stop 0 of 3 (0%) 1 of 3 (33%)" in words
    assert "Version 0 is in force" in words


def test_a_mistake_is_explained_and_cannot_be_saved(client):
    page = client.get("/settings", params={"tool": "refnud", "value": "always"}).text
    assert "Did you mean" in page
    assert "Save as" not in page


def test_a_note_stays_text(client):
    change = {"agent": "shop", "overrides": {}, "based_on": 0, "author": MARKUP, "note": MARKUP}
    client.post("/api/settings", json=change).raise_for_status()
    assert MARKUP not in client.get("/settings").text


def test_an_agent_cannot_change_its_own_settings(client):
    change = {"agent": "shop", "overrides": {}, "based_on": 0, "author": "agent"}
    headers = {"authorization": "Bearer agent"}
    assert client.post("/api/settings", json=change, headers=headers).status_code == 403


def test_without_a_live_guard_the_page_says_how_to_get_one(lite):
    assert "live_settings = true" in text_of_page(lite, "/settings")
