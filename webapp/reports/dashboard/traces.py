"""One trace: its runs, and each run's steps in the order and at the depth that they happened."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sqlalchemy import Connection, bindparam, func, or_, select

from webapp.reports.dashboard.conditions import IS_OUTERMOST, in_trace, ledger, runs, spans, visible
from webapp.reports.dashboard.generations import generation_model
from webapp.reports.dashboard.spending import SUMS, TOKENS, Totals
from webapp.reports.transcript import AnyRow
from webapp.storage import AgentRun, Approval, LedgerEntry, Span, User
from webapp.storage.columns import Id, now
from webapp.storage.database import database
from webapp.storage.expressions import unindexed

PAGE_RUNS = 20
MAX_STEPS = 1000
_MS = timedelta(milliseconds=1)
_RUNS = (
    select(*(c for c in runs if c.name not in ("paused", "partial")), User.name.label("user"))
    .outerjoin_from(AgentRun.__table__, User, User.id == runs.owner_id)
    .order_by(runs.id)
)
_IDS = bindparam("ids", type_=Id, expanding=True)
_SPANS = select(Span.__table__).where(spans.run_id.in_(_IDS)).order_by(spans.id)
_SPANS = _SPANS.limit(MAX_STEPS + 1)
_ENTRIES = select(LedgerEntry.__table__).where(ledger.id.in_(_IDS))
_APPROVALS = select(Approval.span_id, Approval.allowed, Approval.decided_at).where(
    Approval.run_id.in_(_IDS)
)


@dataclass(slots=True)
class Step:
    """A span, or with `run` a nested agent. Times are milliseconds from the turn's beginning."""

    key: str
    kind: str
    label: str
    status: str
    depth: int
    at: datetime
    duration_ms: float | None
    offset_ms: float = 0
    span: AnyRow | None = None
    run: AnyRow | None = None
    entry: AnyRow | None = None  # A model call's row in the ledger.
    reply: AnyRow | None = None  # Its `content`, `tool_calls` and `finish_reason`.
    approval: AnyRow | None = None
    retry: bool = False  # The model call before it failed.
    ending: AnyRow | None = None  # The event that closes one that was added by hand.


@dataclass(slots=True)
class TracedTurn:
    run: AnyRow
    steps: list[Step] = field(default_factory=list)
    length_ms: float = 0
    cut_short: bool = False

    @property
    def duration_ms(self) -> float | None:
        return _taken(self.run)


@dataclass(frozen=True, slots=True)
class Trace:
    id: str
    turns: list[TracedTurn]
    run_count: int  # Of the whole trace, as is `total`.
    total: Totals
    next_run: int | None  # The first that is not shown.

    @property
    def active(self) -> bool:
        return any(turn.run.finished_at is None for turn in self.turns)


def read_trace(viewer: User, trace_id: str, first_run: int | None = None) -> Trace | None:
    """The runs that the viewer may read, from `first_run` on. `None` if there are none."""
    mine = visible(viewer, unindexed(runs.owner_id))
    traced = select(runs.id).where(runs.trace_id == trace_id, *mine).correlate(None)
    # A nested run is drawn inside its turn, unless that is in another trace or someone else's.
    outer = or_(IS_OUTERMOST, unindexed(runs.turn_id).not_in(traced))
    roots = [runs.trace_id == trace_id, *mine, outer]
    with database().snapshot() as connection:
        page = _RUNS.where(*roots).limit(PAGE_RUNS + 1)
        if first_run:
            turn = select(func.coalesce(runs.turn_id, runs.id)).where(runs.id == first_run, *mine)
            page = page.where(runs.id >= turn.correlate(None).scalar_subquery())
        if not (found := connection.execute(page).all()):
            return None
        shown = found[:PAGE_RUNS]
        inside = _RUNS.where(runs.turn_id.in_([run.id for run in shown]), *mine)
        nested = connection.execute(inside).all()
        turns = [
            _turn(connection, run, [r for r in nested if r.turn_id == run.id]) for run in shown
        ]
        count = len(found)
        if first_run or count > PAGE_RUNS:
            count = connection.execute(select(func.count(runs.id)).where(*roots)).scalar_one()
        paid = select(*SUMS, *TOKENS).where(
            *in_trace(traced),
            *visible(viewer, unindexed(ledger.owner_id)),
        )
        total = Totals(*connection.execute(paid).one())
    return Trace(trace_id, turns, count, total, found[-1].id if found[PAGE_RUNS:] else None)


