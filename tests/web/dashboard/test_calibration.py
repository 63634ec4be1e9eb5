import re

from playwright.sync_api import expect

from agentguard import Guard, ReviewQueue, ScriptedModel, calibrate
from testkit.dashboard import serving, text_of_page
from testkit.shop import ASK, TOOLS, refund


def audit(store, count, correct=True, **settings):
    """Record `count` audited steps, label them unless `correct` is None, and return their ids."""
    guard = Guard(ScriptedModel(refund(5)), store=store, audit_rate=1, **settings)
    ids = [guard.decide(ASK, TOOLS).id for _ in range(count)]
    guard.flush()
    for id in ids if correct is not None else ():
        ReviewQueue(store).label(id, correct, reviewer="Ann")
    return ids


def calibrated(store, risk):
    """Calibrate and keep the result in the store, as the command does."""
    calibration = calibrate(store, risk)
    store.put_document("calibration", calibration.model_dump(mode="json"))
    return calibration


def test_labels_after_a_skipped_audit_are_explained_with_a_link_to_it(store, visit):
    (skipped,) = audit(store, 1, correct=None)
    audit(store, 5)
    with serving(store) as url:
        page = visit(url, "/calibration")
        expect(page.get_by_text("5 labels do not count yet")).to_be_visible()
        page.get_by_role("link", name="Label the oldest audit").click()
        expect(page.locator(".current")).to_have_attribute("data-id", skipped)


def test_two_set_ups_are_told_apart(lite):
    audit(lite, 3, k=4)
    audit(lite, 5, k=6)
    assert "k=6 shown below 5 k=4 3" in text_of_page(lite, "/calibration")


def test_each_of_several_agents_has_its_own_figures(lite):
    audit(lite, 3, agent="billing")
    audit(lite, 5, agent="returns")
    assert "labels of 2 agents" in text_of_page(lite, "/calibration")
    assert "3 labels are too few" in text_of_page(lite, "/calibration?agent=billing")


def test_an_empty_risk_gets_a_message_by_its_field(lite, visit):
    audit(lite, 3)
    with serving(lite) as url:
        page = visit(url, "/calibration")
        page.get_by_label("At most").fill("")
        page.keyboard.press("Enter")
        expect(page.locator("main form").get_by_role("alert")).to_contain_text("Give a number")


def test_the_calibration_in_force_is_told_from_a_later_one(lite):
    audit(lite, 15)
    older, _ = calibrated(lite, 0.3), calibrated(lite, 0.2)
    text = text_of_page(lite, "/calibration", ScriptedModel(refund(5)), calibration=older)
    assert re.search(
        r"guard uses .* 30\.0%\. The store's latest .* 20\.0%\. This server does", text
    )


def test_a_lapse_is_shown_even_after_a_skipped_audit(lite):
    audit(lite, 15)
    calibrated(lite, 0.2)
    audit(lite, 1, correct=None)
    assert "has lapsed" not in text_of_page(lite, "/calibration")
    audit(lite, 6, correct=False)
    assert "has lapsed" in text_of_page(lite, "/calibration")
