"""What the text filter finds: words in a message, a trace id, or the name of a tool."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sqlalchemy import CompoundSelect, Connection, Select, func, select, union_all

from webapp.reports.dashboard.conditions import ledger, runs, runs_using, spans
from webapp.reports.packed.sources import MESSAGES, RUNS
from webapp.reports.search import matching_messages
from webapp.storage import AgentContext, AgentMessage, AgentRun

if TYPE_CHECKING:
    from webapp.reports.packed.columns import Numbers, Reader

_COMMON = 4000
_TRACE_ID = re.compile("[0-9a-f]{32}")
_runs = AgentRun.__table__.alias("found").c
_messages, _contexts = AgentMessage.__table__.c, AgentContext.__table__.alias("titled").c
Ids = Select[Any] | CompoundSelect[Any]


def matching_turns(reader: Reader, text: str) -> Numbers:
    import numpy as np

    (said,), (used,) = reader.numbers(matching_messages(text)), reader.numbers(runs_using(text))
    (traced,) = reader.numbers(select(runs.id).filter_by(trace_id=text))
    # The ledger still knows a deleted chat's traces, but has no index of them.
    if _TRACE_ID.fullmatch(text) and not len(traced):
        (traced,) = reader.numbers(select(ledger.turn_id).filter_by(trace_id=text))
    found = [used, traced]
    if len(said):
        messages = reader.columns(MESSAGES, "id", int(said.min()), int(said.max()))
        found.append(messages["run"][np.isin(messages["id"], said)])
    every = reader.columns(RUNS)
    # A turn that answers a question again did not write that question.
    hit = np.isin(every["id"], np.concatenate(found)) | np.isin(every["question"], said)
    return np.concatenate([every["turn"][hit], traced])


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


def matching_contexts(connection: Connection, text: str, among: Sequence[int] | None = None) -> Ids:
    titled = select(_contexts.id).where(_contexts.title.icontains(text, autoescape=True))
    used, messages = select(_runs.context_id).where(_runs.id.in_(runs_using(text))), None
    if among is not None:
        titled = titled.where(_contexts.id.in_(among))
        called = runs_using(text).where(spans.run_id == _runs.id).correlate(_runs.id.table)
        used = select(_runs.context_id).where(_runs.context_id.in_(among), called.exists())
        messages = select(_messages.id).where(_messages.context_id.in_(among)).correlate(None)
    said = select(_messages.context_id).where(_messages.id.in_(_said(connection, text, messages)))
    return union_all(said, titled, used, select(_runs.context_id).filter_by(trace_id=text))
