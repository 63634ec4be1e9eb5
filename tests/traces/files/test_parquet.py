import json
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from testkit.chats import calls, result, says, texts, user
from testkit.imports import imported

CHAT = [user("q"), calls("f", n=1), result("r"), says("a")]


def parquet(table):
    pq.write_table(table, sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def test_nested_messages_come_back_as_they_were_written(tmp_path):
    (found,), _ = imported(tmp_path, parquet(pa.table({"id": ["c"], "messages": [CHAT]})))
    assert found.messages == CHAT


def test_every_type_of_column_becomes_json(tmp_path):
    columns = {
        "messages": [json.dumps(CHAT)],
        "started": pa.array([1_700_000_000_000_000_001], pa.timestamp("ns", "UTC")),
        "score": [float("nan")],
        "cost": [Decimal("1.50")],
        "raw": [b"x"],
        "tags": pa.array([[("a", 0.5)]], pa.map_(pa.string(), pa.float32())),
        "kind": pa.array(["k"]).dictionary_encode(),
        "events": [[{"at": datetime(2026, 1, 1), "note": None}, None]],
        "nothing": [None],
    }
    (found,), _ = imported(tmp_path, parquet(pa.table(columns)))
    assert found.started == 1_700_000_000
    assert found.extras == {
        "score": None,
        "cost": "1.50",
        "raw": "x",
        "tags": {"a": 0.5},
        "kind": "k",
        "events": [{"at": "2026-01-01 00:00:00.000000"}, None],
        "nothing": None,
    }


def test_a_bulk_export_of_runs_is_read(tmp_path):
    run = {"id": "r", "run_type": "llm", "end_time": datetime(2026, 1, 1, tzinfo=UTC)}
    run |= {"inputs": json.dumps({"messages": CHAT[:1]}), "outputs": json.dumps(CHAT[3])}
    run |= {"extra": json.dumps({"metadata": {"thread_id": "s"}})}
    (found,), _ = imported(tmp_path, parquet(pa.Table.from_pylist([run])))
    assert (found.id, texts(found)) == ("s", ["q", "a"])


def test_a_row_for_each_message_is_read(tmp_path):
    table = pa.table({"thread_id": [1, 2, 1], "role": ["user", "user", "ai"], "text": list("axb")})
    assert sorted(map(texts, imported(tmp_path, parquet(table))[0])) == [["a", "b"], ["x"]]


def test_a_file_that_is_cut_short_is_reported(tmp_path):
    _, (fault,) = imported(tmp_path, parquet(pa.table({"messages": [CHAT]}))[:-20])
    assert "the Parquet file cannot be read" in fault


def test_without_pyarrow_the_install_command_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert 'pip install ".[tables]"' in imported(tmp_path, b"PAR1")[1][0]
