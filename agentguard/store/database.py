"""Opening and migrating the database, and the statements that differ between its two kinds."""

from __future__ import annotations

import logging
import os
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sql
from sqlalchemy import Connection, Table
from sqlalchemy.dialects import postgresql, sqlite

from agentguard._internal.forks import renew_after_fork
from agentguard.errors import InputError, StoreError, needs_extra
from agentguard.store import schema
from agentguard.store.fork_gate import fork_gate

logger = logging.getLogger("agentguard")

T = TypeVar("T")

_LOCK_WAIT_SECONDS = 60
_CONNECT_SECONDS = 3
_MIGRATION_LOCK = 0x6167_6175
_STORE_LOCK = _MIGRATION_LOCK + 1
# Without these limits, a host that vanishes with the write lock stops other writers for hours.
_LIMIT_LOCK_TIME = (
    f"SELECT set_config('lock_timeout', '{_LOCK_WAIT_SECONDS}s', true), "
    f"set_config('idle_in_transaction_session_timeout', '{_LOCK_WAIT_SECONDS}s', true)"
)
_LOCK_KEYS = sql.text("INSERT INTO turn SELECT unnest(CAST(:keys AS integer[]))")
_FREE_KEYS = sql.text("DELETE FROM turn WHERE id = ANY(CAST(:keys AS integer[]))")
_migrating = threading.Lock()  # Alembic keeps its state in globals.


def batches(items: Iterable[T], size: int = 900) -> Iterator[list[T]]:
    """Yield lists of at most `size` items. The default fits in one SQL statement's parameters."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def rows_in(connection: Connection, query: Any, column: Any, values: Iterable[Any]) -> list[Any]:
    """Return the query's rows whose `column` holds one of `values`, however many those are."""
    return [
        r for part in batches(values) for r in connection.execute(query.where(column.in_(part)))
    ]


def database_time(connection: Connection) -> float:
    """Return the time on the database's host, which is the one clock that all writers share."""
    if connection.dialect.name == "sqlite":
        return time.time()
    return float(connection.scalar(sql.text("SELECT extract(epoch FROM clock_timestamp())")))


def is_outage(error: Exception) -> bool:
    """Whether an error may pass, like a lost connection, so that trying again makes sense."""
    unfit = isinstance(error.__cause__, sql.exc.DataError | sql.exc.IntegrityError)
    return isinstance(error, StoreError) and not unfit


def upsert(
    connection: Connection,
    table: Table,
    rows: Sequence[dict[str, Any]],
    *,
    keep: bool = False,
    add: bool = False,
) -> None:
    """Insert rows. A row whose primary key exists overwrites the stored row.

    With `keep` the stored row stays as it is. With `add` the new values are added to the stored.
    """
    if not rows:
        return
    dialect: Any = postgresql if connection.dialect.name == "postgresql" else sqlite
    statement, keys = dialect.insert(table), table.primary_key.columns.keys()
    changes = {
        name: statement.excluded[name] + table.c[name] if add else statement.excluded[name]
        for name in rows[0].keys() - keys
    }
    if keep or not changes:
        connection.execute(statement.on_conflict_do_nothing(), rows)
    else:
        connection.execute(statement.on_conflict_do_update(index_elements=keys, set_=changes), rows)


