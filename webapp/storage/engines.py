"""How an engine and its connections are set up."""

import json
import sqlite3
from collections.abc import Callable
from typing import Any, cast

from sqlalchemy import URL, Connection, Engine, create_engine, event

from webapp.providers.text import clean_all, dump_json
from webapp.storage import postgres
from webapp.storage.words import searchable

BUSY_SECONDS = postgres.BUSY_SECONDS


def _as_json(value: object) -> str:
    text = dump_json(value)
    # PostgreSQL stores an escaped NUL, and then refuses to look inside that document.
    return (dump_json(clean_all(value)) if b"\\u0000" in text else text).decode()


def engine_options(url: URL) -> dict[str, Any]:
    options: dict[str, Any] = {
        "json_serializer": _as_json,
        "json_deserializer": json.loads,
        "pool_size": 16,
        "max_overflow": 64,
        "pool_use_lifo": True,
        "hide_parameters": True,  # An error in a log must not quote someone's message.
    }
    if url.get_backend_name() == "sqlite":
        # The driver then reads without a transaction, and takes the write lock before a change.
        options["connect_args"] = {"timeout": BUSY_SECONDS, "isolation_level": "IMMEDIATE"}
        return options
    return options | postgres.engine_options(url)


def new_engine(url: URL, **options: Any) -> Engine:
    return create_engine(url, **engine_options(url) | options)


def sqlite_of(connection: Connection) -> sqlite3.Connection:
    return cast("sqlite3.Connection", connection.connection.driver_connection)


def set_up_sqlite(engine: Engine) -> None:
    event.listen(engine, "connect", _on_connect)
    _use_one_savepoint(engine)


def _on_connect(connection: sqlite3.Connection, _: object) -> None:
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
