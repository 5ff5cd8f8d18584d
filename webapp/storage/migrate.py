"""Brings a database's schema up to date, once, however many processes start together."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock
from sqlalchemy import Connection, inspect, text

from webapp.config import ASSETS, SettingsError
from webapp.storage.base import create_custom_tables
from webapp.storage.database import Database

MIGRATIONS = ASSETS / "migrations"
_ADVISORY_LOCK = 0x676C6173


class SchemaError(SettingsError):
    """The database is not one that this version can use."""


def migrate(database: Database) -> None:
    """Also creates the tables that agents' own files have declared so far."""
    # A revision's id begins its file's name, so the usual start need not load Alembic.
    known = sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/[0-9]*.py"))
    with database.read() as connection:
        is_ready = _revision(connection) == known[-1] and (
            not database.is_sqlite or connection.scalar(text("PRAGMA journal_mode")) == "wal"
        )
    if not is_ready:
        with _alone(database) as connection:
            if (revision := _revision(connection)) not in (None, *known):
                raise SchemaError(
                    f"This database has schema {revision}, from a newer Glassdesk than this one, "
                    f"which knows {known[-1]}. Upgrade Glassdesk."
                )
            if revision != known[-1]:
                _upgrade(connection)
    create_custom_tables(database)


@contextmanager
def _alone(database: Database) -> Iterator[Connection]:
    """A transaction that no other process is migrating in."""
    if not database.is_sqlite:
        with database.transaction() as connection:
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})"))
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


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
