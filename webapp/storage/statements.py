"""The statements that a turn runs by the dozen, compiled once and sent straight to the driver.

SQLAlchemy still writes the SQL and converts the values. Its set-up for each execution takes several
times as long as SQLite's work, and here it would be spent holding the write lock.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import (
    ClauseElement,
    Connection,
    Dialect,
    Insert,
    Select,
    Table,
    Update,
    bindparam,
    select,
)
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import make_transient_to_detached
from sqlalchemy.sql.compiler import SQLCompiler

from webapp.storage.base import Json, Record
from webapp.storage.columns import MAX_ID
from webapp.storage.postgres import hide_values

Convert = Callable[[Any], Any] | None


class _Prepared(NamedTuple):
    sql: str
    positional: bool
    # Each parameter's name, its conversion, and a function for its value when none is given.
    parameters: list[tuple[str, Convert, Callable[[], Any]]]


@functools.lru_cache(maxsize=512)
def _prepare(statement: ClauseElement, names: tuple[str, ...], dialect: Dialect) -> _Prepared:
    compiled = statement.compile(dialect=dialect, column_keys=list(names))
    assert isinstance(compiled, SQLCompiler)
    defaults: Json = {column.key: column.default for column in compiled.insert_prefetch}

    def fallback(name: str) -> Callable[[], Any]:
        if (default := defaults.get(name)) is None:
            return lambda: compiled.binds[name].value
        return functools.partial(default.arg, None) if default.is_callable else lambda: default.arg

    parameters: list[tuple[str, Convert, Callable[[], Any]]] = [
        (
            name,
            compiled.binds[name].type.dialect_impl(dialect).bind_processor(dialect),
            fallback(name),
        )
        for name in compiled.positiontup or compiled.bind_names.values()
    ]
    return _Prepared(compiled.string, bool(compiled.positional), parameters)


@functools.lru_cache(maxsize=512)
def _readers(statement: Any, kinds: tuple[Any, ...], dialect: Dialect) -> list[Convert]:
    columns = zip(statement.exported_columns, kinds, strict=True)
    return [c.type.dialect_impl(dialect).result_processor(dialect, kind) for c, kind in columns]


def run(connection: Connection, statement: ClauseElement, values: Json) -> list[Any]:
    """Run a statement that is built once, and return its rows, if any."""
    dialect = connection.dialect
    sql, positional, parameters = _prepare(statement, tuple(values), dialect)
    bound = []
    for name, convert, fallback in parameters:
        value = values[name] if name in values else fallback()
        bound.append(convert(value) if convert else value)
    cursor = connection.connection.cursor()
    try:
        names = (parameter[0] for parameter in parameters)
        cursor.execute(sql, bound if positional else dict(zip(names, bound, strict=True)))
        rows = cursor.fetchall() if cursor.description else []
    except dialect.loaded_dbapi.Error as error:
        hide_values(error)
        base = dialect.loaded_dbapi.Error
        raise DBAPIError.instance(sql, None, error, base, True, dialect=dialect) from error
    if not rows:
        return []
    kinds: tuple[Any, ...] = tuple(column[1] for column in cursor.description)
    readers = _readers(statement, kinds, dialect)
    return [[read(v) if read else v for read, v in zip(readers, row, strict=True)] for row in rows]


@functools.cache
def _select(model: type[Record]) -> Select[*tuple[Any, ...]]:
    columns = (each.columns[0] for each in model.__mapper__.column_attrs if not each.deferred)
    return select(*columns).where(model.__table__.c.id == bindparam("row_id"))


@functools.cache
def _insert(table: Table) -> Insert:
    return table.insert().returning(table.c.id)


@functools.cache
def _update(table: Table) -> Update:
    return table.update().where(table.c.id == bindparam("row_id"))


def read_record[R: Record](connection: Connection, model: type[R], row_id: int) -> R | None:
    """As `find`, without a session. It is for our own models, which have nothing but columns."""
    statement = _select(model)
    if not (0 < row_id <= MAX_ID and (rows := run(connection, statement, {"row_id": row_id}))):
        return None
    vars(record := model()).update(zip(statement.selected_columns.keys(), rows[0], strict=True))
    make_transient_to_detached(record)
    return record


def insert_row(connection: Connection, model: type[Record], values: Json) -> int:
    return int(run(connection, _insert(model.__table__), values)[0][0])


def update_row(connection: Connection, model: type[Record], row_id: int, values: Json) -> None:
    run(connection, _update(model.__table__), {**values, "row_id": row_id})