class Database:
    """The connections to one SQLite file or PostgreSQL database.

    It connects on first use, so an agent can start while its database is down. `path` is None for
    PostgreSQL, and `name` is the location without any password.
    """

    def __init__(self, location: str | os.PathLike[str]) -> None:
        text = os.fspath(location).removeprefix("sqlite:///")
        scheme, is_url, _ = text.partition("://")
        self.path = None if is_url else Path(text).expanduser().absolute()
        if self.path:
            url = sql.URL.create("sqlite", database=str(self.path))
            options: dict[str, Any] = {"connect_args": {"timeout": _LOCK_WAIT_SECONDS}}
        elif scheme.partition("+")[0] in ("postgresql", "postgres"):
            try:
                url = sql.make_url(text).set(drivername="postgresql+psycopg")
            except (ValueError, sql.exc.ArgumentError):  # That message can quote the password.
                raise InputError(
                    "The store's URL is malformed: use postgresql://USER:PASSWORD@HOST:PORT/NAME."
                ) from None
            # A prepared statement belongs to one server connection, which PgBouncer swaps.
            arguments = {"connect_timeout": _CONNECT_SECONDS, "prepare_threshold": None}
            options = {"connect_args": arguments, "pool_pre_ping": True}
        else:
            raise InputError(f"A store cannot be {scheme}://: use a file's path or postgresql://.")
        public = url._replace(drivername="postgresql", password=None)
        self.name = str(self.path or public.difference_update_query(["password", "sslpassword"]))
        with needs_extra("postgres", "A PostgreSQL store"):
            self._engine = sql.create_engine(url, hide_parameters=True, **options)
        if self.path:
            sql.event.listen(self._engine, "connect", _prepare_sqlite)
        self._ready = False
        self._file: tuple[int, int] | None = None
        self._opening = threading.Lock()
        renew_after_fork(self, Database._leave_parent)

    def _leave_parent(self) -> None:
        self._opening = threading.Lock()
        self._engine.dispose(close=False)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Open a transaction, for reading or for changes that do not depend on an earlier read."""
        try:
            with fork_gate.using(self._engine) if self.path else nullcontext():
                self._notice_removal()
                if not self._ready:
                    self._migrate()
                with self._engine.begin() as connection:
                    yield connection
        except (sql.exc.DBAPIError, sql.exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise StoreError(f"Cannot use the store {self.name}: {cause}.") from error

    @contextmanager
    def exclusive(self, conversations: Iterable[str] | None = None) -> Iterator[Connection]:
        """Open a transaction with a write lock, for changes that depend on what it reads.

        The lock covers the whole store or, on PostgreSQL, only the `conversations` if they are
        given. Writers of different conversations then run side by side.
        """
        with self.transaction() as connection:
            if self.path:
                connection.execute(schema.turn.update().values(id=1))
                yield connection
                return
            connection.exec_driver_sql(_LIMIT_LOCK_TIME)
            mode = "" if conversations is None else "_shared"
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock{mode}({_STORE_LOCK})")
            # An insert waits for another transaction's insert of the same key. Unlike advisory
            # locks, rows have no limit on their number. One order for all prevents deadlocks.
            keys = sorted({-(zlib.crc32(id.encode()) >> 1) for id in conversations or ()})
            if keys:
                connection.execute(_LOCK_KEYS, {"keys": keys})
            yield connection
            if keys:
                connection.execute(_FREE_KEYS, {"keys": keys})

    def forget_deleted(self) -> None:
        """Empty SQLite's write-ahead log, which would otherwise keep copies of deleted rows."""
        if self.path:
            with self.transaction() as connection:
                # The checkpoint blocks writers while it waits for readers, so keep the wait short.
                connection.exec_driver_sql("PRAGMA busy_timeout = 2000")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * _LOCK_WAIT_SECONDS}")

    def close(self) -> None:
        """Close every pooled connection."""
        self._engine.dispose()
        self._file, self._ready = None, False

    def _notice_removal(self) -> None:
        """Reconnect if the file was removed or replaced, since SQLite keeps the old one open."""
        if not (self.path and self._file) or self._file == _identity(self.path):
            return
        with self._opening:
            if self._file not in (None, _identity(self.path)):
                logger.warning("The store %s was removed or replaced: opening it anew.", self.name)
                self._ready = False
                self._engine.dispose()
                self._file = None

    def _migrate(self) -> None:
        if self.path:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                with suppress(FileExistsError):
                    self.path.touch(mode=0o600, exist_ok=False)
            except OSError as error:
                raise StoreError(
                    f"Cannot create the store {self.name}: {error.strerror}."
                ) from error
        with self._engine.begin() as connection:
            if _revision(connection) != schema.REVISION:
                with _migrating:
                    self._upgrade(connection)
        self._file, self._ready = _identity(self.path) if self.path else None, True

    def _upgrade(self, connection: Connection) -> None:
        from alembic import command, config, util

        lock = (
            "BEGIN IMMEDIATE" if self.path else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
        )
        connection.exec_driver_sql(lock)
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "agentguard.store:migrations")
        try:
            command.upgrade(settings, "head")
        except util.CommandError as error:
            raise StoreError(
                f"The store {self.name} is from a newer agentguard: upgrade."
            ) from error


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _revision(connection: Connection) -> str | None:
    if not sql.inspect(connection).has_table("agentguard_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM agentguard_version").scalar()


def _prepare_sqlite(connection: Any, record: Any) -> None:
    # This fails at once if another process is setting the mode too. One success is enough.
    with suppress(connection.OperationalError):
        connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA secure_delete = ON")
