"""Brings a database's schema up to date, once, however many processes start together."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from filelock import FileLock
from sqlalchemy import Connection, inspect, text

from webapp.config import ASSETS
from webapp.storage.base import Base
from webapp.storage.database import Database

MIGRATIONS = ASSETS / "migrations"
_ADVISORY_LOCK = 0x676C6173


class SchemaError(Exception):
    """The database is not one that this version can use."""


def migrate(database: Database) -> None:
    # A revision's id begins its file's name, so the usual start need not load Alembic.
    known = sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/[0-9]*.py"))
    with database.read() as connection:
        if _revision(connection) == known[-1]:
            return
    with _file_lock(database):
        if database.is_sqlite:
            with database.read() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        with database.transaction() as connection:
            if not database.is_sqlite:
                connection.execute(text(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})"))
            if (revision := _revision(connection)) not in (None, *known):
                raise SchemaError(
                    f"This database has schema {revision}, from a newer Glassdesk than this one, "
                    f"which knows {known[-1]}. Upgrade Glassdesk."
                )
            _upgrade(connection)


def create_custom_tables(database: Database) -> None:
    """Create the tables that agents' own files declare. Existing ones are left as they are."""
    if tables := [t for t in Base.metadata.tables.values() if not t.info.get("built_in")]:
        database.write(lambda connection: Base.metadata.create_all(connection, tables))


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _file_lock(database: Database) -> AbstractContextManager[object]:
    path = database.engine.url.database
    return FileLock(Path(f"{path}.migrating")) if database.is_sqlite else nullcontext()


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
