"""Sums over the ledger: in all, by each thing that a call has, and over time."""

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
from webapp.storage import User
from webapp.storage.columns import moment_at, to_nano
from webapp.storage.expressions import Column
from webapp.storage.ledger import TOKEN_COLUMNS, TOKEN_KINDS

if TYPE_CHECKING:
    from webapp.reports.packed.columns import Numbers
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
TOKENS = tuple(map(_sum, TOKEN_COLUMNS))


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
    by: dict[Dimension, dict[str, Totals]]


def _key(dimension: Dimension | None, kind: Kind) -> str:
    """A kind has no owner, so the key of a person is `_people`'s."""
    if dimension == "model":
        return f"{kind.provider}/{kind.model}"
    return str(getattr(kind, dimension) or NONE) if dimension in ("agent", "tool") else ""


def _people(scope: Scope) -> dict[int, str]:
    return {0: NONE, **dict(scope.connection.execute(select(User.id, User.name)).all())}


def _standing(kind: Kind) -> tuple[bool, bool]:
    return kind.unpriced, kind.cost_source == "estimated"


def _figures(count: int, cost: int, unpriced: bool, estimated: bool) -> tuple[int, ...]:
    """The fields of a `Spend`, for calls of one standing."""
    cost = 0 if unpriced else cost
    return cost, count, count * unpriced, count * estimated, cost * estimated


def _folded(scope: Scope) -> Rows:
    return scope.generations().folded(["cost", *TOKEN_KINDS], "owner")


def _cells(folded: Rows, key: Dimension | None) -> Iterator[tuple[int, str, Totals]]:
    """The owner, the key and the totals of each set of calls that were priced alike."""
    for _, owner, (name, standing, *rates), (_, count, cost, *tokens) in folded.sums(
        lambda k: (_key(key, k), _standing(k), k.input_rate, k.cached_rate, k.cache_write_rate),
        ["count", "cost", *TOKEN_KINDS],
        by="owner" if key == "user" else None,
    ):
        cell = Totals(*_figures(count, cost, *standing), *tokens)
        cell.saved_nano = _saved(cell, *rates)
        yield owner, name, cell


def totals(scope: Scope) -> Totals:
    return Totals.of(cell for *_, cell in _cells(_folded(scope), None))


def totals_by(scope: Scope, dimension: Dimension) -> dict[str, Totals]:
    """The costliest first. Each key is the value of the filter that selects its rows."""
    return _totals_by(scope, _folded(scope), dimension)


def _totals_by(scope: Scope, folded: Rows, dimension: Dimension) -> dict[str, Totals]:
    parts, people = defaultdict(list), _people(scope) if dimension == "user" else None
    for owner, name, cell in _cells(folded, dimension):
        parts[people[owner] if people else name].append(cell)
    return _costliest_first(parts)


def breakdown(scope: Scope) -> Breakdown:
    folded = _folded(scope)
    by = {dimension: _totals_by(scope, folded, dimension) for dimension in DIMENSIONS}
    return Breakdown(Totals.of(by["model"].values()), by)


def _costliest_first(parts: dict[str, list[Totals]]) -> dict[str, Totals]:
    summed = [(key, Totals.of(cells)) for key, cells in parts.items()]
    return dict(sorted(summed, key=lambda p: (-p[1].cost_nano, -p[1].generation_count, p[0])))


def _saved(used: Totals, full: Decimal | None, *rates: Decimal | None) -> int:
    saved = Decimal(0)
    for count, rate in zip((used.cached_tokens, used.cache_write_tokens), rates, strict=True):
        if count and rate is not None and full is not None:
            saved += count * (full - rate)
    return to_nano(saved / 1_000_000)


def over_time(scope: Scope, timeline: Timeline, by: Dimension | None) -> list[dict[str, Spend]]:
    """For each bar, what each key spent. With no dimension, the one key is the empty string."""
    edges, people = timeline.microseconds, _people(scope) if by == "user" else None
    bars: list[dict[str, Spend]] = [defaultdict(Spend) for _ in edges[1:]]
    for bar, owner, (name, standing), (count, cost) in scope.generations().sums(
        lambda kind: (_key(by, kind), _standing(kind)), ["cost"], edges, "owner" if people else None
    ):
        bars[bar][people[owner] if people else name].add(Spend(*_figures(count, cost, *standing)))
    return [dict(bar) for bar in bars]


def spent(calls: Rows) -> Spend:
    parts = calls.sums(_standing, ["cost"])
    return added(Spend(*_figures(count, cost, *standing)) for *_, standing, (count, cost) in parts)


def by_context(calls: Rows, ids: Numbers | None = None) -> Rows:
    """The `id` and `cost` of these contexts, or else of each on which the calls spent anything."""
    return calls.where((calls["context"] > 0) & (calls["cost"] > 0)).totals("cost", "context", ids)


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
    so_far = spent(scope.generations(month))
    lately = spent(scope.generations(Period(zone, now - PACE_OVER, now)))
    if not lately.cost_nano:
        return Projection(month, so_far, so_far.cost_nano)
    # Someone who began yesterday has not been idle for the other six days.
    calls = scope.generations(Period(zone, now - 2 * PACE_OVER, now - PACE_OVER))
    began = moment_at(int((calls or scope.generations(Period(zone, None, now)))["time"].min()))
    in_use = min(PACE_OVER, max(DAY, now - began))
    rest = round(lately.cost_nano * ((month.end - now) / in_use))
    return Projection(month, so_far, so_far.cost_nano + rest)
