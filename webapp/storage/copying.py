"""Copies every table between SQLite and PostgreSQL, a few rows at a time, and checks the copy.

Rows travel as the drivers give them. Each side builds its own search index and packed blocks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from sqlalchemy import Connection, MetaData, Table, event, func, inspect, select, text, types

from webapp.config import SettingsError
from webapp.storage.base import Base
from webapp.storage.postgres_search import index_waiting

_NOT_COPIED = ("alembic_version", "message_search", "packed_blocks", "packed_changes")
# A server that was merely started may have written to these.
_HOUSEKEEPING = ("admin_settings", "budget_tallies")
_SAME_ON_BOTH = (
    *(types.Boolean, types.Float, types.LargeBinary, types.JSON),
    *(types.DateTime, types.Date, types.Time),
)
_MODULUS = 1_000_000_007  # A sum of times in microseconds would overflow.


class CopyError(SettingsError):
    """Nothing was copied. The message says why."""


@dataclass(frozen=True, slots=True)
class Copied:
    rows: dict[str, int]  # By table.
    tokens: int
    cost_nano: int


def tables_with_data(connection: Connection) -> list[str]:
    """Of Glassdesk's own tables. Another program may keep its tables in the same database."""
    ours = (name for name in _table_names(connection) if name in Base.metadata.tables)
    return [name for name in ours if name not in _HOUSEKEEPING and _has_rows(connection, name)]


def copy_tables(source: Connection, target: Connection, *, replace: bool = False) -> Copied:
    """Both have the same revision, and each is in a transaction that nothing else can disturb."""
    to_postgres = target.dialect.name == "postgresql"
    postgres = target if to_postgres else source
    postgres.exec_driver_sql(
        "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0; "
        "SET LOCAL TIME ZONE 'UTC'; SET LOCAL DateStyle = ISO"
    )
    tables = _reflected(source)
    for table in tables:
        # A model knows what SQLite's schema does not: that CHAR(32) stands for a UUID, say.
        declared = Base.metadata.tables.get(table.name) if to_postgres else None
        (table if declared is None else declared).create(target, checkfirst=True)
    if to_postgres:
        _empty(target, tables, replace=replace)
    rows = {}
    for table in tables:
        (_to_postgres if to_postgres else _to_sqlite)(source, target, table)
        _carry_last_id(source, target, table)
        if (found := _totals(target, table)) != _totals(source, table):
            raise CopyError(f"The copy of the table {table.name} differs from the original.")
        rows[table.name] = found[0]
    if to_postgres:
        index_waiting(target)
        names = [_quoted(name) for name in (*rows, "message_search")]
        target.exec_driver_sql(f"ANALYZE {', '.join(names)}")
    if (spent := _spent(target)) != _spent(source):
        raise CopyError("The copy of the ledger does not add up to the original's totals.")
    return Copied(rows, *spent)


def _table_names(connection: Connection) -> list[str]:
    names = inspect(connection).get_table_names()
    return [name for name in names if not name.startswith(_NOT_COPIED)]


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _has_rows(connection: Connection, name: str) -> bool:
    return bool(connection.scalar(text(f"SELECT 1 FROM {_quoted(name)} LIMIT 1")))


def _reflected(source: Connection) -> Sequence[Table]:
    """As they are stored, in types that both databases have, and with parents first."""
    metadata, from_sqlite = MetaData(), source.dialect.name == "sqlite"

    @event.listens_for(metadata, "column_reflect")
    def portable(_: object, __: object, column: dict[str, Any]) -> None:
        kind = column["type"]
        column["info"] = {"is_uuid": isinstance(kind, types.Uuid)}
        if isinstance(kind, types.Integer):
            column["type"] = types.BigInteger().with_variant(types.Integer(), "sqlite")
        elif same := next((t for t in _SAME_ON_BOTH if isinstance(kind, t)), None):
            column["type"] = same()
        elif from_sqlite and isinstance(kind, types.Numeric):
            column["type"] = types.Numeric()
        else:  # Decimals from PostgreSQL too, since SQLite would round them.
            column["type"] = types.Text()
        if not from_sqlite:  # They are written in its own dialect.
            column["default"] = None
            column.pop("identity", None)
            column.pop("computed", None)

    metadata.reflect(source, only=_table_names(source))
    for table in metadata.tables.values():
        table.dialect_options["sqlite"]["autoincrement"] = table.autoincrement_column is not None
        for index in list(table.indexes):
            if from_sqlite:
                where = index.dialect_options["sqlite"]["where"]
                index.dialect_options["postgresql"]["where"] = where
            elif index.dialect_options["postgresql"]["where"] is not None:
                table.indexes.remove(index)
        if not from_sqlite:
            table.constraints -= {c for c in table.constraints if hasattr(c, "sqltext")}
    return metadata.sorted_tables


