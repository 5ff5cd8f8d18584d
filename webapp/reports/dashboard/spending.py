"""Sums over the ledger: in all, by each thing that a call has, and over time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from datetime import timedelta
from decimal import Decimal
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, get_args

from sqlalchemy import BigInteger, cast, func, select

from webapp.reports.dashboard.conditions import ledger
from webapp.reports.dashboard.filters import NONE
from webapp.reports.dashboard.periods import DAY, Period, Timeline
from webapp.reports.dashboard.scope import Scope
from webapp.reports.packed.sources import TOKEN_KINDS
from webapp.storage import User
from webapp.storage.columns import moment_at, to_nano
from webapp.storage.expressions import Column

if TYPE_CHECKING:
    from webapp.reports.packed.rows import Kind, Rows

Dimension = Literal["model", "agent", "user", "tool"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
PACE_OVER = timedelta(days=7)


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
TOKENS = tuple(_sum(f"{kind}_tokens") for kind in TOKEN_KINDS)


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
        columns = zip(*map(_figures_of, parts), strict=True)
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


_figures_of = attrgetter(*(field.name for field in fields(Totals)))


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


def _standing(kind: Kind) -> tuple[bool, bool]:
    return kind.unpriced, kind.cost_source == "estimated"


def _figures(count: int, cost: int, unpriced: bool, estimated: bool) -> tuple[int, ...]:
    """The fields of a `Spend`, for calls of one standing."""
    cost = 0 if unpriced else cost
    return cost, count, count * unpriced, count * estimated, cost * estimated


def _cells(calls: Rows) -> Iterator[tuple[Kind, Totals]]:
    for _, kind, (count, cost, *tokens) in calls.sums(lambda k: k, ["cost", *TOKEN_KINDS]):
        cell = Totals(*_figures(count, cost, *_standing(kind)), *tokens)
        cell.saved_nano = _saved(cell, kind)
        yield kind, cell


def totals(scope: Scope) -> Totals:
    return Totals.of(cell for _, cell in _cells(scope.generations()))


def breakdown(scope: Scope) -> Breakdown:
    key, every = _Keys(scope), []
    parts: dict[Dimension, dict[str, list[Totals]]] = {d: defaultdict(list) for d in DIMENSIONS}
    for kind, cell in _cells(scope.generations()):
        every.append(cell)
        for dimension in DIMENSIONS:
            parts[dimension][key(dimension, kind)].append(cell)
    return Breakdown(Totals.of(every), {d: _costliest_first(parts[d]) for d in DIMENSIONS})


def _costliest_first(parts: dict[str, list[Totals]]) -> dict[str, Totals]:
    summed = [(key, Totals.of(cells)) for key, cells in parts.items()]
    return dict(sorted(summed, key=lambda p: (-p[1].cost_nano, -p[1].generation_count, p[0])))


def _saved(used: Totals, kind: Kind) -> int:
    saved = Decimal(0)
    for count, rate in (
        (used.cached_tokens, kind.cached_rate),
        (used.cache_write_tokens, kind.cache_write_rate),
    ):
        if count and rate is not None and kind.input_rate is not None:
            saved += count * (kind.input_rate - rate)
    return to_nano(saved / 1_000_000)


def over_time(scope: Scope, timeline: Timeline, by: Dimension | None) -> list[dict[str, Spend]]:
    """For each bar, what each key spent. With no dimension, the one key is the empty string."""
    key, edges = _Keys(scope), timeline.microseconds
    bars: list[dict[str, Spend]] = [{} for _ in edges[1:]]
    for bar, (name, standing), (count, cost) in scope.generations().sums(
        lambda kind: (key(by, kind) if by else "", _standing(kind)), ["cost"], edges
    ):
        bars[bar].setdefault(name, Spend()).add(Spend(*_figures(count, cost, *standing)))
    return bars


def spent(calls: Rows) -> Spend:
    parts = calls.sums(_standing, ["cost"])
    return added(Spend(*_figures(count, cost, *standing)) for _, standing, (count, cost) in parts)


def costliest(calls: Rows, count: int) -> dict[int, int]:
    """The contexts on which these calls spent most, with the amounts."""
    paid = calls.where((calls["context"] > 0) & (calls["cost"] > 0))
    return paid.largest("cost", "context", count)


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
    calls = scope.generations(Period(zone))
    so_far, lately = (
        spent(calls.between("time", *period.microseconds))
        for period in (month, Period(zone, now - PACE_OVER, now))
    )
    # Someone who began yesterday has not been idle for the other six days.
    began = moment_at(int(calls["time"].min())) if len(calls) else now
    in_use = min(PACE_OVER, max(DAY, now - began))
    rest = round(lately.cost_nano * ((month.end - now) / in_use))
    return Projection(month, so_far, so_far.cost_nano + rest)
