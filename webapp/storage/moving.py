"""Whole installations: from an SQLite file into PostgreSQL, and from PostgreSQL into a file."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, text
from sqlalchemy.exc import DBAPIError

from webapp.storage import postgres
from webapp.storage.copying import Copied, CopyError, copy_tables, tables_with_data
from webapp.storage.database import Database
from webapp.storage.engines import new_engine
from webapp.storage.migrate import migrate, require_known, revision_of, upgrade_to
from webapp.storage.urls import shown

_OTHERS = text(
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
    "AND application_name = 'glassdesk' AND pid != pg_backend_pid()"
)


@contextmanager
def _opened(where: URL | Path) -> Iterator[Database]:
    url = URL.create("sqlite", database=str(where)) if isinstance(where, Path) else where
    opened = Database(new_engine(url))
    try:
        yield opened
    except (DBAPIError, opened.engine.dialect.loaded_dbapi.Error) as error:
        cause = getattr(error, "orig", error)
        if not isinstance(cause, opened.engine.dialect.loaded_dbapi.Error):
            raise
        raise CopyError(f"Nothing was copied. {shown(url)} says: {str(cause).strip()}") from None
    finally:
        opened.engine.dispose()


def holds_data(url: URL) -> bool:
    """It raises if a Glassdesk process, on any machine, is connected."""
    with _opened(url) as database, database.read() as connection:
        deadline = time.monotonic() + 1  # One that has just stopped is listed a moment longer.
        while connection.scalar(_OTHERS):
            if time.monotonic() > deadline:
                raise CopyError(f"Glassdesk is connected to {shown(url)}. Stop it first.")
            time.sleep(0.05)
        return bool(tables_with_data(connection))


def into_postgres(file: Path, url: URL, *, replace: bool = False) -> Copied:
    """In one transaction. Both are brought to this version's schema first."""
    with _opened(file) as sqlite, _opened(url) as server:
        migrate(sqlite, custom_tables=False)
        sqlite.engine.dispose()
        with sqlite.read() as source:
            try:  # What a script wrote during the copy would be left behind.
                source.exec_driver_sql("PRAGMA busy_timeout = 1000")
                source.exec_driver_sql("PRAGMA locking_mode = EXCLUSIVE")
                source.exec_driver_sql("BEGIN EXCLUSIVE")
            except DBAPIError as error:
                if getattr(error.orig, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
                raise CopyError(f"Another program has {file} open. Stop it first.") from None
            migrate(server, custom_tables=False)
            with server.transaction() as target:
                postgres.take_turn(target, patient=True)
                return copy_tables(source, target, replace=replace)


def into_file(url: URL, file: Path) -> Copied:
    """One moment of the database, at the revision that it has. Writers carry on meanwhile."""
    file.touch(mode=0o600, exist_ok=False)
    with _opened(url) as server, _opened(file) as sqlite, server.snapshot() as source:
        if (revision := revision_of(source)) is None:
            raise CopyError(f"{shown(url)} is not a Glassdesk database.")
        require_known(revision, f"The database {shown(url)}")
        with sqlite.read() as target:
            # Rows come in no order, so one may refer to another that is still to come.
            target.exec_driver_sql("PRAGMA foreign_keys = OFF")
            target.exec_driver_sql("BEGIN")
            upgrade_to(target, revision)
            copied = copy_tables(source, target)
            target.commit()
            return copied
