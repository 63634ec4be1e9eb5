import csv
import io
import json
import re

import pytest

from agentguard.analysis import analyze
from testkit.analyses import file_of
from testkit.chats import support_logs
from testkit.cli import agentguard
from testkit.provider import listening


@pytest.mark.parametrize("compare", ["v1,v2", "2026-01-10"])
@pytest.mark.slow
def test_a_drop_gives_an_alert_and_an_exit_status(tmp_path, monkeypatch, compare):
    logs = support_logs(60, version="v1", ended=1_767_300_000)
    logs += support_logs(60, start=100, failing=["refund"], version="v2", ended=1_769_000_000)
    logs[0].id, logs[1].messages[0]["content"] = "=cmd()", "Refund <script>alert(1)</script>"
    outputs = [
        "--html",
        tmp_path / "new folder" / "r.html",
        "--csv",
        tmp_path / "r.csv",
        "--json",
        "--fail-on-alert",
    ]
    monkeypatch.setenv("AGENTGUARD_WEBHOOK_SECRET", "secret")
    with listening() as (url, received):
        done = agentguard(
            "analyze", file_of(tmp_path, logs), "--compare", compare, "--webhook", url, *outputs
        )
    assert json.loads(received.get_nowait()[1])["text"].startswith("Completion dropped for all")
    report = json.loads(done.stdout)
    dropped = [d["goal"] for d in report["comparison"]["differences"] if d["dropped"]]
    refund = next(c["goal"] for c in report["conversations"] if c["id"] == "refund-2")
    assert (done.returncode, dropped) == (3, [None, refund])
    assert (
        next(csv.DictReader(io.StringIO((tmp_path / "r.csv").read_text("utf-8-sig"))))["id"]
        == "'=cmd()"
    )
    page = (tmp_path / "new folder" / "r.html").read_text()
    assert "<svg" in page
    assert not re.search(r"<script|src=|https?://", page)


def test_a_drop_in_success_is_an_alert_though_every_conversation_finished(tmp_path):
    old, new = support_logs(20), support_logs(20, start=100)
    sides = [(chat, version) for side, version in ((old, "v1"), (new, "v2")) for chat in side]
    records = [{"id": c.id, "version": version, "messages": c.messages} for c, version in sides]
    (path := tmp_path / "logs.jsonl").write_text("\n".join(map(json.dumps, records)))
    outcomes = {c.id: version == "v1" or "refund" not in c.id for c, version in sides}
    found = analyze(path, compare="v1,v2", outcomes=outcomes)
    assert {alert.split(" for ")[0] for alert in found.alerts} == {"Success dropped"}
    assert [d.change[0] for d in found.comparison.success if d.dropped and d.goal] == [-1]
    assert re.search(r"succeeded +v1 +v2", str(found))
    assert "Succeeded, with 95% intervals" in found.to_html()
