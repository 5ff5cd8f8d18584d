"""Finds the first rows of the list of contexts without weighing or searching every one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import CompoundSelect, Connection, Select, func, select, union_all

from webapp.reports.dashboard.conditions import Conditions, contexts, owned, runs_using, spans
from webapp.reports.dashboard.filters import Filters
from webapp.reports.dashboard.paging import Listing, Mark, Order, ranked
from webapp.reports.dashboard.periods import Period
from webapp.reports.dashboard.scope import Scope
from webapp.reports.dashboard.spending import by_context
from webapp.reports.search import matching_messages
from webapp.storage import AgentContext, AgentMessage, AgentRun
from webapp.storage.expressions import one_of, unindexed

_COMMON = 4000
_SPARE = 2000  # Of the first contexts by cost, since the filters may leave most of them out.
_TOP_ROWS = (400, 4000)
_runs = AgentRun.__table__.alias("found").c
_messages, _contexts = AgentMessage.__table__.c, AgentContext.__table__.alias("titled").c
Ids = Select[Any] | CompoundSelect[Any]


@dataclass(frozen=True)
class ContextListing(Listing):
    def _wanted(self, scope: Scope) -> Conditions:
        if not (text := scope.filters.text):
            return self.where(scope.filters)
        return [*self.where(scope.filters), self.id.in_(_matching(scope.connection, text))]

    def _first(self, scope: Scope, order: Order, count: int) -> list[Mark]:
        connection, text = scope.connection, scope.filters.text
        if text and _is_common(connection, text):
            # Finding every match of a common word takes long, and a page needs only a few.
            for limit in _TOP_ROWS:
                top = self._top(scope, order, limit)
                matched = set(connection.scalars(_matching(connection, text, [m[1] for m in top])))
                found = [mark for mark in top if mark[1] in matched]
                if len(found) >= count or len(top) < limit:
                    return found[:count]
        return super()._first(scope, order, count) if text else self._top(scope, order, count)

    def _top(self, scope: Scope, order: Order, count: int) -> list[Mark]:
        """Under every filter but the text."""
        filters, wanted = scope.filters, self.where(scope.filters)
        if order.name == "cost":
            ever = Filters(filters.viewer, Period(filters.zone), filters.now)
            (ids,) = scope.reader.numbers(select(self.id).where(*owned(filters, contexts.owner_id)))
            costs = by_context(Scope(scope.connection, ever).generations(), ids)
            top = ranked(costs, order, count + _SPARE)
            passing = select(self.id).where(*wanted, one_of(self.id, [mark[1] for mark in top]))
            passed = set(scope.connection.scalars(passing))
            if len(passed) >= count or len(top) < count + _SPARE:
                return [mark for mark in top if mark[1] in passed][:count]
        return self._marks(scope, wanted, order, count)


def _is_common(connection: Connection, text: str) -> bool:
    """Whether the rows at the top of a list are likely to hold a page of matches."""
    return any(
        connection.scalar(found.offset(_COMMON).limit(1))
        for found in (matching_messages(text), runs_using(text))
    )


def _said(connection: Connection, text: str, messages: Ids | None) -> Select[Any]:
    """Given some messages, the index is read only from the first to the last of them."""
    found = matching_messages(text).subquery().c[0]
    if messages is None:
        return select(found)
    ids = unindexed(messages.subquery().c[0])
    first, last = connection.execute(select(func.min(ids), func.max(ids))).one()
    among = unindexed(found).in_(messages)  # Or the search would begin anew for each id.
    return select(found).where(found.between(first or 0, last or 0), among)


def _matching(connection: Connection, text: str, among: Sequence[int] | None = None) -> Ids:
    titled = select(_contexts.id).where(_contexts.title.icontains(text, autoescape=True))
    used, messages = select(_runs.context_id).where(_runs.id.in_(runs_using(text))), None
    if among is not None:
        titled = titled.where(_contexts.id.in_(among))
        called = runs_using(text).where(spans.run_id == _runs.id).correlate(_runs.id.table)
        used = select(_runs.context_id).where(_runs.context_id.in_(among), called.exists())
        messages = select(_messages.id).where(_messages.context_id.in_(among)).correlate(None)
    said = select(_messages.context_id).where(_messages.id.in_(_said(connection, text, messages)))
    return union_all(said, titled, used, select(_runs.context_id).filter_by(trace_id=text))
