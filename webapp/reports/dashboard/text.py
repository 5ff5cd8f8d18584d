"""What the text filter finds: words in a message, a trace id, or the name of a tool."""

import re
from collections.abc import Sequence
from typing import Any

from sqlalchemy import CompoundSelect, Connection, Select, and_, func, or_, select, union_all

from webapp.reports.search import matching_messages
from webapp.storage import AgentContext, AgentMessage, AgentRun, LedgerEntry, Span
from webapp.storage.spans import IS_TOOL_CALL

_COMMON = 4000
_TRACE_ID = re.compile("[0-9a-f]{32}")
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


def _said(connection: Connection, text: str, messages: Ids | None) -> Select[Any]:
    """Given some messages, the index is read only from the first to the last of them."""
    found = matching_messages(text).subquery().c[0]
    if messages is None:
        return select(found)
    ids = messages.subquery().c[0]
    first, last = connection.execute(select(func.min(ids), func.max(ids))).one()
    # Adding 0 keeps the planner from beginning the search anew for each id.
    return select(found).where(found.between(first or 0, last or 0), (found + 0).in_(messages))


def matching_turns(connection: Connection, text: str, among: Sequence[int] | None = None) -> Ids:
    """With `among`, the answer is complete only for those turns."""
    used, messages = runs_using(text), None
    if among is not None:
        runs = select(_runs.id, _runs.context_id, _runs.question_id)
        family = runs.where(or_(_runs.id.in_(among), _runs.turn_id.in_(among))).cte("family").c
        used = used.where(Span.run_id.in_(select(family.id)))
        written = (
            select(_messages.id)
            .correlate(None)
            .where(
                _messages.context_id.in_(select(family.context_id)),
                _messages.run_id.in_(select(family.id)),
            )
        )
        messages = union_all(written, select(family.question_id))
    hits = select(*_messages["id", "run_id", "context_id", "role"])
    hit = hits.where(_messages.id.in_(_said(connection, text, messages))).cte("hit").c
    # A turn that answers a question again did not write that question.
    later = and_(_runs.context_id == hit.context_id, _runs.id > func.coalesce(hit.run_id, 0))
    traced = select(_runs.id).filter_by(trace_id=text)
    found = [
        select(_TURN).where(_runs.id == hit.run_id),
        select(_TURN).where(hit.role == "user", later, _runs.question_id == hit.id),
        turns_of(union_all(used, traced)),
    ]
    # The ledger still knows a deleted chat's traces, but has no index of them.
    if _TRACE_ID.fullmatch(text) and not connection.scalar(traced.limit(1)):
        found.append(select(LedgerEntry.turn_id).filter_by(trace_id=text).correlate(None))
    return union_all(*found)


def matching_contexts(connection: Connection, text: str, among: Sequence[int] | None = None) -> Ids:
    titled = select(_contexts.id).where(_contexts.title.icontains(text, autoescape=True))
    used, messages = select(_runs.context_id).where(_runs.id.in_(runs_using(text))), None
    if among is not None:
        titled = titled.where(_contexts.id.in_(among))
        called = runs_using(text).where(Span.run_id == _runs.id).correlate(_runs.id.table)
        used = select(_runs.context_id).where(_runs.context_id.in_(among), called.exists())
        messages = select(_messages.id).where(_messages.context_id.in_(among)).correlate(None)
    said = select(_messages.context_id).where(_messages.id.in_(_said(connection, text, messages)))
    return union_all(said, titled, used, select(_runs.context_id).filter_by(trace_id=text))
