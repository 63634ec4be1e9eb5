import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from agentguard import InputError, Store, StoreError
from agentguard.store import schema
from testkit.chats import support_logs
from testkit.cli import AGENTGUARD


def test_the_migrations_build_the_schema_and_a_newer_store_is_refused(store, location):
    with store.database.transaction() as connection:
        options = {
            "version_table": "agentguard_version",
            "include_name": lambda name, *_: not str(name).startswith("search_terms"),
        }
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, schema.metadata) == []
        connection.exec_driver_sql("UPDATE agentguard_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="newer agentguard"):
        Store(location).ids()


def test_only_its_owner_can_read_the_file_and_no_password_is_shown(lite):
    lite.add(support_logs(1))
    assert {file.stat().st_mode & 0o777 for file in lite.database.path.parent.glob("lite.db*")} == {
        0o600
    }
    with pytest.raises(StoreError) as caught:
        Store(f"postgresql://me:hunter2@/db?host={lite.database.path.parent}").ids()
    assert "hunter2" not in str(caught.value)
    with pytest.raises(InputError, match="URL is malformed"):
        Store("postgresql://me:hunter2/db")


def test_a_kill_during_an_import_leaves_it_whole(store, location, tmp_path):
    logs = support_logs(3000)
    (tmp_path / "in.jsonl").write_text("\n".join(json.dumps(c.to_json()) for c in logs))
    with subprocess.Popen(
        [*AGENTGUARD, "import", tmp_path / "in.jsonl", "--store", location]
    ) as child:
        while not store.ids() and child.poll() is None:
            time.sleep(0.01)
        child.kill()
    kept = list(store.conversations())
    assert kept == logs[: len(kept)] != logs
    assert store.import_files(tmp_path / "in.jsonl").new_conversations == len(logs) - len(kept)


def test_a_writer_that_vanishes_in_its_turn_is_cut_off(postgres):
    with Store(postgres.new_database()).database.exclusive() as connection:
        limits = ("lock_timeout", "idle_in_transaction_session_timeout")
        assert {connection.exec_driver_sql(f"SHOW {name}").scalar() for name in limits} == {"1min"}


@pytest.mark.parametrize("removed", ["lite.db*", "lite.db"])
def test_a_removed_file_is_noticed_and_made_anew(lite, caplog, removed):
    lite.add(support_logs(1, ["refund"]))
    for file in lite.database.path.parent.glob(removed):
        file.unlink()
    lite.add(support_logs(1, ["password"]))
    assert Store(lite.location).ids() == ["password-0"]
    assert "was removed or replaced" in caplog.text


@pytest.mark.parametrize(("other", "waits"), [(["b"], False), (["b", "a"], True), (None, True)])
def test_a_postgresql_writer_waits_only_for_its_own_conversations(postgres, other, waits):
    database = Store(postgres.new_database()).database

    def write():
        with database.exclusive(other):
            pass

    with ThreadPoolExecutor() as pool:
        with database.exclusive(["a"]):
            written = pool.submit(write)
            assert bool(wait([written], 0.3 if waits else 30).not_done) is waits
        written.result()
