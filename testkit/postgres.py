"""A real PostgreSQL server of our own, on a socket in a temporary folder."""

import glob
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest


class Postgres:
    def __enter__(self):
        found = [shutil.which("initdb"), *glob.glob("/usr/lib/postgresql/*/bin/initdb")]
        if not any(found):
            pytest.skip("PostgreSQL is not installed")
        self._programs = Path(next(filter(None, found))).parent
        self.folder = tempfile.mkdtemp(prefix="pg")
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "-A", "trust", "-U", "tester", "-E", "UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", f"{self.folder}/data", *arguments]
        subprocess.run(
            command, user=self._user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL
        )

    def start(self):
        # Without fsync, data still survives a crash of the server, though not of the machine.
        options = f"-k {self.folder} -c listen_addresses='' -c max_connections=300 -c fsync=off"
        self._run("pg_ctl", "start", "-w", "-l", f"{self.folder}/log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def new_database(self, name=None, template="template1"):
        name = name or f"d{uuid.uuid4().hex}"
        with psycopg.connect(
            host=self.folder, user="tester", dbname="postgres", autocommit=True
        ) as db:
            db.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return f"postgresql://tester@/{name}?host={self.folder}"
