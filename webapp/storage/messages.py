"""Messages. Each has a parent, so a context is a tree and its history is one branch."""

import functools
import json
from collections.abc import Sequence
from typing import Any, Self

from sqlalchemy import CTE, Connection, ForeignKey, Index, Select, Table, bindparam, select
from sqlalchemy.orm import Mapped, mapped_column

from webapp.providers.exchange import Message
from webapp.storage.base import Json, Record
from webapp.storage.columns import Document
from webapp.storage.query import Query

OPEN = ("running", "waiting")  # A tool row whose content may still change.


class MessageQuery[M: MessageBase](Query[M]):
    def user_messages(self) -> Self:
        return self.where(role="user")

    def assistant_messages(self) -> Self:
        return self.where(role="assistant")

    def tool_messages(self) -> Self:
        return self.where(role="tool")


class MessageBase(Record):
    __abstract__ = True

    context_id: Mapped[int]
    seq: Mapped[int]
    parent_id: Mapped[int | None]
    run_id: Mapped[int | None]
    generation_id: Mapped[int | None]
    role: Mapped[str]
    # A reply is `done` or `partial`. A tool row is written before its tool runs, as `running` or
    # `waiting`, and ends as `done`, `error`, `denied` or `cancelled`.
    status: Mapped[str] = mapped_column(default="done")
    tool_call_id: Mapped[str | None]
    tool_name: Mapped[str | None]
    duration_ms: Mapped[int | None]
    tool_arguments: Mapped[Json | None] = mapped_column(Document)
    tool_calls: Mapped[list[Json] | None] = mapped_column(Document)
    details: Mapped[Json | None] = mapped_column(Document)  # For the page; never sent.
    replay: Mapped[Json | None] = mapped_column(Document)
    files: Mapped[list[Json] | None] = mapped_column(Document)  # Labels of attachments.
    content: Mapped[str] = mapped_column(default="")

    @classmethod
    def indexes(cls) -> tuple[Any, ...]:
        return (Index(None, "context_id", "seq", unique=True),)

    @classmethod
    def select(cls) -> MessageQuery[Self]:
        return MessageQuery(cls)

    @property
    def tool_result(self) -> Any:
        """A tool row's content as the value that the tool returned."""
        try:
            return json.loads(self.content)
        except ValueError:
            return self.content


class AgentMessage(MessageBase):
    context_id: Mapped[int] = mapped_column(ForeignKey("agent_contexts.id", ondelete="CASCADE"))


class StoredMessage(Message):
    """A message that knows its row, so that a request can refer to it and not copy it."""

    table = ""
    id = 0
    parent_id: int | None = None
    files: list[Json] | None = None  # Their contents are added as a request is sent.
    _stored: Json = {}

    def remember(
        self, table: str, row_id: int, parent_id: int | None, *, settled: bool = True
    ) -> None:
        self.table, self.id, self.parent_id = table, row_id, parent_id
        self._stored = dict(self) if settled else {}

    @property
    def is_as_stored(self) -> bool:
        """False before it is saved, while its row may change, and after a caller has edited it."""
        return self._stored == self


def branch(table: Table) -> CTE:
    """Ids from `:leaf` up through its ancestors, down to id `:root`. Parents have lower ids."""
    walk = select(table.c.id, table.c.parent_id).where(table.c.id == bindparam("leaf"))
    found = walk.cte("branch", recursive=True)
    return found.union_all(
        select(table.c.id, table.c.parent_id).where(
            table.c.id == found.c.parent_id, table.c.id >= bindparam("root")
        )
    )


@functools.cache
def _history(table: Table) -> Select[*tuple[Any, ...]]:
    names = ("id", "parent_id", "role", "content", "tool_call_id", "tool_calls", "replay", "status")
    on_branch = table.c.id.in_(select(branch(table).c.id))
    columns = (table.c[name] for name in (*names, "files"))
    return select(*columns).where(on_branch).order_by(table.c.id)


def read_branch(
    connection: Connection, table: Table, leaf_id: int | None, root_id: int = 0
) -> Sequence[StoredMessage]:
    if leaf_id is None:
        return []
    messages = []
    rows = connection.execute(_history(table), {"leaf": leaf_id, "root": root_id}).all()
    for row_id, parent_id, role, content, call_id, calls, replay, status, files in rows:
        message = StoredMessage(role=role, content=content)
        if call_id is not None:
            message["tool_call_id"] = call_id
        if calls:
            message["tool_calls"] = calls
        message.replay = replay
        if files:
            message.files = files
        message.remember(table.name, row_id, parent_id, settled=status not in OPEN)
        messages.append(message)
    return messages
