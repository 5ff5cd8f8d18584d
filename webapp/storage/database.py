"""The process's database: its short reads, its sessions and its writes."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session, SessionTransaction

from webapp.storage import postgres
from webapp.storage.engines import new_engine, set_up_sqlite, sqlite_of
from webapp.storage.postgres_search import index_waiting
from webapp.storage.write_line import WriteLine


class ReadOnlyError(RuntimeError):
    """A write inside `Database.without_writes`."""


class _ThisThread(threading.local):
    """What may hold the write lock here. Waiting for it would be waiting for ourselves."""

    leading = False
    read_only = False
    session_connection: sqlite3.Connection | None = None


class Database:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.is_sqlite = engine.dialect.name == "sqlite"
        self._here = _ThisThread()
        if self.is_sqlite:
            set_up_sqlite(engine)
            self._line = WriteLine(self._leading)
            self._reading = self._for_slow_work = engine
            return
        self._writers = postgres.Writers()
        self._reading = engine.execution_options(isolation_level="AUTOCOMMIT")
        # A tool or a download holds its connection for long, and must not keep chats from theirs.
        self._for_slow_work = slow = new_engine(engine.url, pool_size=postgres.SLOW_CONNECTIONS)
        event.listen(engine, "handle_error", postgres.on_error)
        event.listen(slow, "handle_error", postgres.on_error)
        event.listen(engine, "engine_disposed", lambda _: slow.dispose())

    def read(self) -> Connection:
        """A connection for a `with` block."""
        return self._reading.connect()

    @contextmanager
    def snapshot(self, *, slow: bool = False) -> Iterator[Connection]:
        """A connection whose reads all see the same moment. A download's is `slow`."""
        with (self._for_slow_work if slow else self.engine).connect() as connection:
            if self.is_sqlite:
                sqlite_of(connection).execute("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
                # Compiling a report's query takes longer than running it.
                connection.exec_driver_sql("SET LOCAL jit = off")
            yield connection

    def session(self, connection: Connection | None = None) -> Session:
        """A session whose records stay usable after it closes."""
        return Session(
            connection or self.engine, expire_on_commit=False, join_transaction_mode="rollback_only"
        )

    def tool_session(self) -> Session:
        """A session for slow work. Changed records wait for its commit, and so hold no lock."""
        session = Session(self._for_slow_work, expire_on_commit=False, autoflush=False)

        def began(_: Session, __: SessionTransaction, connection: Connection) -> None:
            self._here.session_connection = sqlite_of(connection)

        def ended(_: Session, transaction: SessionTransaction) -> None:
            if transaction.parent is None:
                self._here.session_connection = None

        if self.is_sqlite:
            event.listen(session, "after_begin", began)
            event.listen(session, "after_transaction_end", ended)
        return session

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            if self.is_sqlite:
                sqlite_of(connection).execute("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def without_writes(self) -> Iterator[None]:
        """Within the block, a write from this thread raises `ReadOnlyError`."""
        before, self._here.read_only = self._here.read_only, True
        try:
            yield
        finally:
            self._here.read_only = before

    def write[T](self, job: Callable[[Connection], T], about: postgres.Subjects = ()) -> T:
        """Run `job` in a transaction, and return once it is committed.

        SQLite has one writer and each commit waits for the disk, so whoever is first in line runs
        every waiting job in one transaction. A job may therefore run on another thread, and must
        use only the connection that it is given.

        No other write is open meanwhile. On PostgreSQL, frequent writes name what they are `about`,
        such as a chat's id, and then wait only for writes about the same thing or about nothing.
        """
        if self._here.read_only:
            raise ReadOnlyError("Nothing may be stored here.")
        if self._here.leading:
            raise RuntimeError("A write cannot start another. Use the connection that it is given.")
        if not self.is_sqlite:
            return self._write_in_turn(job, about)
        if (held := self._here.session_connection) and held.in_transaction:
            raise RuntimeError("The tool's session holds the database. Call its commit() first.")
        return self._line.write(job)

    @contextmanager
    def _leading(self) -> Iterator[Connection]:
        """The transaction in which this thread runs jobs."""
        self._here.leading = True
        try:
            with self.transaction() as connection:
                yield connection
        finally:
            self._here.leading = False

    def _write_in_turn[T](self, job: Callable[[Connection], T], about: postgres.Subjects) -> T:
        with self._writers.admitted(about), self._leading() as connection:
            postgres.take_turn(connection, about)
            result = job(connection)
            index_waiting(connection)
            return result


class _Current:
    """The process's database. The library sets `open_default`, for scripts that name none."""

    database: Database | None = None
    open_default: Callable[[], object] | None = None


current = _Current()


def database() -> Database:
    if current.database is None and current.open_default:
        current.open_default()
    if current.database is None:
        raise RuntimeError("No database is open. Call webapp.agentlib.configure() first.")
    return current.database
