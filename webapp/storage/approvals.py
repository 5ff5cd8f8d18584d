"""Tool calls that wait for a person, and the end of whatever a run leaves open."""

from datetime import datetime

from sqlalchemy import Connection, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.base import Json, Record
from webapp.storage.columns import Document, now
from webapp.storage.contexts import ContextBase
from webapp.storage.messages import OPEN
from webapp.storage.spans import Span


class Approval(Record):
    """`allowed` is `None` until a person decides, and stays so if the run ends first."""

    run_id: Mapped[int] = mapped_column(ForeignKey("agent_runs.id", ondelete="CASCADE"), index=True)
    span_id: Mapped[int]
    call_id: Mapped[str]
    name: Mapped[str]
    arguments: Mapped[Json] = mapped_column(Document)
    allowed: Mapped[bool | None]
    decided_at: Mapped[datetime | None]
    decided_by: Mapped[int | None] = mapped_column(ForeignKey("users.id", ondelete="SET NULL"))


def close_open_steps(connection: Connection, run_id: int, context: ContextBase | None) -> None:
    """Mark as cancelled whatever a run had begun or was waiting for."""
    spans = Span.__table__.update().filter_by(run_id=run_id, status="started", by_hand=False)
    connection.execute(spans, {"status": "cancelled"})
    approvals = Approval.__table__.update().filter_by(run_id=run_id, decided_at=None)
    connection.execute(approvals, {"decided_at": now()})
    if context:
        messages = context.message_model.__table__
        calls = messages.update().filter_by(context_id=context.id, run_id=run_id)
        connection.execute(calls.where(messages.c.status.in_(OPEN)), {"status": "cancelled"})
