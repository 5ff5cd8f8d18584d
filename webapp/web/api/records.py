"""The dashboard as JSON: its reports, with the same filters, readers and audit."""

from collections.abc import Mapping
from typing import Any

from flask import Response, request
from werkzeug.exceptions import NotFound

from webapp.providers.text import clean
from webapp.reports.dashboard import lists, spending
from webapp.reports.dashboard.contexts import read_context
from webapp.reports.dashboard.filters import Filters
from webapp.reports.dashboard.generations import read_generation
from webapp.reports.dashboard.paging import PAGE_ROWS, Listing
from webapp.reports.dashboard.scope import looking_at
from webapp.reports.dashboard.traces import read_trace
from webapp.storage import User
from webapp.storage.columns import MAX_ID
from webapp.web.api import shapes
from webapp.web.api.errors import ApiError, unsupported
from webapp.web.api.gate import bp, keyed
from webapp.web.audit import audit_list, audit_read, audit_trial

MAX_PAGE_ROWS = 500
FILTERS = ("range", "from", "to", "tz", "user", "agent", "model", "status", "q")
_PAGING = ("sort", "limit", "after", "before")
# Any other is refused: a misspelt filter would otherwise give everything, and look right.
PARAMETERS = {
    "contexts": (*FILTERS, *_PAGING),
    "generations": (*FILTERS, "tool", "context", "source", "purpose", *_PAGING),
    "traces": (*FILTERS, "tool", "context", "cause", "rating", "purpose", *_PAGING),
    "costs": FILTERS,
    "context": ("branch", "until"),
    "generation": (),
    "trace": ("run",),
}


def _query(view: str) -> Mapping[str, str]:
    for name, values in request.args.lists():
        if name not in PARAMETERS[view]:
            raise unsupported(
                name[:100], f"this route takes {', '.join(PARAMETERS[view]) or 'none'}"
            )
        if len(values) > 1:
            raise ApiError(f"{name} is given more than once.", param=name)
    return request.args


def _number(query: Mapping[str, str], name: str, most: int = MAX_ID) -> int | None:
    if not (text := query.get(name, "").strip()):
        return None
    if not (text.isdecimal() and len(text) < 20 and 0 < int(text) <= most):
        raise ApiError(f"{name} must be a whole number from 1 to {most:,}.", param=name)
    return int(text)


def _json(shape: type[shapes.Shape], found: Any) -> Response:
    return Response(shape.model_validate(found).model_dump_json(), mimetype="application/json")


def _missing(what: str) -> NotFound:
    return NotFound(f"There is no such {what}. It may have been deleted, or be someone else's.")


def _page(name: str, listing: Listing, filters: Filters, shape: type[shapes.Shape]) -> Response:
    query = request.args
    page = listing.page(
        filters,
        query.get("sort") or "-time",
        after=query.get("after"),
        before=query.get("before"),
        size=_number(query, "limit", MAX_PAGE_ROWS) or PAGE_ROWS,
    )
    if name != "generations" or filters.text:
        audit_list(filters.viewer, (row.user for row in page.rows), name)
    rows = [row._asdict() for row in page.rows]
    return _json(shape, {"data": rows, "next": page.next, "previous": page.previous})


@bp.get("/contexts")
@keyed
def contexts(user: User) -> Response:
    filters = Filters.read(user, _query("contexts"))
    return _page("contexts", lists.chats(filters), filters, shapes.Page[shapes.ContextRow])


@bp.get("/generations")
@keyed
def generations(user: User) -> Response:
    filters = Filters.read(user, _query("generations"))
    return _page("generations", lists.GENERATIONS, filters, shapes.Page[shapes.GenerationRow])


@bp.get("/traces")
@keyed
def traces(user: User) -> Response:
    filters = Filters.read(user, _query("traces"))
    return _page("traces", lists.TURNS, filters, shapes.Page[shapes.TraceRow])


@bp.get("/costs")
@keyed
def costs(user: User) -> Response:
    with looking_at(Filters.read(user, _query("costs"))) as scope:
        found, timeline = spending.breakdown(scope), scope.timeline()
        spent = spending.over_time(scope, timeline, None)
    bars = [
        {"start": period.start, "end": period.end, "spend": spending.added(bar.values())}
        for period, bar in zip(timeline.periods, spent, strict=True)
    ]
    body = {"total": found.total, "by": found.by, "unit": timeline.unit, "over_time": bars}
    return _json(shapes.Costs, body)


@bp.get("/contexts/<int:context_id>")
@keyed
def context(user: User, context_id: int) -> Response:
    query = _query("context")
    branch, until = _number(query, "branch"), _number(query, "until")
    if (found := read_context(user, context_id, branch=branch, until=until)) is None:
        raise _missing("context")
    audit_read(user, "Read a conversation", found.context.owner_id, f"context {context_id}")
    messages = [m for turn in found.page.turns for m in (turn.question, *turn.replies) if m]
    body = {"context": found.context, "total": found.total, "messages": messages}
    return _json(shapes.ContextDetail, body | {"earlier": found.page.earlier})


@bp.get("/generations/<int:generation_id>")
@keyed
def generation(user: User, generation_id: int) -> Response:
    _query("generation")
    if (found := read_generation(user, generation_id)) is None:
        raise _missing("generation")
    audit_read(user, "Read a generation", found.entry.owner_id, f"generation {generation_id}")
    audit_trial(user, found.entry.purpose, found.entry.run_id)
    return _json(shapes.GenerationDetail, found)


@bp.get("/traces/<path:trace_id>")
@keyed
def trace(user: User, trace_id: str) -> Response:
    if (found := read_trace(user, clean(trace_id), _number(_query("trace"), "run"))) is None:
        raise _missing("trace")
    for turn in found.turns:
        audit_read(user, "Read a trace", turn.run.owner_id, f"run {turn.run.id}")
        audit_trial(user, turn.run.purpose, turn.run.id)
    return _json(shapes.TraceDetail, found)
