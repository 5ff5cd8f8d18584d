"""The four lists: turns, generations, contexts and tool calls."""

from sqlalchemy import func, select

from webapp.reports.dashboard import conditions
from webapp.reports.dashboard.conditions import contexts, ledger, runs, spans, within
from webapp.reports.dashboard.context_listing import ContextListing
from webapp.reports.dashboard.filters import Filters
from webapp.reports.dashboard.paging import Listing, PackedListing
from webapp.reports.dashboard.scope import Scope
from webapp.reports.dashboard.spending import SUMS, TOKENS
from webapp.reports.packed.sources import CALLS, MICROSECONDS_TAKEN, RUNS, STEPS, Source
from webapp.storage import AgentContext, AgentRun, LedgerEntry, Span, User
from webapp.storage.expressions import Column, as_number

_EXCERPT = 160
_users = User.__table__
_PERSON = _users.c.name.label("user")
_CALLS = Span.__table__.join(AgentRun.__table__, runs.id == spans.run_id)


def _start_of(column: Column, name: str) -> Column:
    return func.substr(column, 1, _EXCERPT).label(name)


def _sorts(source: Source, *names: str) -> dict[str, Column]:
    return {name: source.columns[name] for name in ("time", *names)}


TURNS = PackedListing(
    source=AgentRun.__table__,
    id=runs.id,
    details=select(
        *runs["id", "created_at", "trace_id", "turn_id", "context_id", "in_chat", "agent"],
        *runs["action_name", "model", "status", "error_kind", "first_token_ms", "rating"],
        *runs["input_tokens", "output_tokens", "cost_nano", "generation_count"],
        *runs["unpriced_count", "estimated_count"],
        (MICROSECONDS_TAKEN // 1000).label("duration_ms"),
        _start_of(runs.input_prompt, "question"),
        _start_of(runs.error, "error"),
        _PERSON,
    ).outerjoin(_users, _users.c.id == runs.owner_id),
    where=lambda filters: conditions.of_turns(filters) + within(filters.period, runs.created_at),
    sorts=_sorts(RUNS, "cost", "tokens", "duration", "first_token"),
    rows=Scope.turns,
)
GENERATIONS = PackedListing(
    source=LedgerEntry.__table__,
    id=ledger.id,
    details=select(
        LedgerEntry.__table__,
        select(runs.id).where(runs.id == ledger.run_id).exists().label("traced"),
        _PERSON,
    ).outerjoin(_users, _users.c.id == ledger.owner_id),
    where=lambda filters: (
        conditions.of_generations(filters) + within(filters.period, ledger.created_at)
    ),
    sorts=_sorts(CALLS, "cost", "input", "output", "duration", "first_token"),
    rows=Scope.generations,
)


def chats(filters: Filters) -> Listing:
    """A context's cost is that of its whole life, as far as the viewer may see it."""
    paid = [ledger.context_id == contexts.id, *conditions.visible(filters.viewer, ledger.owner_id)]
    totals = *SUMS, *(t for t in TOKENS if t.name in ("input_tokens", "output_tokens"))
    sums = [select(total).where(*paid).scalar_subquery().label(total.name) for total in totals]
    return ContextListing(
        source=AgentContext.__table__,
        id=contexts.id,
        details=select(
            *contexts["id", "created_at", "updated_at", "title", "name", "agent", "is_chat"],
            *contexts["action_name", "contextable_type", "contextable_id", "message_count"],
            *sums,
            _PERSON,
        )
        .select_from(AgentContext.__table__)
        .outerjoin(_users, _users.c.id == contexts.owner_id),
        where=conditions.of_contexts,
        sorts={
            "time": as_number(contexts.updated_at),
            "messages": contexts.message_count,
            "cost": select(SUMS[0]).where(*paid).scalar_subquery(),
        },
    )


TOOL_CALLS = PackedListing(
    source=_CALLS,
    id=spans.id,
    details=select(
        *spans["id", "created_at", "trace_id", "status", "duration_ms", "cached", "run_id"],
        spans.label.label("tool"),
        _start_of(spans.detail, "arguments"),
        _start_of(spans.outcome, "result"),
        runs.agent,
        _PERSON,
    ).select_from(_CALLS.outerjoin(_users, _users.c.id == runs.owner_id)),
    where=lambda filters: [
        *conditions.of_calls(filters),
        *conditions.of_callers(filters),
        *within(filters.period, spans.created_at),
    ],
    sorts=_sorts(STEPS, "duration"),
    rows=Scope.tool_calls,
    is_indexed=lambda f: not (f.agent or f.model or f.statuses or f.cached),
)
