"""Lists that are sorted, paged by key, and streamed whole."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, FromClause, Select, func, or_, select

from webapp.reports.dashboard.conditions import Column, Conditions
from webapp.reports.dashboard.filters import Filters
from webapp.reports.dashboard.periods import FilterError
from webapp.reports.dashboard.text import Ids, is_common, matching_turns
from webapp.reports.transcript import AnyRow
from webapp.storage.columns import MAX_ID
from webapp.storage.database import database

PAGE_ROWS = 50
_TOP_ROWS = (400, 4000)
_MARK = re.compile(r"(-?\d{1,19})_(\d{1,19})")
Rows = Select[*tuple[Any, ...]]


@dataclass(frozen=True, slots=True)
class Page:
    rows: Sequence[AnyRow]
    previous: str | None  # The `before` of the page before this one.
    next: str | None  # The `after` of the next.


@dataclass(frozen=True, slots=True)
class Listing:
    source: FromClause
    id: Column
    details: Rows  # The columns of a row, with whatever they are joined from.
    where: Callable[[Filters], Conditions]
    sorts: Mapping[str, Column]  # Whole numbers, never null. `time` is the default.
    searched: Column  # The id that `search` finds.
    search: Callable[[Connection, str, Sequence[int] | None], Ids] = matching_turns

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
        key, descending = self._order(sort)
        descending ^= bool(before)
        query = select(self.id, key).select_from(self.source).where(*self.where(filters))
        query = query.order_by(*self._by(key, descending))
        if mark := before or after:
            value, last = _read_mark(mark)
            if descending:
                query = query.where(key <= value, or_(key < value, self.id < last))
            else:
                query = query.where(key >= value, or_(key > value, self.id > last))
        with database().snapshot() as connection:
            found = self._first(connection, query, filters.text, size + 1)
            more, found = len(found) > size, found[:size][:: -1 if before else 1]
            wanted = self.details.where(self.id.in_([row[0] for row in found]))
            rows = {row.id: row for row in connection.execute(wanted)}
        if not found:
            return Page([], None, None)
        top, bottom = (f"{row[1]}_{row[0]}" for row in (found[0], found[-1]))
        return Page(
            [rows[row[0]] for row in found],
            top if (more if before else after) else None,
            bottom if before or more else None,
        )

    def _first(
        self, connection: Connection, query: Rows, text: str | None, count: int
    ) -> Sequence[AnyRow]:
        if text and is_common(connection, text):
            # Finding every match of a common word takes long, and a page needs only a few.
            for limit in _TOP_ROWS:
                top = connection.execute(query.add_columns(self.searched).limit(limit)).all()
                matches = self.search(connection, text, list({row[2] for row in top}))
                matched = set(connection.scalars(matches))
                found = [row for row in top if row[2] in matched]
                if len(found) >= count or len(top) < limit:
                    return found[:count]
        return connection.execute(self._saying(connection, query, text).limit(count)).all()

    def stream(self, filters: Filters, sort: str = "-time") -> Iterator[AnyRow]:
        """Every row as of one moment, a few at a time. A bad `sort` is refused at once."""
        query = self.details.where(*self.where(filters)).order_by(*self._by(*self._order(sort)))

        def rows() -> Iterator[AnyRow]:
            with database().snapshot(slow=True) as connection:
                found = self._saying(connection, query, filters.text)
                with connection.execute(found.execution_options(yield_per=500)) as result:
                    yield from result

        return rows()

    def summed(self, filters: Filters, *sums: Column) -> AnyRow:
        """How many `rows` the whole list has, and any other sums over them."""
        query = select(func.count().label("rows"), *sums).select_from(self.source)
        with database().snapshot() as connection:
            query = self._saying(connection, query.where(*self.where(filters)), filters.text)
            return connection.execute(query).one()

    def _saying(self, connection: Connection, query: Rows, text: str | None) -> Rows:
        if not text:
            return query
        return query.where(self.searched.in_(self.search(connection, text, None)))

    def _order(self, sort: str) -> tuple[Column, bool]:
        if (key := self.sorts.get(sort.removeprefix("-"))) is None:
            raise FilterError(f"This list can be sorted by {', '.join(self.sorts)}.")
        return key, sort.startswith("-")

    def _by(self, key: Column, descending: bool) -> list[Column]:
        return [key.desc(), self.id.desc()] if descending else [key, self.id]


def _read_mark(mark: str) -> tuple[int, int]:
    parts = _MARK.fullmatch(mark)
    if parts is None or max(abs(int(part)) for part in parts.groups()) > MAX_ID:
        raise FilterError("The link to this page of the list is broken. Start from its first page.")
    return int(parts[1]), int(parts[2])
