"""The engine, short reads, and writes that share a commit under load."""

import json
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.orm import Session, SessionTransaction

from webapp.providers.text import clean_all, dump_json
from webapp.storage import postgres
from webapp.storage.postgres_search import index_waiting
from webapp.storage.urls import checked_url
from webapp.storage.words import searchable

T = TypeVar("T")
BUSY_SECONDS = postgres.BUSY_SECONDS


def _as_json(value: object) -> str:
    text = dump_json(value)
    # PostgreSQL stores an escaped NUL, and then refuses to look inside that document.
    return (dump_json(clean_all(value)) if b"\\u0000" in text else text).decode()


def engine_options(url: str | URL) -> dict[str, Any]:
    options: dict[str, Any] = {
        "json_serializer": _as_json,
        "json_deserializer": json.loads,
        "pool_size": 16,
        "max_overflow": 64,
        "pool_use_lifo": True,
        "hide_parameters": True,  # An error in a log must not quote someone's message.
    }
    url = checked_url(url) if isinstance(url, str) else url
    if url.get_backend_name() == "sqlite":
        # The driver then reads without a transaction, and takes the write lock before a change.
        options["connect_args"] = {"timeout": BUSY_SECONDS, "isolation_level": "IMMEDIATE"}
        return options
    return options | postgres.engine_options(url)


def _set_up_sqlite(connection: sqlite3.Connection, _: object) -> None:
    for pragma in ("synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")
    connection.create_function("searchable", 1, searchable, deterministic=True)


def _use_one_savepoint(engine: Engine) -> None:
    """SQLAlchemy gives each a new name, so that both it and SQLite compile each afresh.

    SQLite takes a name to mean the latest savepoint that has it.
    """

    def running(*statements: str) -> Callable[[Connection, str], None]:
        def run(connection: Connection, name: str) -> None:
            for statement in statements:
                connection.exec_driver_sql(statement)

        return run

    vars(engine.dialect).update(
        do_savepoint=running("SAVEPOINT job"),
        do_release_savepoint=running("RELEASE job"),
        do_rollback_to_savepoint=running("ROLLBACK TO job", "RELEASE job"),
    )


@dataclass(slots=True)
class _Write:
    job: Callable[[Connection], Any]
    turn: threading.Lock = field(default_factory=threading.Lock)
    finished: bool = False
    result: Any = None
    error: BaseException | None = None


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
        self._waiting: deque[_Write] = deque()
        self._queueing = threading.Lock()
        self._writing = False
        self._here = _ThisThread()
        if self.is_sqlite:
            event.listen(engine, "connect", _set_up_sqlite)
            _use_one_savepoint(engine)
            self._reading = self._for_slow_work = engine
            return
        self._writers = postgres.Writers()
        self._reading = engine.execution_options(isolation_level="AUTOCOMMIT")
        # A tool or a download holds its connection for long, and must not keep chats from theirs.
        options = engine_options(engine.url) | {"pool_size": postgres.SLOW_CONNECTIONS}
        self._for_slow_work = slow = create_engine(engine.url, **options)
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
                self._sqlite(connection).execute("BEGIN")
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
            self._here.session_connection = self._sqlite(connection)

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
                self._sqlite(connection).execute("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def without_writes(self) -> Iterator[None]:
        """Within the block, a write from this thread raises `ReadOnlyError`."""
        before, self._here.read_only = self._here.read_only, True
        try:
            yield
        finally:
            self._here.read_only = before

    def write(self, job: Callable[[Connection], T], about: postgres.Subjects = ()) -> T:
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
        mine = _Write(job)
        mine.turn.acquire()
        with self._queueing:
            self._waiting.append(mine)
            must_wait, self._writing = self._writing, True
        if must_wait:
            self._wait(mine)
        if not mine.finished:
            self._lead()
        if mine.error:
            raise mine.error
        return cast("T", mine.result)

    def _write_in_turn(self, job: Callable[[Connection], T], about: postgres.Subjects) -> T:
        try:
            self._here.leading = True
            with self._writers.admitted(about), self.transaction() as connection:
                postgres.take_turn(connection, about)
                result = job(connection)
                index_waiting(connection)
                return result
        finally:
            self._here.leading = False

    def _wait(self, mine: _Write) -> None:
        try:
            mine.turn.acquire()
        except KeyboardInterrupt:  # Leaving the line would strand everyone behind.
            mine.turn.acquire()
            if not mine.finished:
                self._lead()
            raise

    def _lead(self) -> None:
        with self._queueing:
            batch = list(self._waiting)
            self._waiting.clear()
        try:
            self._here.leading = True
            with self.transaction() as connection:
                if len(batch) == 1:
                    batch[0].result = batch[0].job(connection)
                else:
                    for write in batch:
                        self._run_apart(write, connection)
        except BaseException as error:
            for write in batch:
                write.error = write.error or error
        finally:
            self._here.leading = False
            for write in batch:
                write.finished = True
                write.turn.release()
            with self._queueing:
                self._writing = bool(self._waiting)
                if self._waiting:
                    self._waiting[0].turn.release()

    def _run_apart(self, write: _Write, connection: Connection) -> None:
        # SQLAlchemy must know of the savepoint: a session whose flush fails rolls back to it.
        savepoint = connection.begin_nested()
        try:
            write.result = write.job(connection)
            savepoint.commit()
        except Exception as error:
            write.error = error
            if not self._sqlite(connection).in_transaction:  # A full disk undoes it all.
                raise
            savepoint.close()

    @staticmethod
    def _sqlite(connection: Connection) -> sqlite3.Connection:
        return cast("sqlite3.Connection", connection.connection.driver_connection)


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