def _taken(run: AnyRow) -> float | None:
    if run.started_at is None:
        return None
    return max(0, float(((run.finished_at or now()) - run.started_at) / _MS))


def _turn(connection: Connection, run: AnyRow, nested: Sequence[AnyRow]) -> TracedTurn:
    family = [run, *nested]
    ids = {"ids": [member.id for member in family]}
    rows = connection.execute(_SPANS, ids).all()
    turn = TracedTurn(run, cut_short=len(rows) > MAX_STEPS)
    by_run, called = defaultdict(list), defaultdict(list)
    for span in rows[:MAX_STEPS]:
        by_run[span.run_id].append(span)
    for member in nested:
        called[member.parent_span_id].append(member)

    def walk(member: AnyRow, depth: int) -> Iterator[Step]:
        for step in _own_steps(member, by_run[member.id], depth):
            yield step
            for inner in called[step.span.id] if step.span else ():
                began = inner.started_at or inner.created_at
                head = (f"run-{inner.id}", "agent", inner.agent, inner.status, depth + 1)
                yield Step(*head, began, _taken(inner), run=inner)
                yield from walk(inner, depth + 2)

    turn.steps = list(walk(run, 0))
    _add_details(connection, turn.steps, family)
    began = min([run.started_at or run.created_at, *(step.at for step in turn.steps)])
    for step in turn.steps:
        step.offset_ms = (step.at - began) / _MS
    ends = [step.offset_ms + (step.duration_ms or 0) for step in turn.steps]
    turn.length_ms = max([1, turn.duration_ms or 0, *ends])
    return turn


def _own_steps(run: AnyRow, rows: Sequence[AnyRow], depth: int) -> list[Step]:
    steps, failed = [], False
    begun: dict[str, Step] = {}
    for span in rows:
        if span.by_hand and span.status != "started" and (step := begun.pop(span.eid, None)):
            step.status, step.ending = span.status, span
            measured = (span.created_at - step.at) / _MS
            step.duration_ms = measured if span.duration_ms is None else span.duration_ms
            continue
        head = (f"span-{span.id}", span.kind, span.label, span.status, depth)
        steps.append(step := Step(*head, span.created_at, span.duration_ms, span=span))
        if span.by_hand and span.status == "started" and span.eid:
            begun[span.eid] = step
        elif span.by_hand and span.duration_ms:  # It was added when it was over.
            room = (span.created_at - run.created_at) / _MS
            step.at -= max(0, min(span.duration_ms, room)) * _MS
        if span.ledger_id:
            step.retry, failed = failed, span.status == "error"
    for step in steps:
        if step.status == "started" and run.finished_at is None:
            step.duration_ms = max(0, (now() - step.at) / _MS)
        elif step.status == "started":
            step.status = "noted"  # An event that nothing closed is not running for ever.
    return steps


def _add_details(connection: Connection, steps: Sequence[Step], family: Sequence[AnyRow]) -> None:
    calls = {step.span.ledger_id: step for step in steps if step.span and step.span.ledger_id}
    if calls:
        for entry in connection.execute(_ENTRIES, {"ids": list(calls)}):
            calls[entry.id].entry = entry
        for model in {generation_model(connection, member) for member in family}:
            replies = select(model.ledger_id, model.content, model.tool_calls, model.finish_reason)
            ours = replies.where(model.run_id.in_([member.id for member in family]))
            for reply in connection.execute(ours):
                if reply.ledger_id in calls:
                    calls[reply.ledger_id].reply = reply
    if waits := {step.span.id: step for step in steps if step.span and step.kind == "approval"}:
        for approval in connection.execute(_APPROVALS, {"ids": [member.id for member in family]}):
            if approval.span_id in waits:
                waits[approval.span_id].approval = approval
