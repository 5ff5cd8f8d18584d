"""Sums over the ledger: in all, by each thing that a call has, and over time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal, get_args

from sqlalchemy import BigInteger, cast, func, select

from webapp.reports.dashboard.conditions import Column, ledger, owned, unplanned, within
from webapp.reports.dashboard.filters import NONE
from webapp.reports.dashboard.periods import DAY, Period, Timeline
from webapp.reports.dashboard.scope import Scope
from webapp.storage import User
from webapp.storage.columns import to_nano
from webapp.storage.ledger import KINDS_OF_CALL

Dimension = Literal["model", "agent", "user", "tool"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
PACE_OVER = timedelta(days=7)
_KEYS: dict[Dimension, tuple[Column, ...]] = {
    "model": (ledger.provider, ledger.model),
    "agent": (ledger.agent,),
    "user": (ledger.owner_id,),
    "tool": (ledger.tool,),
}


def _whole(total: Column, name: str) -> Column:
    return cast(func.coalesce(total, 0), BigInteger).label(name)


def _sum(name: str) -> Column:
    return _whole(func.sum(ledger[name]), name)


_ESTIMATED = ledger.cost_source == "estimated"
SUMS = (
    _sum("cost_nano"),
    func.count().label("generation_count"),
    (func.count() - func.count(ledger.cost_nano)).label("unpriced_count"),
    func.count().filter(_ESTIMATED).label("estimated_count"),
    _whole(func.sum(ledger.cost_nano).filter(_ESTIMATED), "estimated_nano"),
)
TOKENS = tuple(
    _sum(f"{kind}_tokens") for kind in ("input", "cached", "cache_write", "output", "reasoning")
)


@dataclass(slots=True)
class Spend:
    """`cost_nano` includes the estimates, and leaves out the calls that have no price."""

    cost_nano: int = 0
    generation_count: int = 0
    unpriced_count: int = 0
    estimated_count: int = 0
    estimated_nano: int = 0

    def add(self, other: Any) -> None:
        self.cost_nano += other.cost_nano
        self.generation_count += other.generation_count
        self.unpriced_count += other.unpriced_count
        self.estimated_count += other.estimated_count
        self.estimated_nano += other.estimated_nano


@dataclass(slots=True)
class Totals(Spend):
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    saved_nano: int = 0  # By prompt caching, less what writing to the cache cost extra.

    @classmethod
    def of(cls, parts: Iterable[Totals]) -> Totals:
        columns = zip(*([getattr(part, name) for name in _TOTALS] for part in parts), strict=True)
        return cls(*map(sum, columns))

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def tokens_by_kind(self) -> dict[str, int]:
        """No token is of two kinds."""
        return {
            "Input": self.input_tokens - self.cached_tokens - self.cache_write_tokens,
            "Cached input": self.cached_tokens,
            "Cache writes": self.cache_write_tokens,
            "Output": self.output_tokens - self.reasoning_tokens,
            "Reasoning": self.reasoning_tokens,
        }


_TOTALS = [field.name for field in fields(Totals)]


@dataclass(frozen=True, slots=True)
class Breakdown:
    total: Totals
    # The costliest first. Each key is the value of the filter that selects its rows.
    by: dict[Dimension, dict[str, Totals]]


class _Keys:
    def __init__(self, scope: Scope) -> None:
        self._people = dict(scope.connection.execute(select(User.id, User.name)).all())

    def __call__(self, dimension: Dimension, row: Any) -> str:
        if dimension == "model":
            return f"{row.provider}/{row.model}"
        if dimension == "user":
            return self._people.get(row.owner_id, NONE)
        return str(row.agent if dimension == "agent" else row.tool or NONE)


def breakdown(scope: Scope) -> Breakdown:
    """One pass in the order of an index, with no sorting, serves every dimension."""
    kinds = [ledger[name] for name in KINDS_OF_CALL]
    query = select(*kinds, *SUMS[:2], *TOKENS).where(*owned(scope.filters, ledger.owner_id))
    if wanted := scope.generations + within(scope.filters.period, ledger.created_at):
        # A planner that sees into these leaves that order, and sorts: six times the work.
        query = query.where(unplanned(*wanted))
    key, every = _Keys(scope), []
    parts: dict[Dimension, dict[str, list[Totals]]] = {d: defaultdict(list) for d in DIMENSIONS}
    for row in scope.connection.execute(query.group_by(*kinds)):
        cost, count, *tokens = row[len(kinds) :]
        estimated, unpriced = row.cost_source == "estimated", row.cost_source == "unknown"
        cell = Totals(cost, count, count * unpriced, count * estimated, cost * estimated, *tokens)
        cell.saved_nano = _saved(row)
        every.append(cell)
        for dimension in DIMENSIONS:
            parts[dimension][key(dimension, row)].append(cell)
    return Breakdown(Totals.of(every), {d: _costliest_first(parts[d]) for d in DIMENSIONS})


def _costliest_first(parts: dict[str, list[Totals]]) -> dict[str, Totals]:
    summed = [(key, Totals.of(cells)) for key, cells in parts.items()]
    return dict(sorted(summed, key=lambda p: (-p[1].cost_nano, -p[1].generation_count, p[0])))


def _saved(row: Any) -> int:
    saved = Decimal(0)
    for count, rate in (
        (row.cached_tokens, row.cached_rate),
        (row.cache_write_tokens, row.cache_write_rate),
    ):
        if count and rate is not None and row.input_rate is not None:
            saved += count * (row.input_rate - rate)
    return to_nano(saved / 1_000_000)


def over_time(scope: Scope, timeline: Timeline, by: Dimension | None) -> list[dict[str, Spend]]:
    """For each bar, what each key spent. With no dimension, the one key is the empty string."""
    keys = _KEYS[by] if by else ()
    query = select(*SUMS, *keys).where(*scope.generations).group_by(*keys)
    key = _Keys(scope)
    return [
        {
            key(by, row) if by else "": Spend(*row[: len(SUMS)])
            for row in rows
            if row.generation_count
        }
        for rows in scope.per_bar(query, ledger.created_at, timeline)
    ]


def spent(scope: Scope, period: Period) -> Spend:
    query = select(*SUMS).where(*scope.generations, *within(period, ledger.created_at))
    return Spend(*scope.connection.execute(query).one())


def added(parts: Iterable[Spend]) -> Spend:
    total = Spend()
    for part in parts:
        total.add(part)
    return total


@dataclass(frozen=True, slots=True)
class Projection:
    month: Period
    so_far: Spend
    projected_nano: int


def projection(scope: Scope) -> Projection:
    """This month so far, plus the rest of it at the pace of the last seven days."""
    now, zone = scope.filters.now, scope.filters.zone
    month = Period.named("month", zone, now)
    assert month.end is not None
    so_far, lately = spent(scope, month), spent(scope, Period(zone, now - PACE_OVER, now))
    # Someone who began yesterday has not been idle for the other six days.
    first = select(ledger.created_at).where(*scope.generations).order_by(ledger.created_at)
    began = scope.connection.scalar(first.limit(1)) if lately.cost_nano else now
    in_use = min(PACE_OVER, max(DAY, now - began))
    rest = round(lately.cost_nano * ((month.end - now) / in_use))
    return Projection(month, so_far, so_far.cost_nano + rest)
