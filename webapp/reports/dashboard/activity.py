"""How turns and tools went: how many, how long, and what failed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Text, cast, func, select

from webapp.reports.dashboard import conditions
from webapp.reports.dashboard.conditions import (
    FAILURES,
    MICROSECONDS_TAKEN,
    Column,
    contexts,
    ledger,
    runs,
    spans,
    unindexed,
    within,
)
from webapp.reports.dashboard.filters import NONE
from webapp.reports.dashboard.periods import Period, Timeline
from webapp.reports.dashboard.scope import Scope
from webapp.reports.dashboard.spending import SUMS, Spend
from webapp.reports.transcript import AnyRow
from webapp.storage import User

MAX_RUNNING = 20


def _packed(column: Column, *only: Any) -> Column:
    """A million values come back far sooner as one text than as a million rows."""
    return func.aggregate_strings(cast(column, Text), ",").filter(*only)


def _unpacked(text: str | None) -> Any:
    import numpy

    return numpy.fromstring(text or "", dtype=numpy.int64, sep=",")


@dataclass(frozen=True, slots=True)
class Latency:
    """Milliseconds, by nearest rank: each is the time of a turn or a call that really ran."""

    median: float | None = None
    p95: float | None = None

    @classmethod
    def of(cls, arrays: Iterable[Any], per_ms: int = 1) -> Latency:
        import numpy

        values = numpy.sort(numpy.concatenate([_unpacked(None), *arrays]))
        if not (count := len(values)):
            return cls()
        return cls(*(int(values[-(-count * share // 100) - 1]) / per_ms for share in (50, 95)))


@dataclass(frozen=True, slots=True)
class Turns:
    """Only complete turns are timed."""

    count: int
    failed: int  # Or interrupted.
    first_token: Latency
    whole: Latency

    @property
    def error_rate(self) -> float | None:
        return self.failed / self.count if self.count else None


_COMPLETE = runs.status == "complete"
_TURNS = select(
    func.count(),
    func.count().filter(runs.status.in_(FAILURES)),
    _packed(runs.first_token_ms, _COMPLETE),
    _packed(MICROSECONDS_TAKEN, _COMPLETE),
)


def _turns(rows: Sequence[AnyRow]) -> tuple[Turns, list[Turns]]:
    parts = [(row[0], row[1], _unpacked(row[2]), _unpacked(row[3])) for row in rows]

    def summed(some: Sequence[tuple[int, int, Any, Any]]) -> Turns:
        return Turns(
            sum(part[0] for part in some),
            sum(part[1] for part in some),
            Latency.of(part[2] for part in some),
            Latency.of((part[3] for part in some), 1000),
        )

    return summed(parts), [summed([part]) for part in parts]


def turns_over_time(scope: Scope, timeline: Timeline) -> tuple[Turns, list[Turns]]:
    """In all, and for each bar."""
    bars = scope.per_bar(_TURNS.where(*scope.turns), runs.created_at, timeline)
    return _turns([rows[0] for rows in bars])


def turns_during(scope: Scope, period: Period) -> Turns:
    query = _TURNS.where(*scope.turns, *within(period, runs.created_at))
    return _turns(scope.connection.execute(query).all())[0]


def turns_by_agent(scope: Scope) -> dict[str, Turns]:
    """A run as another agent's tool counts as a turn of the agent that made it."""
    query = _TURNS.add_columns(runs.agent).group_by(runs.agent)
    query = query.where(conditions.not_a_trial(runs.id))
    query = query.where(*_callers(scope), *within(scope.filters.period, runs.created_at))
    query = query.where(*conditions.of_purpose(scope.filters))
    if scope.filters.statuses:
        query = query.where(runs.status.in_(scope.filters.statuses))
    rows = scope.connection.execute(query).all()
    return dict(zip((row.agent for row in rows), _turns(rows)[1], strict=True))


def _callers(scope: Scope) -> list[Any]:
    turn = func.coalesce(runs.turn_id, runs.id)
    return conditions.of_callers(scope.filters) + scope.matching(turn)


