"""Lists that are sorted, paged by key, and streamed whole."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from sqlalchemy import FromClause, Select, func, select

from webapp.reports.dashboard.conditions import Conditions
from webapp.reports.dashboard.filters import Filters
from webapp.reports.dashboard.periods import FilterError, Period
from webapp.reports.dashboard.scope import Scope, looking_at
from webapp.reports.transcript import AnyRow
from webapp.storage.columns import MAX_ID, moment_at
from webapp.storage.expressions import Column

if TYPE_CHECKING:
    from webapp.reports.packed.rows import Rows

PAGE_ROWS = 50
_MARK = re.compile(r"(-?\d{1,19})_(\d{1,19})")
_NEAR_ROWS = 2000
_BATCH = 500
Query = Select[*tuple[Any, ...]]
Mark = tuple[int, int]  # A row's value in the order of the list, and its id.


@dataclass(frozen=True, slots=True)
class Page:
    rows: Sequence[AnyRow]
    previous: str | None  # The `before` of the page before this one.
    next: str | None  # The `after` of the next.


@dataclass(frozen=True, slots=True)
class Order:
    name: str
    descending: bool
    after: Mark | None = None


@dataclass(frozen=True)
class Listing:
    source: FromClause
    id: Column
    details: Query  # The columns of a row, with whatever they are joined from.
    where: Callable[[Filters], Conditions]  # Every filter but the text.
    sorts: Mapping[str, Column]  # Whole numbers, never null. `time` is the default.

    def page(
        self,
        filters: Filters,
        sort: str = "-time",
        *,
        after: str | None = None,
        before: str | None = None,
        size: int = PAGE_ROWS,
    ) -> Page:
        """`sort` is a name from `sorts`, with a minus in front for the largest first."""
        order, mark = self._order(sort), before or after
        order = Order(
            order.name, order.descending ^ bool(before), _read_mark(mark) if mark else None
        )
        with looking_at(filters) as scope:
            found = self._first(scope, order, size + 1)
            more, found = len(found) > size, found[:size][:: -1 if before else 1]
            rows = self._detailed(scope, [row_id for _, row_id in found])
        if not found:
            return Page([], None, None)
        top, bottom = (f"{value}_{row_id}" for value, row_id in (found[0], found[-1]))
        return Page(
            rows, top if (more if before else after) else None, bottom if before or more else None
        )

    def stream(self, filters: Filters, sort: str = "-time") -> Iterator[AnyRow]:
        """Every row as of one moment, a few at a time. A bad `sort` is refused at once."""
        order = self._order(sort)

        def rows() -> Iterator[AnyRow]:
            with looking_at(filters, slow=True) as scope:
                yield from self._every(scope, order)

        return rows()

    def count(self, scope: Scope) -> int:
        query = select(func.count()).select_from(self.source).where(*self._wanted(scope))
        return scope.connection.execute(query).scalar_one()

    def _wanted(self, scope: Scope) -> Conditions:
        return self.where(scope.filters)

    def _first(self, scope: Scope, order: Order, count: int) -> list[Mark]:
        return self._marks(scope, self._wanted(scope), order, count)

    def _every(self, scope: Scope, order: Order) -> Iterator[AnyRow]:
        query = self._sorted(self.details.where(*self._wanted(scope)), order)
        with scope.connection.execute(query.execution_options(yield_per=_BATCH)) as result:
            yield from result

    def _marks(self, scope: Scope, wanted: Conditions, order: Order, count: int) -> list[Mark]:
        query = select(self.sorts[order.name], self.id).select_from(self.source).where(*wanted)
        found = scope.connection.execute(self._sorted(query, order).limit(count))
        return [(value, row_id) for value, row_id in found]

    def _detailed(self, scope: Scope, ids: Sequence[int]) -> list[AnyRow]:
        found = scope.connection.execute(self.details.where(self.id.in_(ids)))
        rows = {row.id: row for row in found}
        return [rows[row_id] for row_id in ids]

    def _order(self, sort: str) -> Order:
        if (name := sort.removeprefix("-")) not in self.sorts:
            raise FilterError(f"This list can be sorted by {', '.join(self.sorts)}.")
        return Order(name, name != sort)

    def _sorted(self, query: Query, order: Order) -> Query:
        key = self.sorts[order.name]
        if order.after:
            query = query.where(_follows(key, self.id, order.after, descending=order.descending))
        return query.order_by(*(c.desc() if order.descending else c for c in (key, self.id)))


@dataclass(frozen=True)
class PackedListing(Listing):
    """An index serves the order of time. Any other order, and the text, need packed columns."""

    rows: Callable[[Scope], Rows]  # With a column for each of `sorts`.
    is_indexed: Callable[[Filters], bool] = lambda _: True  # Whether that index holds the filters.

    def count(self, scope: Scope) -> int:
        return len(self.rows(scope))

    def _first(self, scope: Scope, order: Order, count: int) -> list[Mark]:
        if order.name != "time" or not self.is_indexed(scope.filters):
            return ranked(self.rows(scope), order, count)
        if not scope.filters.text:
            return super()._first(scope, order, count)
        if not (top := super()._first(scope, order, _NEAR_ROWS)):
            return []
        # The rows at the top often hold a page of matches, and are searched far sooner than all.
        start, last = (moment_at(value) for value, _ in sorted((top[0], top[-1])))
        near = scope.filters.during(Period(scope.filters.zone, start, last + timedelta.resolution))
        found = ranked(self.rows(Scope(scope.connection, near)), order, count)
        is_whole = len(found) == count or len(top) < _NEAR_ROWS
        return found if is_whole else ranked(self.rows(scope), order, count)

    def _every(self, scope: Scope, order: Order) -> Iterator[AnyRow]:
        if not scope.filters.text:
            yield from super()._every(scope, order)
            return
        rows = self.rows(Scope(scope.connection, scope.filters))  # Only their ids are kept.
        ids = rows.first(order.name, len(rows), descending=order.descending)["id"]
        del rows
        for start in range(0, len(ids), _BATCH):
            yield from self._detailed(scope, ids[start : start + _BATCH].tolist())


def ranked(rows: Rows, order: Order, count: int) -> list[Mark]:
    name, descending = order.name, order.descending
    if order.after:
        rows = rows.where(_follows(rows[name], rows["id"], order.after, descending=descending))
    rows = rows.first(name, count, descending=descending)
    return list(zip(rows[name].tolist(), rows["id"].tolist(), strict=True))


def _follows(values: Any, ids: Any, mark: Mark, *, descending: bool) -> Any:
    """For columns of SQL and of NumPy alike."""
    value, last = mark
    if descending:
        return (values <= value) & ((values < value) | (ids < last))
    return (values >= value) & ((values > value) | (ids > last))


def _read_mark(mark: str) -> Mark:
    parts = _MARK.fullmatch(mark)
    if parts is None or max(abs(int(part)) for part in parts.groups()) > MAX_ID:
        raise FilterError("The link to this page of the list is broken. Start from its first page.")
    return int(parts[1]), int(parts[2])
