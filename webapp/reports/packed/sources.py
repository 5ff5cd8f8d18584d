"""What is packed of each table. A change here needs a migration that empties `packed_blocks`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Table, case, cast, func, select

from webapp.storage import AgentMessage, AgentRun, LedgerEntry, Span
from webapp.storage.expressions import as_number
from webapp.storage.ledger import TOKEN_KINDS
from webapp.storage.runs import IS_TRIAL
from webapp.storage.spans import IS_TOOL_CALL

_ledger, _runs = LedgerEntry.__table__.c, AgentRun.__table__.c
_spans, _messages = Span.__table__.c, AgentMessage.__table__.c
MICROSECONDS_TAKEN = as_number(_runs.finished_at) - as_number(_runs.started_at)


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    table: Table
    columns: Mapping[str, ColumnElement[Any]]  # Whole numbers, never null.
    # Rows that agree in these are of one kind, and few rows differ in them. A condition that
    # reads nothing else is tried on one row of each kind.
    kind: Sequence[ColumnElement[Any]] = ()


def _or_least(column: ColumnElement[Any]) -> ColumnElement[Any]:
    return func.coalesce(column, -1)


CALLS = Source(
    LedgerEntry.__table__,
    {
        "time": as_number(_ledger.created_at),
        "owner": func.coalesce(_ledger.owner_id, 0),
        "turn": _ledger.turn_id,
        "context": _or_least(_ledger.context_id),
        "cost": _or_least(_ledger.cost_nano),
        "duration": _or_least(_ledger.duration_ms),
        "first_token": _or_least(_ledger.first_token_ms),
        **{kind: _ledger[f"{kind}_tokens"] for kind in TOKEN_KINDS},
    },
    [
        *_ledger["agent", "provider", "model", "tool", "purpose", "status"],
        *_ledger["cost_source", "input_rate", "cached_rate", "cache_write_rate"],
        _ledger.cost_nano.is_(None).label("unpriced"),
    ],
)
RUNS = Source(
    AgentRun.__table__,
    {
        "time": as_number(_runs.created_at),
        "owner": func.coalesce(_runs.owner_id, 0),
        "turn": func.coalesce(_runs.turn_id, _runs.id),
        # A custom context's messages are in a table of their own.
        "question": _or_least(case((_runs.context_id.is_not(None), _runs.question_id))),
        "cost": _runs.cost_nano,
        "tokens": _runs.input_tokens + _runs.output_tokens,
        "duration": _or_least(MICROSECONDS_TAKEN),
        "first_token": _or_least(_runs.first_token_ms),
    },
    [
        *_runs["agent", "model", "purpose", "status", "error_kind", "rating"],
        _runs.turn_id.is_(None).label("outermost"),
        _runs.finished_at.is_not(None).label("finished"),
    ],
)
STEPS = Source(
    Span.__table__,
    {
        "time": as_number(_spans.created_at),
        "run": _spans.run_id,
        "duration": _or_least(cast(_spans.duration_ms * 1000, BigInteger)),
    },
    [
        case((IS_TOOL_CALL, _spans.label)).label("tool"),
        *_spans["status", "cached"],
        _spans.run_id.in_(select(_runs.id).where(IS_TRIAL).correlate(None)).label("in_trial"),
    ],
)
MESSAGES = Source(AgentMessage.__table__, {"run": _or_least(_messages.run_id)})
SOURCES = (CALLS, RUNS, STEPS, MESSAGES)
