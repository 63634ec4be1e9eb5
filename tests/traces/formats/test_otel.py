import json

import pytest

from testkit.chats import otlp, says, span, texts, user
from testkit.imports import imported


@pytest.mark.parametrize("name", ["timeUnixNano", "time_unix_nano", "observed_time_unix_nano"])
def test_a_log_record_keeps_its_time_in_either_spelling(tmp_path, name):
    record = {"trace_id": "1", "event_name": "gen_ai.user.message", "body": "hi", name: 17 * 10**17}
    document = {"resource_logs": [{"scope_logs": [{"log_records": [record]}]}]}
    (found,), _ = imported(tmp_path, json.dumps(document))
    assert found.started == 1_700_000_000


@pytest.mark.parametrize("id", ["None", "undefined", " "])
def test_traces_that_spell_out_a_missing_session_stay_apart(tmp_path, id):
    spans = [span(n, n, n, [user(f"q{n}")], says("a"), **{"session.id": id}) for n in (1, 2)]
    traces = [
        {"id": q, "sessionId": id, "input": q, "output": "a", "observations": []}
        for q in ("q1", "q2")
    ]
    for content in (otlp(*spans), traces):
        found, _ = imported(tmp_path, json.dumps(content))
        assert list(map(texts, found)) == [["q1", "a"], ["q2", "a"]]