def running_now(scope: Scope) -> list[AnyRow]:
    """Whenever they began. One more than `MAX_RUNNING` says that there are others."""
    unfinished = select(runs.id).filter_by(finished_at=None).correlate(None)
    query = select(
        *runs["id", "created_at", "trace_id", "agent", "status", "action_name"],
        func.substr(runs.input_prompt, 1, 160).label("question"),
        select(User.name).where(User.id == runs.owner_id).scalar_subquery().label("user"),
    ).where(runs.id.in_(unfinished), *scope.turns)
    newest = query.order_by(runs.id.desc()).limit(MAX_RUNNING + 1)
    return list(scope.connection.execute(newest))


@dataclass(frozen=True, slots=True)
class Failure:
    cause: str
    count: int
    latest: AnyRow  # Its `id`, `created_at`, `trace_id`, `error` and `user`.


def failures(scope: Scope) -> list[Failure]:
    """By cause, the most frequent first."""
    failed = (
        select(runs.error_kind, func.count(), func.max(runs.id))
        .where(runs.status.in_(FAILURES), *scope.turns)
        .where(*within(scope.filters.period, runs.created_at))
        .group_by(runs.error_kind)
    )
    owner = select(User.name).where(User.id == runs.owner_id).scalar_subquery().label("user")
    example = select(*runs["id", "created_at", "trace_id", "error"], owner)
    found = [
        Failure(
            cause or NONE, count, scope.connection.execute(example.where(runs.id == last)).one()
        )
        for cause, count, last in scope.connection.execute(failed).all()
    ]
    return sorted(found, key=lambda failure: (-failure.count, failure.cause))


@dataclass(frozen=True, slots=True)
class CostlyChat:
    id: int
    context: AnyRow | None  # Its `title`, `name`, `agent` and `user`, unless it has been deleted.
    spend: Spend


def costliest_chats(scope: Scope, count: int = 6) -> list[CostlyChat]:
    """By what they spent in the period."""
    chat, connection = unindexed(ledger.context_id), scope.connection
    paid = [*scope.generations, *within(scope.filters.period, ledger.created_at)]
    cost = func.sum(ledger.cost_nano)
    top = select(chat).where(*paid, chat.is_not(None), ledger.cost_nano > 0).group_by(chat)
    ids = connection.scalars(top.order_by(cost.desc(), chat).limit(count)).all()
    paid = [*scope.generations, *within(scope.filters.period, unindexed(ledger.created_at))]
    described = select(
        *contexts["title", "name", "agent"],
        select(User.name).where(User.id == contexts.owner_id).scalar_subquery().label("user"),
    ).where(*conditions.visible(scope.filters.viewer, contexts.owner_id))
    return [
        CostlyChat(
            chat_id,
            connection.execute(described.where(contexts.id == chat_id)).first(),
            Spend(
                *connection.execute(select(*SUMS).where(ledger.context_id == chat_id, *paid)).one()
            ),
        )
        for chat_id in ids
    ]


@dataclass(frozen=True, slots=True)
class ToolUse:
    calls: int
    failed: int
    cached: int
    latency: Latency  # Of the calls that ran to their end, so not of those that the cache answered.


def tool_use(scope: Scope) -> dict[str, ToolUse]:
    ran = [spans.status.in_(("done", "error")), ~spans.cached]
    query = select(
        spans.label,
        func.count(),
        func.count().filter(spans.status == "error"),
        func.count().filter(spans.cached),
        _packed(cast(spans.duration_ms * 1000, runs.id.type), *ran),
    ).where(*conditions.of_calls(scope.filters), *within(scope.filters.period, spans.created_at))
    if callers := _callers(scope):
        theirs = select(runs.id).where(*callers)
        query = query.where(unindexed(spans.run_id).in_(theirs))
    return {
        name: ToolUse(calls, failed, cached, Latency.of([_unpacked(times)], 1000))
        for name, calls, failed, cached, times in scope.connection.execute(
            query.group_by(spans.label)
        )
    }
