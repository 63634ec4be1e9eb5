"""The inbox never decides an item that the reviewer did not mean."""

import time

import pytest
from playwright.sync_api import expect

from agentguard import ReviewQueue
from testkit.dashboard import queue_refunds, serving

ORDERS = ["A", "B", "C", "D", "E", "F"]
PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True}


@pytest.fixture
def url(lite):
    """A dashboard on which six refunds wait."""
    queue_refunds(lite, *ORDERS)
    with serving(lite) as address:
        yield address


def card(page, order):
    return page.locator(".item", has_text=f"Refund order {order}")


def button(page, order, name):
    return card(page, order).get_by_role("button", name=name).first


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def refresh(page):
    """Do now what the page does every two seconds."""
    page.evaluate("refresh()")


def read(page):
    """Wait out the moment in which a card that the page selected ignores keys."""
    page.wait_for_timeout(page.evaluate("Math.max(0, ignoreKeysUntil - Date.now()) + 20"))


def posts(page):
    """A list that fills with the bodies that the page posts."""
    sent = []
    page.on("request", lambda r: r.method == "POST" and sent.append(r.post_data_json))
    return sent


def waiting(store):
    return [item.conversation_id for item in ReviewQueue(store).pending()]


def reject(page, order):
    button(page, order, "Reject").click()
    button(page, order, "Reject it").click()
    expect(card(page, order)).to_contain_text("Rejected")


def test_a_click_on_an_item_that_another_has_closed_decides_nothing(store, visit):
    queue_refunds(store, *ORDERS)
    with serving(store) as url:
        ann, bo = visit(url, "/inbox", "Ann"), visit(url, "/inbox", "Bo")
        button(ann, "B", "Approve").hover()
        spot, sent = centre(button(ann, "B", "Approve")), posts(ann)
        reject(bo, "B")
        expect(card(ann, "B")).to_contain_text("Rejected by Bo")
        ann.mouse.click(*spot)
        refresh(ann)
    assert (sent, waiting(store)) == ([], ["A", "C", "D", "E", "F"])


def test_a_click_before_the_refresh_is_told_who_decided_first(lite, url, visit):
    ann = visit(url, "/inbox", "Ann")
    ann.evaluate("document.querySelector('main').removeAttribute('data-live')")
    ReviewQueue(lite).decide(ReviewQueue(lite).pending()[0].id, "reject", reviewer="Bo")
    button(ann, "A", "Approve").click()
    expect(card(ann, "A").locator(".outcome")).to_contain_text("Rejected by Bo")


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desktop", "phone"])
def test_no_card_moves_when_others_close_or_arrive(lite, url, visit, device):
    ann, queue = visit(url, "/inbox", **device), ReviewQueue(lite)
    before = card(ann, "F").bounding_box()
    for item in queue.pending()[:4]:
        queue.decide(item.id, "approve", reviewer="somebody with a long name " * 4)
    queue_refunds(lite, "G")
    refresh(ann)
    expect(card(ann, "G")).to_be_attached()
    assert card(ann, "F").bounding_box() == before


def test_typing_stays_in_the_box_when_another_decides_the_item(lite, url, visit):
    ann, bo = visit(url, "/inbox", "Ann"), visit(url, "/inbox", "Bo")
    ann.keyboard.type("rNo refund, ")
    reject(bo, "A")
    refresh(ann)
    expect(card(ann, "A")).to_contain_text("Rejected by Bo")
    ann.keyboard.type("just ask for a photo")
    expect(card(ann, "A").locator("textarea:focus")).to_have_value(
        "No refund, just ask for a photo"
    )
    assert waiting(lite) == ORDERS[1:]


def test_keys_go_back_to_an_open_form_that_lost_the_focus(lite, url, visit):
    page = visit(url, "/inbox")
    page.keyboard.type("rNo, ")
    page.locator("h1").first.click()
    page.keyboard.type("just ask")
    expect(page.locator("textarea:focus")).to_have_value("No, just ask")


@pytest.mark.parametrize("way", ["scroll", "tab"])
def test_the_selection_follows_the_reviewer(lite, url, visit, way):
    page = visit(url, "/inbox")
    if way == "scroll":
        card(page, "D").evaluate("card => card.scrollIntoView({block: 'center'})")
    else:
        button(page, "C", "Respond").focus()
        page.keyboard.press("Tab")
    expect(page.locator(".current")).to_contain_text("Refund order D")
    page.keyboard.press("a")
    expect(card(page, "D")).to_contain_text("Approved")
    assert waiting(lite) == ["A", "B", "C", "E", "F"]


