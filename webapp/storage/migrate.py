"""Brings a database's schema up to date, once, however many processes start together."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from sqlalchemy import Connection, inspect, text
from sqlalchemy.exc import DBAPIError

from webapp.config import ASSETS, SettingsError, writable
from webapp.storage import postgres
from webapp.storage.base import create_custom_tables
from webapp.storage.database import Database
from webapp.storage.sqlite_files import copy_database, put_in_place
from webapp.storage.urls import shown

log = logging.getLogger(__name__)
MIGRATIONS = ASSETS / "migrations"


class SchemaError(SettingsError):
    """The database is not one that this version can use."""


def known_revisions() -> list[str]:
    # A revision's id begins its file's name, so the usual start need not load Alembic.
    return sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/[0-9]*.py"))


def require_known(revision: str | None, what: str) -> None:
    known = known_revisions()
    if revision is None or revision in known:
        return
    if not revision.isdigit():
        raise SchemaError(f"{what} belongs to another program: its schema is {revision}.")
    raise SchemaError(
        f"{what} has schema {revision}, from a newer Glassdesk than this one, "
        f"which knows {known[-1]}. Upgrade Glassdesk."
    )


def migrate(database: Database, *, custom_tables: bool = True) -> None:
    """Also creates the tables that agents' own files have declared so far."""
    url = database.engine.url
    name = f"The database {shown(url)}"
    try:
        if database.is_sqlite:  # SQLite would open it for reading, and fail at the first chat.
            for suffix in ("", "-wal", "-shm"):
                writable(Path(f"{url.database}{suffix}"))
        _bring_up_to_date(database, name)
    except (DBAPIError, sqlite3.Error, OSError) as error:
        cause = getattr(error, "orig", error)
        damaged = getattr(cause, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CORRUPT")
        advice = " Check the path, or restore a backup." if damaged else ""
        raise SchemaError(f"{name} cannot be used: {str(cause).strip()}.{advice}") from error
    if custom_tables:
        create_custom_tables(database)


def _bring_up_to_date(database: Database, name: str) -> None:
    newest = known_revisions()[-1]
    with database.read() as connection:
        require_known(revision := revision_of(connection), name)
        if revision == newest and (
            not database.is_sqlite or connection.scalar(text("PRAGMA journal_mode")) == "wal"
        ):
            return
    with _alone(database) as connection:
        require_known(revision := revision_of(connection), name)
        if revision != newest:
            if database.is_sqlite and inspect(connection).get_table_names():
                _copy_aside(Path(str(database.engine.url.database)), newest)
            upgrade_to(connection, "head")


def _copy_aside(path: Path, revision: str) -> None:
    copy, unfinished = Path(f"{path}.before-{revision}"), Path(f"{path}.copying")
    try:
        copy_database(path, unfinished)
        put_in_place(unfinished, copy)
    finally:
        unfinished.unlink(missing_ok=True)
    log.warning("Upgrading the database. A copy of it as it was is in %s", copy)


@contextmanager
def _alone(database: Database) -> Iterator[Connection]:
    """A transaction that no other process is migrating in."""
    if not database.is_sqlite:
        with database.transaction() as connection:
            if (encoding := connection.scalar(text("SHOW server_encoding"))) != "UTF8":
                raise SchemaError(
                    f"The database's encoding is {encoding}. Create it with ENCODING 'UTF8'."
                )
            postgres.take_turn(connection, patient=True)
            yield connection
        return
    with FileLock(f"{database.engine.url.database}.migrating"), database.read() as connection:
        connection.detach()  # It must not go back to the pool with its foreign keys off.
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        # SQLite alters a table by copying it and dropping the old one, which would cascade.
        connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield connection
        connection.commit()


def revision_of(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def upgrade_to(connection: Connection, revision: str) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, revision)
