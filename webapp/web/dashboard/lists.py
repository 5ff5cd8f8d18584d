"""The lists of traces, generations, contexts and tool calls, as pages and as CSV."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from flask import Response, request

from webapp.reports.dashboard import lists
from webapp.reports.dashboard.paging import Listing
from webapp.reports.dashboard.scope import looking_at
from webapp.reports.dashboard.spending import totals
from webapp.storage.columns import to_dollars
from webapp.web.audit import audit_export, audit_list
from webapp.web.dashboard.page import Here, bp, export, wants_csv

_TOTALS = "input_tokens output_tokens generation_count unpriced_count estimated_count cost_usd"
_GENERATIONS = (
    "id created_at trace_id context_id user agent version provider model purpose tool status "
    "input_tokens cached_tokens cache_write_tokens output_tokens reasoning_tokens cost_usd "
    "cost_source input_rate cached_rate cache_write_rate output_rate first_token_ms duration_ms"
)
_TRACES = (
    "id created_at trace_id context_id user agent action_name model status error_kind "
    f"first_token_ms duration_ms {_TOTALS} rating question"
)
_CONTEXTS = f"id created_at updated_at user agent action_name name title message_count {_TOTALS}"
_CALLS = "id created_at trace_id user agent tool status cached duration_ms arguments result"


def dollars(total: Any) -> Decimal | None:
    """Unrounded. Empty, and not zero, if all that is known is that a call has no price."""
    unpriced: int = getattr(total, "unpriced_count", 0)
    return None if unpriced and not total.cost_nano else to_dollars(total.cost_nano)


def _cells(here: Here, rows: Iterator[Any], names: Sequence[str]) -> Iterator[list[object]]:
    places: list[int] = []
    times = [place for place, name in enumerate(names) if name.endswith("_at")]
    cost = names.index("cost_usd") if "cost_usd" in names else None
    for row in rows:
        places = places or [row._fields.index(n.replace("_usd", "_nano")) for n in names]
        cells = [row[place] for place in places]
        for place in times:
            cells[place] = datetime.isoformat(here.local(cells[place]))
        if cost is not None and cells[cost] is not None:
            cells[cost] = to_dollars(cells[cost]) if cells[cost] else dollars(row)
        yield cells


def _listed(here: Here, listing: Listing, name: str, columns: str) -> str | Response:
    sort = here.query.get("sort", "-time")
    viewer, has_text = here.filters.viewer, name != "generations" or here.filters.text
    if wants_csv():
        names, rows = columns.split(), listing.stream(here.filters, sort)
        rows = audit_export(viewer, rows, f"{name}.csv") if has_text else rows
        return export(name, names, _cells(here, rows, names))
    if "totals" in request.args:  # They read every row, so the page asks for them afterwards.
        with looking_at(here.filters) as scope:
            count, total = listing.count(scope), totals(scope) if name == "generations" else None
        return here.render("_totals", count=count, total=total, name=name)
    marks = {"after": request.args.get("after"), "before": request.args.get("before")}
    page = listing.page(here.filters, sort, after=marks["after"], before=marks["before"])
    if has_text:
        audit_list(viewer, (row.user for row in page.rows), name)
    return here.render(name, page=page, sort=sort, first_page=not any(marks.values()))


@bp.get("/traces.csv")
@bp.get("/traces")
def traces() -> str | Response:
    here = Here("sort", "tool", "context", "trace", "cause", "rating", "purpose")
    return _listed(here, lists.TURNS, "traces", _TRACES)


@bp.get("/generations.csv")
@bp.get("/generations")
def generations() -> str | Response:
    here = Here("sort", "tool", "context", "trace", "source", "purpose")
    return _listed(here, lists.GENERATIONS, "generations", _GENERATIONS)


@bp.get("/contexts.csv")
@bp.get("/contexts")
def contexts() -> str | Response:
    here = Here("sort")
    return _listed(here, lists.chats(here.filters), "contexts", _CONTEXTS)


@bp.get("/tools/calls.csv")
@bp.get("/tools/calls")
def calls() -> str | Response:
    return _listed(Here("sort", "tool", "cached"), lists.TOOL_CALLS, "calls", _CALLS)
