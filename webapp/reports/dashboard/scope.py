"""One moment of the database under one set of filters, for reports that must agree."""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy import Connection, func, select

from webapp.reports.dashboard import conditions
from webapp.reports.dashboard.conditions import Conditions, ledger, runs
from webapp.reports.dashboard.filters import NONE, Filters
from webapp.reports.dashboard.periods import DAY, Period, Timeline, start_of
from webapp.reports.dashboard.text import matching_turns
from webapp.reports.packed.sources import CALLS, RUNS, STEPS, Source
from webapp.storage.columns import MAX_ID
from webapp.storage.database import database

if TYPE_CHECKING:
    from webapp.reports.packed.columns import Columns, Reader
    from webapp.reports.packed.rows import Rows

Where = Callable[[Filters], Conditions]


class Scope:
    """Each set of rows is under all the filters. A `period` takes the place of theirs."""

    def __init__(self, connection: Connection, filters: Filters) -> None:
        self.connection, self.filters = connection, filters
        self._found: dict[tuple[Where, int, int], Rows] = {}
        self._searched_from = MAX_ID

    def generations(self, period: Period | None = None) -> Rows:
        by_row = self.filters.context or self.filters.trace
        return self._during(CALLS, conditions.of_generations, period, by_row)

    def turns(self, period: Period | None = None, where: Where = conditions.of_turns) -> Rows:
        by_row = self.filters.context or self.filters.trace or self.filters.tool
        return self._during(RUNS, where, period, by_row)

    def tool_calls(self) -> Rows:
        from webapp.reports.packed.rows import Rows

        filters = self.filters
        columns = self.reader.columns(STEPS, "time", *(times := filters.period.microseconds))
        found = Rows.of(columns, *conditions.of_calls(filters)).between("time", *times)
        if not (len(found) and (conditions.of_callers(filters) or filters.text)):
            return found
        later = self.reader.columns(RUNS, "id", int(found["run"].min()))
        return found.among("run", self._saying(self._rows(later, conditions.of_callers))["id"])

    def _during(self, source: Source, where: Where, period: Period | None, by_row: object) -> Rows:
        first, last = (period or self.filters.period).microseconds
        for (known_where, low, high), known in self._found.items():
            if known_where is where and low <= first and last <= high:
                return known if (low, high) == (first, last) else known.between("time", first, last)
        found = self._rows(self.reader.columns(source, "time", first, last), where, by_row=by_row)
        found = self._found[where, first, last] = self._saying(found.between("time", first, last))
        return found

    def _rows(self, columns: Columns, where: Where, *, by_row: object = None) -> Rows:
        """`by_row` is true if a row's kind and owner do not tell whether it is wanted."""
        from webapp.reports.packed.rows import Rows

        if by_row:
            wanted = select(columns.source.table.c.id).where(*where(self.filters))
            return Rows.of(columns).among("id", self.reader.numbers(wanted)[0])
        found = Rows.of(columns, *where(replace(self.filters, any_owner=True)))
        for owner in self.filters.owners:
            found = found.where(found["owner"] == (0 if owner == NONE else owner))
        return found

    def _saying(self, rows: Rows) -> Rows:
        if not (self.filters.text and len(rows)):
            return rows
        if (first := int(rows["turn"].min())) < self._searched_from:
            self._matched = matching_turns(self.reader, self.filters.text, first)
            self._searched_from = first
        return rows.among("turn", self._matched)

    @functools.cached_property
    def reader(self) -> Reader:
        from webapp.reports.packed.columns import Reader

        return Reader(self.connection)

    def timeline(self) -> Timeline:
        """Over the period. An open end reaches today, or as far as the viewer's rows do."""
        filters, zone = self.filters, self.filters.zone
        start, end = filters.period.start, filters.period.end
        if start is None or end is None:
            known: list[datetime | None] = [end - DAY] if end else [start, filters.now]
            for table, pick in itertools.product((ledger, runs), (func.min, func.max)):
                seen = conditions.visible(filters.viewer, table.owner_id)
                seen += conditions.within(filters.period, table.created_at)
                known.append(self.connection.scalar(select(pick(table.created_at)).where(*seen)))
            days = [moment.astimezone(zone).date() for moment in known if moment]
            start, end = start or start_of(min(days), zone), end or start_of(max(days) + DAY, zone)
        return Timeline.of(zone, start, end)


@contextmanager
def looking_at(filters: Filters, *, slow: bool = False) -> Iterator[Scope]:
    with database().snapshot(slow=slow) as connection:
        yield Scope(connection, filters)
