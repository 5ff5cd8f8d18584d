"""Filters as SQL, for each table. The text filter is added by whoever runs the query."""

from typing import Any

from sqlalchemy import Select, and_, func, or_, select

from webapp.reports.dashboard.filters import NONE, Filters
from webapp.reports.dashboard.periods import Period
from webapp.storage import AgentContext, AgentRun, LedgerEntry, Span, User
from webapp.storage.expressions import Column, unindexed, unplanned
from webapp.storage.runs import IS_TRIAL
from webapp.storage.spans import IS_TOOL_CALL

Conditions = list[Any]
ledger, runs = LedgerEntry.__table__.c, AgentRun.__table__.c
spans, contexts = Span.__table__.c, AgentContext.__table__.c
_found = AgentRun.__table__.alias("found").c
# With IS NULL, SQLite would take the wrong index and PostgreSQL would expect almost no rows.
IS_OUTERMOST = func.coalesce(runs.turn_id, 0) < 1
FAILURES = ("failed", "interrupted")
# What a turn's status is called in the ledger, and in a span.
_IN_LEDGER = {"running": "pending"}
_IN_SPANS = {"complete": ["done"], "failed": ["error"], "cancelled": ["cancelled", "denied"]}
_IN_SPANS["running"] = ["started"]


def visible(viewer: User, owner: Column) -> Conditions:
    return [] if viewer.is_admin else [owner == viewer.id]


def within(period: Period, time: Column) -> Conditions:
    found = [time >= period.start] if period.start else []
    return [*found, time < period.end] if period.end else found


def _equal(*pairs: tuple[Column, object]) -> Conditions:
    return [
        column.is_(None) if value == NONE else column == value
        for column, value in pairs
        if value is not None
    ]


def owned(filters: Filters, owner: Column) -> Conditions:
    return _equal(*((owner, wanted) for wanted in filters.owners))


def _whose(filters: Filters, table: Any) -> Conditions:
    return owned(filters, table.owner_id) + _equal((table.agent, filters.agent))


def runs_using(tool: str) -> Select[Any]:
    return select(spans.run_id).where(IS_TOOL_CALL, spans.label == tool).correlate(None)


def turns_of(some_runs: Select[Any]) -> Select[Any]:
    return select(func.coalesce(_found.turn_id, _found.id)).where(_found.id.in_(some_runs))


def in_trace(traced: Select[Any]) -> Conditions:
    """The ledger's rows for these runs, and for the agents nested in them."""
    theirs = or_(ledger.turn_id.in_(traced), ledger.run_id.in_(traced))
    return [ledger.turn_id.in_(turns_of(traced)), theirs]


def of_generations(filters: Filters) -> Conditions:
    """All but the period. A model is named with its provider or without."""
    found = _whose(filters, ledger) + _equal(
        (ledger.tool, filters.tool),
        (ledger.cost_source, filters.source),
        (ledger.context_id, filters.context),
        (ledger.purpose, filters.purpose),
    )
    if filters.trace:
        traced = select(runs.id).filter_by(trace_id=filters.trace).correlate(None)
        found += in_trace(traced)
    if name := filters.model:
        provider, _, model = name.partition("/")
        found.append(
            or_(ledger.model == name, and_(ledger.provider == provider, ledger.model == model))
        )
    if filters.statuses:
        found.append(ledger.status.in_([_IN_LEDGER.get(s, s) for s in filters.statuses]))
    return found


def not_a_trial(run_id: Column) -> Column:
    """Replays and judges are paid for, but they are no agent's traffic and they run no tool."""
    return unindexed(run_id).not_in(select(runs.id).where(IS_TRIAL).correlate(None))


def _ran_on(name: str | None) -> Conditions:
    if name is None:
        return []
    return [or_(runs.model == name, runs.model.endswith(f"/{name}", autoescape=True))]


def of_purpose(filters: Filters) -> Conditions:
    """Naming a chat, or a replay, is nobody's turn. Such runs are found when they are asked for."""
    if filters.purpose is None and (filters.text or filters.context or filters.trace):
        return []
    return [runs.purpose == (filters.purpose or "reply")]


def of_turns(filters: Filters) -> Conditions:
    """All but the period. An agent's turns include those that it took as another's tool."""
    found = of_callers(filters)
    found += _equal(
        (runs.context_id, filters.context),
        (runs.trace_id, filters.trace),
        (runs.error_kind, filters.cause),
        (runs.rating, filters.rating),
    )
    found += of_purpose(filters)
    if not filters.trace:  # A trace's page counts all its runs, and links to them.
        found.append(not_a_trial(runs.id))
    if filters.agent is None:
        found.append(IS_OUTERMOST)
    if filters.statuses:
        found.append(runs.status.in_(filters.statuses))
    if filters.tool:
        used = runs_using(filters.tool)
        found.append(runs.id.in_(used if filters.agent else turns_of(used)))
    return found


def of_agents_turns(filters: Filters) -> Conditions:
    """For each agent, so a run as another's tool counts too."""
    found = [*of_callers(filters), *of_purpose(filters), not_a_trial(runs.id)]
    return [*found, runs.status.in_(filters.statuses)] if filters.statuses else found


def of_calls(filters: Filters) -> Conditions:
    """On spans, without the period. `of_callers` has the rest."""
    found = [IS_TOOL_CALL, not_a_trial(spans.run_id), *_equal((spans.label, filters.tool))]
    if filters.statuses:
        found.append(spans.status.in_([w for s in filters.statuses for w in _IN_SPANS.get(s, ())]))
    return [*found, spans.cached] if filters.cached else found


def of_callers(filters: Filters) -> Conditions:
    """On the runs that called a tool."""
    # The index that begins with the agent is in no order of time.
    agent = [unplanned(runs.agent == filters.agent)] if filters.agent else []
    return owned(filters, runs.owner_id) + agent + _ran_on(filters.model)


def of_contexts(filters: Filters) -> Conditions:
    """Those in use during the period, which have a turn of the model and the status."""
    found = [~contexts.for_one_call, *_whose(filters, contexts)]
    if filters.period.start:
        found.append(contexts.updated_at >= filters.period.start)
    if filters.period.end:
        found.append(contexts.created_at < filters.period.end)
    turn = _ran_on(filters.model)
    if filters.statuses:
        turn.append(runs.status.in_(filters.statuses))
    if turn:
        found.append(select(runs.id).where(runs.context_id == contexts.id, *turn).exists())
    return found
