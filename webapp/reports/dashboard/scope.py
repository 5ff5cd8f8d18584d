"""One moment of the database under one set of filters, for reports that must agree."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Column as TableColumn
from sqlalchemy import Connection, MetaData, Select, Table, bindparam, func, select

from webapp.reports.dashboard import conditions
from webapp.reports.dashboard.conditions import Column, Conditions, ledger, runs, unindexed
from webapp.reports.dashboard.filters import Filters
from webapp.reports.dashboard.periods import DAY, Timeline, start_of
from webapp.reports.dashboard.text import matching_turns
from webapp.reports.transcript import AnyRow
from webapp.storage.base import insert_if_new
from webapp.storage.columns import Id
from webapp.storage.database import database

# A page asks many questions, so the text is searched for once. The snapshot's end drops the table.
_MATCHED = Table(
    "matched_turns",
    MetaData(),
    TableColumn("id", Id, primary_key=True, autoincrement=False),
    prefixes=["TEMPORARY"],
)


@dataclass(frozen=True, slots=True)
class Scope:
    connection: Connection
    filters: Filters

    def matching(self, turn: Column) -> Conditions:
        return [unindexed(turn).in_(select(_MATCHED.c.id))] if self.filters.text else []

    @property
    def generations(self) -> Conditions:
        return conditions.of_generations(self.filters) + self.matching(ledger.turn_id)

    @property
    def turns(self) -> Conditions:
        turn = func.coalesce(runs.turn_id, runs.id)
        return conditions.of_turns(self.filters) + self.matching(turn)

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

    def per_bar(
        self, query: Select[*tuple[Any, ...]], time: Column, timeline: Timeline
    ) -> list[Sequence[AnyRow]]:
        """A short read of an index for each bar is much quicker than sorting rows into bars."""
        query = query.where(time >= bindparam("start"), time < bindparam("end"))
        return [
            self.connection.execute(query, {"start": start, "end": end}).all()
            for start, end in itertools.pairwise(timeline.edges)
        ]


@contextmanager
def looking_at(filters: Filters) -> Iterator[Scope]:
    with database().snapshot() as connection:
        if filters.text:
            _MATCHED.create(connection)
            found = matching_turns(connection, filters.text)
            connection.execute(insert_if_new(connection, _MATCHED).from_select(["id"], found))
            if not database().is_sqlite:  # It would take any such table to be a small one.
                connection.exec_driver_sql(f"ANALYZE {_MATCHED.name}")
        yield Scope(connection, filters)
