"""The edit form gives back what the reviewer typed, and changes nothing else."""

import pytest
from playwright.sync_api import expect

from agentguard import ReviewQueue
from testkit.dashboard import queue_step, serving
from testkit.shop import ASK, call, tool

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    "required": ["name"],
}
BOOK = tool(
    "book",
    ["cabin", "people"],
    cabin={"enum": ["economy", "business"]},
    people={"type": "array", "items": {"$ref": "#/properties/payer"}},
    payer=PERSON,
    insured="boolean",
    note={"anyOf": [{"type": "string"}, {"type": "null"}]},
    code="string",
    price="number",
    tags={"type": "array"},
    extra={},
)
PLAIN = {"cabin": "economy", "people": [{"name": "Jo", "age": 30}]}
AWKWARD = [
    {"note": None, "code": "", "price": 2**70, "tags": [], "insured": False},
    {"note": '\nTwo </textarea>\n"lines" ', "code": "a\r\nb\u202e", "price": 1e-7},
    {"code": " 007 ", "tags": [None, "", 0, [], {}, [1]], "extra": {"a": {"b": [1.5]}}},
]


def edit(page):
    page.get_by_role("button", name="Edit").first.click()
    return page.locator("form[data-name=edit]")


def sent(page, store, id):
    page.get_by_role("button", name="Go ahead").click()
    expect(page.locator(".outcome")).to_contain_text("Edited")
    return ReviewQueue(store).get(id).verdict.calls[0].arguments


@pytest.mark.parametrize("others", AWKWARD)
def test_untouched_fields_keep_their_exact_values(lite, visit, others):
    id = queue_step(lite, {call("book", **PLAIN, **others): 0.9, "No.": 0.1}, ASK, [BOOK])
    with serving(lite) as url:
        edit(page := visit(url, "/inbox")).get_by_label("cabin").select_option("business")
        assert sent(page, lite, id) == PLAIN | others | {"cabin": "business"}


def test_items_and_optional_fields_can_be_added_and_removed(store, visit):
    id = queue_step(store, {call("book", **PLAIN, code="X"): 0.9, "No.": 0.1}, ASK, [BOOK])
    with serving(store) as url:
        form = edit(page := visit(url, "/inbox"))
        form.get_by_role("button", name="Remove from people").click()
        form.get_by_role("button", name="Add to people").click()
        page.keyboard.type("Al\n")  # Enter alone must not send half an edit.
        form.get_by_role("group", name="payer").get_by_label("name").fill("Bo")
        form.get_by_label("insured").select_option("true")
        form.get_by_label("code").fill("")
        changed = {"people": [{"name": "Al"}], "payer": {"name": "Bo"}, "insured": True}
        assert sent(page, store, id) == PLAIN | changed