def _empty(target: Connection, tables: Sequence[Table], *, replace: bool) -> None:
    names = [table.name for table in tables]
    if not replace:
        held = [n for n in names if n not in _HOUSEKEEPING and _has_rows(target, n)]
        if held:
            raise CopyError(f"The PostgreSQL database already holds data, in {', '.join(held)}.")
    target.exec_driver_sql(f"TRUNCATE {', '.join(_quoted(n) for n in names)} CASCADE")


def _driver(connection: Connection) -> Any:
    return connection.connection.driver_connection


def _to_postgres(source: Connection, target: Connection, table: Table) -> None:
    name = _quoted(table.name)
    columns = ", ".join(_quoted(column.name) for column in table.c)
    declared = Base.metadata.tables.get(table.name)
    rows: Iterator[Sequence[Any]] = _driver(source).execute(f"SELECT {columns} FROM {name}")
    if declared is None or not declared.info.get("built_in"):  # Ours never hold a NUL.
        rows = ([v.replace("\0", "") if isinstance(v, str) else v for v in row] for row in rows)
    with _driver(target).cursor().copy(f"COPY {name} ({columns}) FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


def _to_sqlite(source: Connection, target: Connection, table: Table) -> None:
    name = _quoted(table.name)
    columns = [_quoted(column.name) for column in table.c]
    values = ", ".join(map(_as_sqlite_keeps_it, columns, table.c, strict=True))
    marks = ", ".join("?" * len(columns))
    with _driver(source).cursor() as cursor:
        _driver(target).executemany(
            f"INSERT INTO {name} ({', '.join(columns)}) VALUES ({marks})",
            cursor.stream(f"SELECT {values} FROM {name}"),
        )


def _as_sqlite_keeps_it(name: str, column: Any) -> str:
    if isinstance(column.type, types.Integer | types.Boolean | types.Float | types.LargeBinary):
        return name
    if isinstance(column.type, types.DateTime):
        return f"to_char({name}, 'YYYY-MM-DD HH24:MI:SS.US')"
    return f"replace({name}::text, '-', '')" if column.info["is_uuid"] else f"{name}::text"


def _carry_last_id(source: Connection, target: Connection, table: Table) -> None:
    """Deleted rows count too: the ledger may still name them."""
    if (key := table.autoincrement_column) is None:
        return
    to_postgres = target.dialect.name == "postgresql"
    serial = func.pg_get_serial_sequence(_quoted(table.name), key.name)
    if (sequence := (target if to_postgres else source).scalar(select(serial))) is None:
        return
    named = {"name": table.name}
    if to_postgres:
        used = source.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = :name"), named)
    else:
        used = source.scalar(text(f"SELECT last_value FROM {sequence} WHERE is_called"))
    if (last := max(used or 0, source.scalar(select(func.max(key))) or 0)) < 1:
        return
    if to_postgres:
        target.execute(select(func.setval(sequence, last)))
    else:
        target.execute(text("DELETE FROM sqlite_sequence WHERE name = :name"), named)
        target.execute(text(f"INSERT INTO sqlite_sequence VALUES (:name, {last:d})"), named)


def _totals(connection: Connection, table: Table) -> list[int]:
    """The number of rows, of values in each column, and the sum of each column of integers."""
    counts = [func.count(), *(func.count(column) for column in table.c)]
    sums = [func.sum(c % _MODULUS) for c in table.c if isinstance(c.type, types.Integer)]
    return [int(total or 0) for total in connection.execute(select(*counts, *sums)).one()]


def _spent(connection: Connection) -> tuple[int, int]:
    totals = text("SELECT sum(input_tokens + output_tokens), sum(cost_nano) FROM ledger")
    return cast("tuple[int, int]", tuple(int(n or 0) for n in connection.execute(totals).one()))
