import httpx2
from playwright.sync_api import expect

from agentguard.report import build_report
from testkit.dashboard import MARKUP, OPERATOR, serving, text_of_page
from testkit.reports import BilledModel, audit, record, review
from testkit.shop import refund


def test_a_manager_reads_the_report_and_narrows_it(lite, visit):
    review(lite, "reject", agent="billing")
    review(lite, "approve", agent="returns")
    audit(lite, True, BilledModel(refund(5), name=MARKUP), agent="returns", mode="observe")
    with serving(lite) as url:
        page = visit(url, "/")
        page.get_by_role("link", name="Report", exact=True).click()
        enforced = page.get_by_role("region", name="Enforced")
        expect(enforced).to_contain_text("The guard caught 1 wrong write among 2 writes.")
        expect(page.get_by_role("region", name="Observed only")).to_contain_text(MARKUP)
        page.get_by_label("Agent").select_option("billing")
        expect(enforced).to_contain_text("among 1 write.")
        page.get_by_role("link", name="Week").click()
        expect(enforced).to_contain_text("among 1 write.")
        page.get_by_label("First day").fill("2020-01-01")
        page.get_by_label("Last day").fill("2020-01-31")
        page.get_by_role("button", name="Show").click()
        expect(page.get_by_role("heading", name="recorded no step")).to_be_visible()
        expect(page.get_by_label("Agent")).to_have_value("billing")


def test_what_nobody_judged_is_unknown_and_not_zero(lite):
    record(lite, refund(5), per_tool={"refund": "always"})
    record(lite, refund(5))
    text = text_of_page(lite, "/report")
    assert "Wrong writes caught unknown" in text
    assert "Wrong writes missed unknown" in text


def test_the_api_gives_the_report_to_the_operator_only(lite):
    review(lite, "reject")
    with serving(lite) as url:
        given = httpx2.get(f"{url}/api/report", headers=OPERATOR).json()
        refused = httpx2.get(f"{url}/api/report", headers={"authorization": "Bearer agent"})
        bad = httpx2.get(f"{url}/api/report?since=soon", headers=OPERATOR)
    assert given == build_report(lite).model_dump(mode="json")
    assert (refused.is_client_error, bad.status_code) == (True, 400)
