"""Contexts: the threads that agents keep. A chat is one of them."""

import functools
import re
from datetime import datetime
from typing import Any, ClassVar, Self

from sqlalchemy import Connection, ForeignKey, Index, Select, Table, bindparam, func, or_, select
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.base import Json, Record, record_key
from webapp.storage.columns import Document, now
from webapp.storage.database import database
from webapp.storage.erasure import erase_contexts
from webapp.storage.generations import AgentGeneration, GenerationBase, GenerationQuery
from webapp.storage.messages import AgentMessage, MessageBase, MessageQuery
from webapp.storage.query import Query
from webapp.storage.statements import insert_row, run, update_row

TITLE_LENGTH = 80


class ContextQuery[C: ContextBase](Query[C]):
    def for_agent(self, name: str) -> Self:
        """By class name or by slug."""
        return self.where(or_(self.model.agent_name == name, self.model.agent == name))

    def for_action(self, name: str) -> Self:
        return self.where(action_name=name)

    def for_contextable(self, subject: object) -> Self:
        kind, key = record_key(subject)
        return self.where(contextable_type=kind, contextable_id=key)

    def with_trace(self, trace_id: str) -> Self:
        """Contexts in which any turn had this trace, not only the latest."""
        traced = select(self.model.generation_model.context_id).filter_by(trace_id=trace_id)
        return self.where(or_(self.model.trace_id == trace_id, self.model.id.in_(traced)))

    def recent(self) -> Self:
        return self.order_by(self.model.updated_at.desc(), self.model.id.desc())


class ContextBase(Record):
    __abstract__ = True
    message_model: ClassVar[type[MessageBase]]
    generation_model: ClassVar[type[GenerationBase]]

    updated_at: Mapped[datetime] = mapped_column(default=now)
    owner_id: Mapped[int | None] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"))
    contextable_type: Mapped[str | None]
    contextable_id: Mapped[str | None]
    agent_name: Mapped[str]
    agent: Mapped[str]  # Its slug.
    action_name: Mapped[str]
    name: Mapped[str]
    # Held by the context that `load` finds, so that two first turns at once make one thread.
    thread_key: Mapped[str | None] = mapped_column(unique=True)
    is_chat: Mapped[bool] = mapped_column(default=False)
    # Listed nowhere: an agent that ran as another's tool started it, or it is an unfinished fork.
    for_one_call: Mapped[bool] = mapped_column(default=False)
    title: Mapped[str] = mapped_column(default="")
    trace_id: Mapped[str | None]  # Of its latest turn.
    leaf_id: Mapped[int | None]  # The last message of the active branch.
    message_count: Mapped[int] = mapped_column(default=0)

    @classmethod
    def indexes(cls) -> tuple[Any, ...]:
        return (
            Index(None, "owner_id", "updated_at"),
            Index(None, "updated_at"),
            Index(None, "contextable_type", "contextable_id"),
        )

    @classmethod
    def select(cls) -> ContextQuery[Self]:
        return ContextQuery(cls)

    @classmethod
    def with_trace(cls, trace_id: str) -> ContextQuery[Self]:
        return cls.select().with_trace(trace_id)

    @property
    def is_built_in(self) -> bool:
        """A `context_id` in a run or in the ledger means the built-in table."""
        return isinstance(self, AgentContext)

    @property
    def address(self) -> str:
        """How a run refers to a context in a custom table."""
        return f"{self.__table__.name}:{self.id}"

    @property
    def messages(self) -> MessageQuery[MessageBase]:
        """The rows of every branch."""
        return self.message_model.select().where(context_id=self.id)

    @property
    def generations(self) -> GenerationQuery[GenerationBase]:
        return self.generation_model.select().where(context_id=self.id)

    @property
    def total_tokens(self) -> int:
        row = self.generation_model
        total = select(func.sum(row.input_tokens + row.output_tokens)).filter_by(context_id=self.id)
        with database().read() as connection:
            return int(connection.scalar(total) or 0)

    def tip(self, connection: Connection, *, lock: bool = False) -> tuple[int | None, int]:
        """The leaf and the message count as they are now, whatever this record remembers."""
        rows = run(connection, _tip(self.__table__, lock), {"id": self.id})
        if not rows:
            raise LookupError(f"Context {self.id} has been deleted.")
        return rows[0][0], rows[0][1]

    def append(self, connection: Connection, rows: list[Json], **changes: Any) -> None:
        """Add messages to the active branch, or under the first one's own `parent_id`.

        Each row gets its `id` and `parent_id`.
        """
        leaf, count = self.tip(connection, lock=True)
        leaf = rows[0].get("parent_id", leaf)
        for row in rows:
            count += 1
            row.update(context_id=self.id, seq=count, parent_id=leaf)
            row["id"] = leaf = insert_row(connection, self.message_model, row)
        changes |= {"leaf_id": leaf, "message_count": count, "updated_at": now()}
        update_row(connection, type(self), self.id, changes)

    def delete(self) -> None:
        """With its turns, and the threads that agents started as their tools. The ledger stays."""
        database().write(lambda connection: erase_contexts(connection, type(self), [self.id]))


class AgentContext(ContextBase):
    message_model = AgentMessage
    generation_model = AgentGeneration

    # What a person does with a chat.
    model: Mapped[str | None]  # Chosen in place of the agent's own.
    read_at: Mapped[datetime | None]
    pinned: Mapped[bool] = mapped_column(default=False)
    archived: Mapped[bool] = mapped_column(default=False)
    tags: Mapped[list[str] | None] = mapped_column(Document)

    @property
    def unread(self) -> bool:
        return self.read_at is None or self.read_at < self.updated_at


def context_at(connection: Connection, address: str) -> ContextBase | None:
    """`None` if it has been deleted, or if this process has not loaded its model."""
    name, _, context_id = address.rpartition(":")
    table = ContextBase.metadata.tables.get(name)
    for mapper in ContextBase.registry.mappers:
        if mapper.local_table is table and hasattr(mapper.class_, "message_model"):
            with database().session(connection) as session:
                return session.get(mapper.class_, int(context_id))
    return None


@functools.cache
def _tip(table: Table, lock: bool) -> Select[*tuple[Any, ...]]:
    found = select(table.c.leaf_id, table.c.message_count).where(table.c.id == bindparam("id"))
    # The weaker lock lets another turn's new rows go on referring to this context.
    return found.with_for_update(key_share=True) if lock else found


def title_from(message: str) -> str:
    words = re.sub(r"\s+", " ", message.strip()[: TITLE_LENGTH * 4])
    return words if len(words) <= TITLE_LENGTH else words[: TITLE_LENGTH - 1].rstrip() + "…"
