"""A PostgreSQL store behind a real PgBouncer in transaction mode."""

import os
import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sql

from agentguard import Store


@pytest.fixture
def pooled(postgres):
    """The address of a new database, whose clients all share one server connection."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not program:
        pytest.skip("PgBouncer is not installed")
    folder, address = Path(postgres.folder), postgres.new_database()
    (folder / "pool.ini").write_text(
        f"[databases]\n* = host={folder} user=tester\n[pgbouncer]\nunix_socket_dir = {folder}\n"
        "listen_port = 6432\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
    )
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with subprocess.Popen([program, "-q", folder / "pool.ini"], user=user) as pool:
        while not (folder / ".s.PGSQL.6432").exists():
            assert pool.poll() is None
            time.sleep(0.01)
        yield f"{address}&port=6432"
        pool.kill()


def test_two_stores_can_repeat_a_query(pooled):
    answers = []
    for _ in range(2):
        with closing(Store(pooled)) as store:
            for number in range(10):  # psycopg would prepare it the sixth time.
                with store.database.transaction() as connection:
                    answers.append(connection.scalar(sql.select(sql.literal(number))))
    assert answers == [*range(10)] * 2
