import httpx2
import pytest
from playwright.sync_api import expect

from agentguard import Guard, InputError
from agentguard.web import build_app
from testkit.dashboard import API, OPERATOR, PAGES, serving
from testkit.stores import next_item, paused


def test_everything_but_the_health_check_needs_the_operators_token(lite):
    paused(lite)
    approve = f"/api/reviews/{next_item(lite).id}"
    with serving(lite) as url, httpx2.Client(base_url=url) as client:
        assert client.get("/health").status_code == 200
        for headers, status in (({}, 401), ({"authorization": "Bearer agent"}, 403)):
            assert {client.get(path, headers=headers).status_code for path in PAGES + API} == {
                status
            }
            assert (
                client.post(approve, json={"type": "approve"}, headers=headers).status_code
                == status
            )
        assert client.get("/login?token=agent").status_code == 401
        assert client.get("/", headers=OPERATOR | {"host": "shop.example"}).status_code == 421
        assert "httponly" in client.get("/login?token=operator").headers["set-cookie"].lower()
        assert "default-src 'none'" in client.get("/").headers["content-security-policy"]
        origins = [{}, {"origin": "http://shop.example"}, {"origin": url}, {"origin": url}]
        statuses = [
            client.post(approve, json={"type": "approve"}, headers=h).status_code for h in origins
        ]
    assert statuses == [403, 403, 200, 409]
    with pytest.raises(InputError, match="its own actions"):
        build_app(Guard(store=lite), "same", "same")


def test_signing_in_names_a_wrong_token_and_returns_to_the_page(lite, visit):
    with serving(lite) as url:
        page = visit(url, "/inbox?audits=1", token=None)
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not the operator's token")
        assert "wrong" not in page.url
        page.get_by_label("Token").fill("operator")
        page.keyboard.press("Enter")
        expect(page).to_have_url(f"{url}/inbox?audits=1")


def test_signing_out_ends_the_sign_in(lite, visit):
    with serving(lite) as url:
        page = visit(url, "/")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert page.goto(url).status == 401


def test_an_open_page_says_when_its_sign_in_has_ended(lite, visit):
    with serving(lite) as url:
        page = visit(url, "/inbox")
        page.context.clear_cookies()
        expect(page.get_by_role("link", name="Sign in again")).to_be_visible()


@pytest.mark.parametrize("next", ["//shop.example", "/\\shop.example", "/\t/shop.example", "x:y"])
def test_signing_in_never_leads_to_another_site(lite, next):
    with serving(lite) as url:
        answer = httpx2.post(f"{url}/login", data={"token": "operator", "next": next})
    assert answer.headers["location"] == "/"