def test_a_key_brings_an_action_on_screen_and_does_not_decide_it(url, visit):
    page = visit(url, "/inbox", viewport={"width": 600, "height": 300})
    sent = posts(page)
    page.keyboard.press("a")
    expect(card(page, "A").locator(".proposal")).to_be_in_viewport(ratio=0.9)
    assert sent == []


def test_a_double_click_on_a_slow_network_sends_once_and_selects_the_next(lite, url, visit):
    page, held = visit(url, "/inbox"), []
    page.route("**/api/reviews/*", lambda route: held.append(route))
    button(page, "D", "Approve").dblclick()
    page.keyboard.press("a")
    page.wait_for_timeout(300)
    (route,) = held
    route.continue_()
    expect(page.locator(".current")).to_contain_text("Refund order E")
    assert waiting(lite) == ["A", "B", "C", "E", "F"]


def test_a_second_press_does_not_land_on_the_next_card(lite, url, visit):
    page = visit(url, "/inbox")
    page.clock.set_fixed_time(time.time() + 1)
    sent = posts(page)
    page.keyboard.press("a")
    expect(page.locator(".current")).to_contain_text("Refund order B")
    page.keyboard.press("a")
    refresh(page)
    assert len(sent) == 1


@pytest.mark.parametrize("name", ["Approve", "Pick"])
def test_an_open_edit_is_not_discarded(lite, url, visit, name):
    page = visit(url, "/inbox")
    page.keyboard.press("e")
    page.locator("input:focus").fill("1")
    button(page, "A", name).click()
    expect(card(page, "A").get_by_role("alert")).to_contain_text("Nothing was sent")
    assert waiting(lite) == ORDERS


def test_an_invalid_edit_shows_its_error_by_the_field_until_it_is_fixed(url, visit):
    page = visit(url, "/inbox")
    page.keyboard.press("e")
    field, error = page.locator("input:focus"), page.locator("form:has(:focus) .error")
    for text, message in [("1,5", "amount is not a number"), ("", "breaks its schema")]:
        field.fill(text)
        page.keyboard.press("Control+Enter")
        refresh(page)
        expect(error).to_contain_text(message)
    field.fill("1")
    button(page, "A", "Go ahead").click()
    expect(card(page, "A")).to_contain_text("Edited")
    expect(card(page, "A").get_by_role("alert")).to_have_count(0)


def test_an_expired_item_says_so_and_a_new_one_takes_the_selection(lite, visit, monkeypatch):
    queue_refunds(lite, "A")
    with serving(lite) as url:
        page = visit(url, "/inbox")
        now, late = time.time, ReviewQueue(lite).pending()[0].deadline - time.time() + 60
        monkeypatch.setattr(time, "time", lambda: now() + late)
        refresh(page)
        expect(card(page, "A")).to_contain_text("Did not run")
        queue_refunds(lite, "B")
        refresh(page)
        expect(page.locator(".current")).to_contain_text("Refund order B")
        card(page, "B").scroll_into_view_if_needed()
        read(page)
        page.keyboard.press("a")
        expect(card(page, "B")).to_contain_text("Approved")


def test_a_key_meant_for_a_closed_item_only_selects_another(lite, url, visit):
    page = visit(url, "/inbox")
    sent = posts(page)
    lite.delete("A")
    refresh(page)
    expect(card(page, "A")).to_contain_text("Deleted")
    page.keyboard.press("a")
    expect(page.locator(".current")).to_contain_text("Refund order B")
    assert sent == []


def test_a_capital_letter_works_as_its_button_shows(url, visit):
    page = visit(url, "/inbox")
    page.keyboard.press("Shift+A")
    expect(card(page, "A")).to_contain_text("Approved")


def test_on_a_phone_the_next_card_can_be_tapped_at_once(lite, url, visit):
    page = visit(url, "/inbox", **PHONE)
    button(page, "A", "Approve").tap()
    expect(card(page, "A")).to_contain_text("Approved")
    button(page, "B", "Approve").evaluate("button => button.scrollIntoView({block: 'end'})")
    page.touchscreen.tap(*centre(button(page, "B", "Approve")))
    expect(card(page, "B")).to_contain_text("Approved")


def test_on_a_phone_an_id_stays_on_one_line(lite, visit):
    queue_refunds(lite, "credit_card_4421486_1234567")
    with serving(lite) as url:
        value = visit(url, "/inbox", **PHONE).locator(".argument pre").first
        assert value.bounding_box()["height"] < 25
