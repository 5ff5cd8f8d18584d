"""Ends runs that nothing is working on: their process died, or they could not start."""

from datetime import datetime

from sqlalchemy import Connection, select

from webapp.agentlib import telemetry
from webapp.agentlib.heartbeat import heartbeat
from webapp.agentlib.journal import LEASE
from webapp.providers.exchange import Json, Usage
from webapp.providers.history import OUTCOME_UNKNOWN
from webapp.providers.text import estimate_tokens
from webapp.storage import (
    AgentGeneration,
    AgentRun,
    ContextBase,
    GenerationBase,
    LedgerEntry,
)
from webapp.storage.approvals import close_open_steps
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.ledger import IS_PENDING, Charge
from webapp.storage.runs import refresh_totals
from webapp.storage.statements import update_row

INTERRUPTED = "The server stopped while this reply was being written."


def end_run(
    run_id: int, was: str, status: str, *, lapsed_by: datetime | None = None, **columns: object
) -> bool:
    """End a run that is still in status `was`, keeping its question and what it had streamed."""

    def write(connection: Connection) -> bool:
        with database().session(connection) as session:
            found = select(AgentRun).filter_by(id=run_id, status=was, finished_at=None)
            found = found.with_for_update()
            if lapsed_by:
                found = found.where(AgentRun.lease_expires_at <= lapsed_by)
            if (run := session.scalar(found)) is None:
                return False
            unsettled = select(LedgerEntry).filter_by(
                turn_id=run.turn_id or run.id, run_id=run.id, status="pending"
            )
            entries = list(session.scalars(unsettled))
        context, partial = run.transcript(connection), run.partial or {}
        generations = context.generation_model if context else AgentGeneration
        for entry in entries:
            _settle_as_estimate(connection, entry, partial, generations)
        doubts = _mark_unknown_outcomes(connection, run, context)
        close_open_steps(connection, run.id, context)
        ending = {"status": status, "finished_at": now(), "seq": run.seq + 1, **columns}
        ending |= {"partial": None, "paused": None, "lease_expires_at": None}
        if doubts and ending.get("error"):
            ending["error"] = f"{ending['error']} {doubts}"
        if text := partial.get("text", "").strip() and partial["text"]:
            ending["output"] = text
        if context:
            ending |= _keep_words(connection, run, context, text)
        update_row(connection, AgentRun, run.id, ending)
        return True

    if ended := database().write(write):
        telemetry.turn_ended(run_id)
    return ended


def _mark_unknown_outcomes(
    connection: Connection, run: AgentRun, context: ContextBase | None
) -> str | None:
    """Tell the model of the calls that had begun, and return what to tell the person."""
    if context is None:
        return None
    messages = context.message_model.__table__
    begun = messages.update().filter_by(context_id=context.id, run_id=run.id, status="running")
    marked = connection.scalars(begun.returning(messages.c.tool_name), {"content": OUTCOME_UNKNOWN})
    if names := ", ".join(sorted({name[:100] for name in marked if name})):
        return f"It was running {names}, which may have taken effect. Check before you continue."
    return None


def _keep_words(connection: Connection, run: AgentRun, context: ContextBase, text: str) -> Json:
    if text:
        row: Json = {"role": "assistant", "content": text, "status": "partial", "run_id": run.id}
        context.append(connection, [row])
        return {"leaf_id": row["id"]}
    if run.status == "pending" and run.question_id is None and run.input_prompt is not None:
        row = {"role": "user", "content": run.input_prompt, "files": run.files, "run_id": run.id}
        context.append(connection, [row])
        return {"question_id": row["id"], "leaf_id": row["id"]}
    return {}


def _settle_as_estimate(
    connection: Connection, entry: LedgerEntry, partial: Json, generations: type[GenerationBase]
) -> None:
    text = partial.get("text", "")
    thought = estimate_tokens(partial.get("reasoning", ""))
    usage = Usage(entry.input_tokens, estimate_tokens(text) + thought, reasoning_tokens=thought)
    charge = Charge.of(usage, entry.rates, estimated=True)
    update_row(connection, LedgerEntry, entry.id, charge.columns() | {"status": "interrupted"})
    generation = generations.__table__.update().filter_by(run_id=entry.run_id, ledger_id=entry.id)
    connection.execute(generation, {"status": "interrupted", "content": text, **usage.by_name()})
    refresh_totals(connection, entry.run_id, entry.turn_id)


def settle_orphans() -> None:
    """Settle calls whose process died after their chat was deleted, which left no run to end."""
    at_work = select(AgentRun.id).filter_by(id=LedgerEntry.run_id, finished_at=None)
    pending = select(LedgerEntry.id).where(IS_PENDING)
    orphans = LedgerEntry.select().where(LedgerEntry.id.in_(pending), ~at_work.exists())
    orphans = orphans.where(LedgerEntry.created_at <= now() - LEASE)

    def write(connection: Connection) -> None:
        with database().session(connection) as session:
            entries = list(session.scalars(orphans.statement.with_for_update()))
        for entry in entries:
            _settle_as_estimate(connection, entry, {}, AgentGeneration)

    if orphans.first():
        database().write(write)


def interrupt_lapsed_runs(**where: object) -> list[AgentRun]:
    """End the runs whose lease has run out, and return them as they were."""
    moment, ours = now(), heartbeat.running()
    lapsed = AgentRun.select().where(AgentRun.lease_expires_at <= moment, finished_at=None, **where)
    return [run for run in lapsed.order_by() if run.id not in ours and _give_up(run, moment)]


def _give_up(run: AgentRun, moment: datetime) -> bool:
    if run.finished:  # It was cancelled, and its process died before it could stop.
        return end_run(run.id, run.status, run.status, lapsed_by=moment)
    return run.status == "running" and end_run(
        run.id, "running", "interrupted", lapsed_by=moment, error=INTERRUPTED, error_kind="crash"
    )
