"""Runs: one row for each turn, or for any other work that a caller wants on record."""

import functools
import secrets
from datetime import datetime
from decimal import Decimal
from typing import Any, Self

from sqlalchemy import (
    Connection,
    ForeignKey,
    Index,
    Update,
    bindparam,
    case,
    func,
    or_,
    select,
    text,
)
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage import cohorts, statements
from webapp.storage.approvals import close_open_steps
from webapp.storage.base import Json, Record, record_key, slug_of
from webapp.storage.columns import Document, Id, now, to_dollars
from webapp.storage.contexts import AgentContext, ContextBase, context_at
from webapp.storage.database import database
from webapp.storage.erasure import erase_runs
from webapp.storage.ledger import LedgerEntry
from webapp.storage.query import Query
from webapp.storage.spans import Span, event_detail
from webapp.storage.statements import update_row

UNFINISHED = ("pending", "running", "waiting")
FINISHED = ("complete", "failed", "cancelled", "interrupted")
_HOLDS_ITS_CHAT = text("in_chat AND status != 'pending' AND finished_at IS NULL")
_BY_VERSION = ("agent", "purpose", "version_digest", "created_at", "owner_id")
_IS_CUSTOM = text("custom_context IS NOT NULL")
TRIALS = ("replay", "judge")  # The purposes of runs that try an agent out.
IS_TRIAL = text(f"purpose IN {TRIALS}")  # Written out, so that its index is used.
_HAS_SOURCE = text("source_id IS NOT NULL")
_IS_UNFINISHED = text("finished_at IS NULL")


def new_trace_id() -> str:
    return secrets.token_hex(16)


class RunQuery(Query["AgentRun"]):
    def for_agent(self, name: str) -> Self:
        """By class name or by slug."""
        return self.where(or_(AgentRun.agent_name == name, AgentRun.agent == name))

    def for_action(self, name: str) -> Self:
        return self.where(action_name=name)

    def for_runnable(self, subject: object) -> Self:
        kind, key = record_key(subject)
        return self.where(runnable_type=kind, runnable_id=key)

    def with_status(self, *statuses: str) -> Self:
        return self.where(AgentRun.status.in_(statuses))

    def with_trace(self, trace_id: str) -> Self:
        return self.where(trace_id=trace_id)

    def in_cohort(self, digest: str) -> Self:
        return self.where(instructions_digest=digest)


