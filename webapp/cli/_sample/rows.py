"""Inserts rows by the million: values go to the driver as they are stored, with ids of our own."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, func, select, text

from webapp.providers.text import dump_json
from webapp.storage import (
    AgentContext,
    AgentGeneration,
    AgentMessage,
    AgentRun,
    Approval,
    LedgerEntry,
    Record,
    Span,
)
from webapp.storage.base import Json

MS = 1000  # Times are stored in microseconds.
SECOND = 1000 * MS


def document(value: Any) -> str:
    return dump_json(value).decode()


def moment(stored: int) -> datetime:
    return datetime.fromtimestamp(stored / SECOND, UTC)


class Rows:
    def __init__(self, connection: Connection, model: type[Record]) -> None:
        self._connection, self._table = connection, model.__table__
        self._is_sqlite = connection.dialect.name == "sqlite"
        self._blank: Json = {c.name: _default(c.default) for c in self._table.columns}
        self._last_id = self._last_used_id()
        self.waiting: list[Json] = []

    def add(self, **values: Any) -> Json:
        """The row, which may still be changed until it is stored."""
        self._last_id += 1
        row = self._blank | values
        row["id"] = self._last_id
        self.waiting.append(row)
        return row

    def store(self) -> None:
        if not self.waiting:
            return
        names = ", ".join(f'"{name}"' for name in self._blank)
        marks = ", ".join(["?" if self._is_sqlite else "%s"] * len(self._blank))
        self._connection.exec_driver_sql(
            f"INSERT INTO {self._table.name} ({names}) VALUES ({marks})",
            [tuple(row.values()) for row in self.waiting],
        )
        if not self._is_sqlite:
            self._connection.execute(select(func.setval(self._sequence(), self._last_id)))

    def _sequence(self) -> Any:
        return func.pg_get_serial_sequence(self._table.name, "id")

    def _last_used_id(self) -> int:
        """Deleted rows count too, since ledger rows may still name them."""
        if not self._is_sqlite:
            return int(self._connection.execute(select(func.nextval(self._sequence()))).one()[0])
        last = text("SELECT seq FROM sqlite_sequence WHERE name = :name")
        return self._connection.scalar(last, {"name": self._table.name}) or 0


def _default(default: Any) -> Any:
    return default.arg if default is not None and default.is_scalar else None


class Tables:
    """One transaction's rows."""

    def __init__(self, connection: Connection) -> None:
        # In the order that their foreign keys need.
        self.contexts = Rows(connection, AgentContext)
        self.runs = Rows(connection, AgentRun)
        self.messages = Rows(connection, AgentMessage)
        self.ledger = Rows(connection, LedgerEntry)
        self.generations = Rows(connection, AgentGeneration)
        self.spans = Rows(connection, Span)
        self.approvals = Rows(connection, Approval)

    def store(self) -> None:
        for rows in vars(self).values():
            rows.store()
