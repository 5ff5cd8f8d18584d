"""One moment of the database under one set of filters, for reports that must agree."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy import Connection, func, select

from webapp.reports.dashboard import conditions
from webapp.reports.dashboard.conditions import Conditions, ledger, runs
from webapp.reports.dashboard.filters import Filters
from webapp.reports.dashboard.periods import DAY, Period, Timeline, start_of
from webapp.reports.dashboard.text import matching_turns
from webapp.reports.packed.sources import CALLS, RUNS, STEPS, Source
from webapp.storage.columns import MAX_ID
from webapp.storage.database import database

if TYPE_CHECKING:
    from webapp.reports.packed.columns import Reader
    from webapp.reports.packed.rows import Rows


class Scope:
    """Each set of rows is under all the filters. A `period` takes the place of theirs."""

    def __init__(self, connection: Connection, filters: Filters) -> None:
        self.connection, self.filters = connection, filters
        self._generations: dict[Period, Rows] = {}
        self._searched_from = MAX_ID

    def generations(self, period: Period | None = None) -> Rows:
        filters = self.filters
        if (period := period or filters.period) not in self._generations:
            wanted, by_row = conditions.of_generations(filters), filters.context or filters.trace
            found = self._rows(CALLS, wanted, period, by_row=by_row)
            self._generations[period] = self._saying(found)
        return self._generations[period]

    def turns(self, period: Period | None = None) -> Rows:
        filters = self.filters
        wanted, by_row = (
            conditions.of_turns(filters),
            filters.context or filters.trace or filters.tool,
        )
        return self._saying(self._rows(RUNS, wanted, period or filters.period, by_row=by_row))

    def runs(self, wanted: Conditions) -> Rows:
        """Of the filters, only the period and the text apply."""
        return self._saying(self._rows(RUNS, wanted, self.filters.period))

    def tool_calls(self) -> Rows:
        from webapp.reports.packed.rows import Rows

        found = self._rows(STEPS, conditions.of_calls(self.filters), self.filters.period)
        wanted = conditions.of_callers(self.filters)
        if not (len(found) and (wanted or self.filters.text)):
            return found
        callers = Rows.of(self.reader.columns(RUNS, "id", int(found["run"].min())), *wanted)
        return found.among("run", self._saying(callers)["id"])

    def _rows(
        self, source: Source, wanted: Conditions, period: Period, *, by_row: object = None
    ) -> Rows:
        """`by_row` is true if a row's kind does not tell whether it is wanted."""
        from webapp.reports.packed.rows import Rows

        times = period.microseconds
        columns = self.reader.columns(source, "time", *times)
        if by_row:
            (ids,) = self.reader.numbers(select(source.table.c.id).where(*wanted))
            found = Rows.of(columns).among("id", ids)
        else:
            found = Rows.of(columns, *wanted)
        return found.between("time", *times)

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
