import json

import pytest

from agentguard import InputError
from testkit.cli import in_process
from testkit.reports import BilledModel, audit, edit, hold, record, review
from testkit.shop import refund
from testkit.stores import KEY


@pytest.fixture
def command(lite):
    return lambda *arguments: in_process(*arguments, "--store", lite.location)


def test_the_report_opens_with_what_was_stopped(lite, command):
    review(lite, "reject")
    record(lite, refund(5))
    opening = " ".join(command("report").split("By tool")[0].split())
    assert "The guard caught 1 wrong write among 2 writes." in opening
    assert "How many of them were wrong is unknown: set or raise audit_rate" in opening


def test_the_json_has_a_version_and_null_for_unknown(lite, command):
    record(lite, refund(5))
    report = json.loads(command("report", "--json", "--days", 2))
    assert (report["version"], report["observed"]) == (1, None)
    assert report["enforced"]["cost"]["total"]["dollars"] is None


def test_a_name_cannot_steer_the_terminal(lite, command):
    record(lite, BilledModel(refund(5), name="\x1b[2Jmodel"))
    assert "\x1b" not in command("report")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--since", "01/02/2026"], "write a day as"),
        (["--since", "2026-02-02", "--until", "2026-02-01"], "after its end"),
        (["--since", "2026-02-02", "--days", "3"], "not both"),
    ],
)
def test_a_period_that_makes_no_sense_is_refused(lite, command, options, message):
    record(lite, refund(5))
    with pytest.raises(InputError, match=message):
        command("report", *options)


def test_a_price_is_set_and_removed(lite, command):
    record(lite, BilledModel(refund(5), name="ours"))
    assert "no step has used" not in command("price", "ours", "--input", 1000, "--output", 0)
    assert "$1.00" in command("report")
    command("price", "ours", "--remove")
    assert "No price is known for ours" in " ".join(command("report").split())


def test_export_has_verdicts_labels_and_outcomes(store):
    edited, audited = review(store, edit(9)), audit(store, False)
    store.set_outcomes({audited.conversation_id: False})
    lines = in_process("export", "--store", store.location).splitlines()
    records = {record["id"]: record for record in map(json.loads, lines)}
    (verdict,) = records[edited.conversation_id]["guard_reviews"]
    assert verdict["verdict"]["arguments"] == [{"order": "A", "amount": 9}]
    labelled = records[audited.conversation_id]
    assert (labelled["guard_reviews"][0]["correct"], labelled["known_success"]) == (False, False)


def test_export_masks_a_review_that_is_still_open(lite, command):
    always = {"per_tool": {"refund": "always"}}
    hold(lite, refund(5, note=KEY), **always)
    review(lite, edit(9, note=KEY), deliver=False)
    exported = command("export")
    assert (exported.count("guard_reviews"), KEY in exported) == (2, False)
