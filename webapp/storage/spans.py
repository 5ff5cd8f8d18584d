"""The timed steps of a run: model calls, tool calls, waits, and events added by hand."""

from collections.abc import Iterator
from typing import Any, Self

from sqlalchemy import ForeignKey, Index, text
from sqlalchemy.orm import Mapped, mapped_column

from webapp.providers.text import clean
from webapp.storage.base import Json, Record
from webapp.storage.columns import Document
from webapp.storage.query import Query

EVENT_DETAIL_BYTES = 1200
IS_TOOL_CALL = text("kind = 'tool' AND NOT by_hand")


def event_detail(text: str | None) -> str | None:
    start = text and clean(text[:EVENT_DETAIL_BYTES]).encode()[:EVENT_DETAIL_BYTES]
    return start.decode(errors="ignore") if start else text


class Span(Record):
    run_id: Mapped[int] = mapped_column(ForeignKey("agent_runs.id", ondelete="CASCADE"), index=True)
    trace_id: Mapped[str]
    kind: Mapped[str]  # `model`, `tool`, `approval`, or a caller's own word.
    label: Mapped[str]
    eid: Mapped[str | None]
    # `started`, then `done`, `error`, `denied` or `cancelled`.
    status: Mapped[str]
    # A step of a turn is one row, changed when it ends. An event added by hand is never changed.
    by_hand: Mapped[bool] = mapped_column(default=False)
    duration_ms: Mapped[float | None]
    ledger_id: Mapped[int | None]
    message_id: Mapped[int | None]
    cached: Mapped[bool] = mapped_column(default=False)
    attributes: Mapped[Json | None] = mapped_column(Document)
    detail: Mapped[str | None]  # A tool's arguments as the model wrote them.
    outcome: Mapped[str | None]  # The start of its result, or the error.

    @classmethod
    def indexes(cls) -> tuple[Any, ...]:
        calls: dict[str, Any] = {"sqlite_where": IS_TOOL_CALL, "postgresql_where": IS_TOOL_CALL}
        return (
            Index("ix_spans_calls_by_time", "created_at", **calls),
            Index("ix_spans_calls_by_tool", "label", "run_id", "created_at", **calls),
        )

    @classmethod
    def with_trace(cls, trace_id: str) -> Query[Self]:
        return cls.select().where(trace_id=trace_id)

    def events(self) -> Iterator[Json]:
        if self.by_hand:
            yield self._event(self.status, self.detail, self.duration_ms)
            return
        yield self._event("started", self.detail, None)
        if self.status != "started":
            ending = "done" if self.status == "done" else "error"
            yield self._event(ending, self.outcome, self.duration_ms)

    def _event(self, status: str, detail: str | None, duration_ms: float | None) -> Json:
        return {
            "kind": self.kind,
            "label": self.label,
            "eid": self.eid,
            "status": status,
            "detail": event_detail(detail),
            "duration_ms": duration_ms,
            "at": self.created_at.isoformat(),
        }