class AgentRun(Record):
    owner_id: Mapped[int | None] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"))
    context_id: Mapped[int | None] = mapped_column(
        ForeignKey("agent_contexts.id", ondelete="CASCADE"), index=True
    )
    custom_context: Mapped[str | None]  # In place of `context_id`: a `ContextBase.address`.
    in_chat: Mapped[bool] = mapped_column(default=False)
    # For an agent that ran as a tool: the outermost run, and the span of the call.
    turn_id: Mapped[int | None] = mapped_column(
        ForeignKey("agent_runs.id", ondelete="CASCADE"), index=True
    )
    parent_span_id: Mapped[int | None]
    # As in the ledger: `reply`, `title`, `replay` or `judge`. Only `reply` is an agent's real
    # traffic. A replay has the agent's slug, belongs to whoever asked for it, and has no context.
    purpose: Mapped[str] = mapped_column(default="reply")
    # The turn that a replay reruns, or the replay that a judge reads. A test case's has none.
    source_id: Mapped[int | None] = mapped_column(ForeignKey("agent_runs.id", ondelete="CASCADE"))
    runnable_type: Mapped[str | None]
    runnable_id: Mapped[str | None]
    agent_name: Mapped[str]
    agent: Mapped[str]  # Its slug.
    action_name: Mapped[str]
    model: Mapped[str | None]
    trace_id: Mapped[str] = mapped_column(default=new_trace_id, index=True)
    instructions_digest: Mapped[str | None] = mapped_column(index=True)
    version_digest: Mapped[str | None] = mapped_column(index=True)

    status: Mapped[str] = mapped_column(default="pending")
    error_kind: Mapped[str | None]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]
    first_token_ms: Mapped[int | None]
    lease_expires_at: Mapped[datetime | None]
    seat_until: Mapped[datetime | None]  # Its place among the turns that several workers share.
    stop_requested: Mapped[bool] = mapped_column(default=False)

    # Sums of the ledger's rows, kept here so that lists need not add them up.
    input_tokens: Mapped[int] = mapped_column(default=0)
    output_tokens: Mapped[int] = mapped_column(default=0)
    cost_nano: Mapped[int] = mapped_column(default=0)
    generation_count: Mapped[int] = mapped_column(default=0)
    unpriced_count: Mapped[int] = mapped_column(default=0)
    estimated_count: Mapped[int] = mapped_column(default=0)

    rating: Mapped[int | None]  # The owner's thumbs: 1 or -1.
    comment: Mapped[str | None]

    files: Mapped[list[Json] | None] = mapped_column(Document)  # Labels of its question's files.
    client_id: Mapped[str | None]  # Set when a browser sent it. Sending it again changes nothing.
    stream_id: Mapped[str | None]
    question_id: Mapped[int | None]
    leaf_id: Mapped[int | None]  # The last message of this turn.
    seq: Mapped[int] = mapped_column(default=0)  # The last event that the stored state includes.
    notices: Mapped[list[str] | None] = mapped_column(Document)
    error: Mapped[str | None]
    input_prompt: Mapped[str | None]
    input_params: Mapped[Json | None] = mapped_column(Document)
    output: Mapped[str | None]
    partial: Mapped[Json | None] = mapped_column(Document)  # What is streaming, as of `seq`.
    paused: Mapped[Json | None] = mapped_column(Document, deferred=True, deferred_raiseload=True)

    @classmethod
    def indexes(cls) -> tuple[Any, ...]:
        return (
            Index(  # It holds all that lists filter by.
                "ix_agent_runs_by_time",
                *("created_at", "turn_id", "purpose", "status", "owner_id", "agent", "model"),
                "error_kind",
            ),
            Index(None, "owner_id", "created_at"),
            Index(None, "owner_id", "client_id", unique=True),
            Index("ix_agent_runs_versions", *_BY_VERSION),
            Index(None, "purpose", sqlite_where=IS_TRIAL, postgresql_where=IS_TRIAL),
            Index(None, "source_id", sqlite_where=_HAS_SOURCE, postgresql_where=_HAS_SOURCE),
            Index(None, "custom_context", sqlite_where=_IS_CUSTOM, postgresql_where=_IS_CUSTOM),
            Index(
                "ix_agent_runs_unfinished",
                "status",
                sqlite_where=_IS_UNFINISHED,
                postgresql_where=_IS_UNFINISHED,
            ),
            Index(
                "ix_agent_runs_one_per_chat",
                "context_id",
                unique=True,
                sqlite_where=_HOLDS_ITS_CHAT,
                postgresql_where=_HOLDS_ITS_CHAT,
            ),
        )

    @classmethod
    def select(cls) -> RunQuery:
        return RunQuery(cls)

    @classmethod
    def with_trace(cls, trace_id: str) -> RunQuery:
        return cls.select().with_trace(trace_id)

    @classmethod
    def create(
        cls,
        agent_name: str,
        action_name: str = "",
        *,
        runnable: object = None,
        instructions: str | None = None,
        **columns: Any,
    ) -> AgentRun:
        """A pending run, for work that does not go through an agent's action."""
        if runnable is not None:
            columns["runnable_type"], columns["runnable_id"] = record_key(runnable)
        digest = cohorts.instructions_digest(instructions)
        columns = {"agent": slug_of(agent_name), "instructions_digest": digest, **columns}
        return cls(agent_name=agent_name, action_name=action_name, **columns).save().reload()

    def start(self) -> bool:
        pending = self.__table__.update().filter_by(id=self.id, status="pending")
        running = {"status": "running", "started_at": now()}
        moved = database().write(lambda connection: connection.execute(pending, running).rowcount)
        self.reload()
        return bool(moved)

    def complete(self, output: str | None = None, **columns: Any) -> bool:
        return self._finish("complete", output=output, **columns)

    def fail(self, error: str | BaseException) -> bool:
        return self._finish("failed", error=str(error))

    def cancel(self) -> bool:
        """False if the run had already finished. A turn that is running stops within a second."""
        return self._finish("cancelled", stop_requested=True)

    def _finish(self, status: str, **columns: Any) -> bool:
        def write(connection: Connection) -> bool:
            unfinished = select(AgentRun.seq, AgentRun.lease_expires_at).with_for_update()
            found = unfinished.where(AgentRun.id == self.id, AgentRun.status.in_(UNFINISHED))
            if (run := connection.execute(found).first()) is None:
                return False
            ending = {"status": status, **columns}
            # A turn that is at work keeps its chat until it has stored its last words.
            if run.lease_expires_at is None:
                close_open_steps(connection, self.id, self.transcript(connection))
                ending |= {"finished_at": now(), "paused": None, "seq": run.seq + 1}
            update_row(connection, AgentRun, self.id, ending)
            return True

        moved = database().write(write)
        self.reload()
        return moved

    def delete(self) -> None:
        database().write(lambda connection: erase_runs(connection, AgentRun.id == self.id))

    def transcript(self, connection: Connection) -> ContextBase | None:
        """The context that holds this run's messages."""
        if self.context_id is None:
            return context_at(connection, self.custom_context) if self.custom_context else None
        with database().session(connection) as session:
            return session.get(AgentContext, self.context_id)

    def append_event(
        self,
        kind: str,
        label: str,
        eid: str | None = None,
        status: str = "done",
        detail: str | None = None,
        duration_ms: float | None = None,
    ) -> None:
        """Add to `events`. One `eid` pairs a `started` event with its `done` or `error`."""
        if status not in ("started", "done", "error"):
            raise ValueError(f"An event's status is started, done or error, not {status!r}.")
        Span(
            run_id=self.id,
            trace_id=self.trace_id,
            kind=kind,
            label=label,
            eid=eid,
            status=status,
            by_hand=True,
            detail=event_detail(detail),
            duration_ms=duration_ms,
        ).save()

    @property
    def events(self) -> list[Json]:
        return [event for span in Span.select().where(run_id=self.id) for event in span.events()]

    @property
    def finished(self) -> bool:
        return self.status in FINISHED

    @property
    def duration_ms(self) -> int | None:
        """So far, if it is still running."""
        if self.started_at is None:
            return None
        elapsed = (self.finished_at or now()) - self.started_at
        return max(0, round(elapsed.total_seconds() * 1000))

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost(self) -> Decimal | None:
        """Dollars, or `None` if a call has no price. The outermost run includes nested agents."""
        return None if self.unpriced_count else to_dollars(self.cost_nano)

    @property
    def codename(self) -> str | None:
        return cohorts.codename(self.instructions_digest)


