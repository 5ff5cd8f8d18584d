"""What the text filter finds: words in a message, a trace id, or the name of a tool."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import CompoundSelect, Connection, Select, func, or_, select, union_all

from webapp.reports.search import matching_messages
from webapp.storage import AgentContext, AgentMessage, AgentRun, Span
from webapp.storage.spans import IS_TOOL_CALL

_COMMON = 4000
_runs = AgentRun.__table__.alias("found").c
_messages, _contexts = AgentMessage.__table__.c, AgentContext.__table__.alias("titled").c
_TURN = func.coalesce(_runs.turn_id, _runs.id)
Ids = Select[Any] | CompoundSelect[Any]


def runs_using(tool: str) -> Select[Any]:
    spans = Span.__table__.c
    return select(spans.run_id).where(IS_TOOL_CALL, spans.label == tool).correlate(None)


def turns_of(runs: Ids) -> Select[Any]:
    return select(_TURN).where(_runs.id.in_(runs))


def is_common(connection: Connection, text: str) -> bool:
    """Whether the rows at the top of a list are likely to hold a page of matches."""
    return any(
        connection.scalar(found.offset(_COMMON).limit(1))
        for found in (matching_messages(text), runs_using(text))
    )


def _said(connection: Connection, text: str, *among: Any) -> Select[Any]:
    """Given conditions on messages, the index is read only from the first to the last of those."""
    found = matching_messages(text).subquery().c[0]
    if not among:
        return select(found)
    ids = connection.scalars(select(_messages.id).where(*among)).all()
    return select(found).where(found.between(min(ids, default=0), max(ids, default=0)))


def matching_turns(connection: Connection, text: str, among: Sequence[int] | None = None) -> Ids:
    """With `among`, the answer is complete only for those turns."""
    used, narrowed = runs_using(text), []
    if among is not None:
        family = or_(_runs.id.in_(among), _runs.turn_id.in_(among))
        runs = connection.execute(select(_runs.id, _runs.context_id).where(family)).all()
        ids, contexts = [run[0] for run in runs], {run[1] for run in runs}
        used = used.where(Span.run_id.between(min(ids, default=0), max(ids, default=0)))
        narrowed = [_messages.context_id.in_(contexts - {None}), _messages.run_id.in_(ids)]
    said = select(_messages.run_id).where(_messages.id.in_(_said(connection, text, *narrowed)))
    return turns_of(union_all(said, used, select(_runs.id).filter_by(trace_id=text)))


def matching_contexts(connection: Connection, text: str, among: Sequence[int] | None = None) -> Ids:
    titled = select(_contexts.id).where(_contexts.title.icontains(text, autoescape=True))
    used, narrowed = select(_runs.context_id).where(_runs.id.in_(runs_using(text))), []
    if among is not None:
        titled = titled.where(_contexts.id.in_(among))
        called = runs_using(text).where(Span.run_id == _runs.id).correlate(_runs.id.table)
        used = select(_runs.context_id).where(_runs.context_id.in_(among), called.exists())
        narrowed = [_messages.context_id.in_(among)]
    said = select(_messages.context_id).where(_messages.id.in_(_said(connection, text, *narrowed)))
    return union_all(said, titled, used, select(_runs.context_id).filter_by(trace_id=text))
