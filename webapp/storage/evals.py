"""Replays, and test sets with their cases, runs and results. `webapp.evals` reads the documents."""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, ForeignKey, Index, select
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.base import Json, Record
from webapp.storage.columns import Document
from webapp.storage.database import database
from webapp.storage.erasure import erase_runs
from webapp.storage.runs import AgentRun


class Replay(Record):
    """What a run tries on the turn that is its `source_id`. It goes when that turn does."""

    run_id: Mapped[int] = mapped_column(
        ForeignKey("agent_runs.id", ondelete="CASCADE"), unique=True
    )
    candidate: Mapped[Json] = mapped_column(Document)


class EvalSet(Record):
    owner_id: Mapped[int | None] = mapped_column(
        ForeignKey("users.id", ondelete="CASCADE"), index=True
    )
    agent: Mapped[str]  # Its slug.
    name: Mapped[str]

    def delete(self) -> None:
        _delete_with_runs(self, select(EvalCase.id).filter_by(set_id=self.id))


class EvalCase(Record):
    """A copy of all that a turn needs, so it outlives the chat that it was saved from."""

    set_id: Mapped[int] = mapped_column(ForeignKey("eval_sets.id", ondelete="CASCADE"), index=True)
    source_id: Mapped[int | None] = mapped_column(
        ForeignKey("agent_runs.id", ondelete="SET NULL"), index=True
    )
    name: Mapped[str]
    known_failure: Mapped[bool] = mapped_column(default=False)
    digest: Mapped[str]  # Of the recording and the checks. A result counts only while it matches.
    size: Mapped[int]  # Bytes, as JSON.
    checks: Mapped[list[Json]] = mapped_column(Document)
    recording: Mapped[Json] = mapped_column(Document)

    def delete(self) -> None:
        _delete_with_runs(self, [self.id])


class EvalRun(Record):
    """One candidate's go at a set."""

    set_id: Mapped[int] = mapped_column(ForeignKey("eval_sets.id", ondelete="CASCADE"), index=True)
    owner_id: Mapped[int | None] = mapped_column(
        ForeignKey("users.id", ondelete="CASCADE"), index=True
    )
    version: Mapped[str]  # The digest that real turns of this candidate have, or would have.
    label: Mapped[str]
    model: Mapped[str]
    judge_model: Mapped[str]
    # `pending`, `running`, then `complete`, `failed`, `cancelled` or `interrupted`.
    status: Mapped[str] = mapped_column(default="pending")
    stop_requested: Mapped[bool] = mapped_column(default=False)
    lease_expires_at: Mapped[datetime | None] = mapped_column(index=True)  # None once it is over.
    finished_at: Mapped[datetime | None]
    error: Mapped[str | None]
    candidate: Mapped[Json] = mapped_column(Document)


class EvalResult(Record):
    eval_run_id: Mapped[int] = mapped_column(ForeignKey("eval_runs.id", ondelete="CASCADE"))
    case_id: Mapped[int] = mapped_column(
        ForeignKey("eval_cases.id", ondelete="CASCADE"), index=True
    )
    run_id: Mapped[int | None] = mapped_column(
        ForeignKey("agent_runs.id", ondelete="SET NULL"), index=True
    )
    case_digest: Mapped[str]
    # `pending`, `running`, then `passed`, `failed`, `error` (it could not be told) or `skipped`.
    status: Mapped[str] = mapped_column(default="pending")
    divergences: Mapped[int] = mapped_column(default=0)
    # Of the turn and its judges together.
    cost_nano: Mapped[int] = mapped_column(default=0)
    generation_count: Mapped[int] = mapped_column(default=0)
    unpriced_count: Mapped[int] = mapped_column(default=0)
    estimated_count: Mapped[int] = mapped_column(default=0)
    problem: Mapped[str | None]  # Why it did not pass.
    instructions: Mapped[str | None]  # Only if they were filled in differently for this case.
    verdicts: Mapped[list[Json] | None] = mapped_column(Document)
    outcome: Mapped[Json | None] = mapped_column(Document)

    @classmethod
    def indexes(cls) -> tuple[Any, ...]:
        return (Index(None, "eval_run_id", "case_id", unique=True),)


def _delete_with_runs(record: Record, case_ids: Any) -> None:
    """The runs that tried a case hold its text too."""

    def write(connection: Connection) -> None:
        tried = select(EvalResult.run_id).where(EvalResult.case_id.in_(case_ids))
        erase_runs(connection, AgentRun.id.in_(tried))
        connection.execute(record.__table__.delete().filter_by(id=record.id))

    database().write(write)