_UNFINISHED_TURNS = select(AgentRun.id, AgentRun.status).where(
    AgentRun.context_id == bindparam("chat"), AgentRun.in_chat, AgentRun.finished_at.is_(None)
)


def unfinished_turns(connection: Connection, chat_id: int) -> dict[int, str]:
    """The status of each turn that is queued in a chat or holds it, by id."""
    return dict(statements.run(connection, _UNFINISHED_TURNS, {"chat": chat_id}))


@functools.cache
def _totals(nested: bool) -> Update:
    entry = LedgerEntry
    sums = select(
        bindparam("run", type_=Id).label("id"),
        func.coalesce(func.sum(entry.input_tokens), 0).label("input_tokens"),
        func.coalesce(func.sum(entry.output_tokens), 0).label("output_tokens"),
        func.coalesce(func.sum(entry.cost_nano), 0).label("cost_nano"),
        func.count().label("generation_count"),
        func.count(case((entry.cost_source == "unknown", 1))).label("unpriced_count"),
        func.count(case((entry.cost_source == "estimated", 1))).label("estimated_count"),
    ).where(entry.turn_id == bindparam("turn"))
    found = (sums.where(entry.run_id == bindparam("run")) if nested else sums).subquery()
    runs = AgentRun.__table__
    joined = runs.update().where(runs.c.id == bindparam("run"), runs.c.id == found.c.id)
    return joined.values({column.name: column for column in found.c if column.name != "id"})


def refresh_totals(connection: Connection, run_id: int, turn_id: int) -> None:
    """Add up the ledger again for a run and, if it is nested, for its turn."""
    statements.run(connection, _totals(False), {"run": turn_id, "turn": turn_id})
    if run_id != turn_id:
        statements.run(connection, _totals(True), {"run": run_id, "turn": turn_id})
