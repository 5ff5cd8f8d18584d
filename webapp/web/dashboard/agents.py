"""The tools, the agents, and one agent as the registry has it."""

import logging
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from flask import Response, abort

from webapp.agentlib import ChatAgent
from webapp.providers.exchange import Json
from webapp.reports.dashboard import activity, spending
from webapp.reports.dashboard.choices import choices_for
from webapp.reports.dashboard.periods import FilterError
from webapp.reports.dashboard.scope import looking_at
from webapp.reports.dashboard.usage import agent_usage, tool_usage
from webapp.web.access import me
from webapp.web.dashboard import charts
from webapp.web.dashboard.lists import dollars
from webapp.web.dashboard.page import Here, bp, export, wants_csv
from webapp.web.dashboard.versions import history
from webapp.web.extensions import runtime
from webapp.web.models import own_model

log = logging.getLogger(__name__)
_COMMON = ("name", "count", "failed", "failure_rate", "median_ms", "p95_ms")
_SPEND = ("generation_count", "unpriced_count", "estimated_count")


def _table(here: Here, name: str, rows: Sequence[Any], *own: str) -> str | Response:
    sort, columns = here.query.get("sort", "-count"), (*_COMMON, *own)
    if (key := sort.removeprefix("-")) not in (*columns, "cost"):
        raise FilterError(f"This list can be sorted by {', '.join(columns)}, cost.")
    rows = sorted(rows, key=lambda row: _rank(getattr(row, key)), reverse=sort != key)
    if not wants_csv():
        return here.render(name, rows=rows, sort=sort, registry=runtime().registry)
    cells = [
        [*attrgetter(*columns)(row), *attrgetter(*_SPEND)(row.spend), dollars(row.spend)]
        for row in rows
    ]
    return export(name, [*columns, *_SPEND, "cost_usd"], cells)


def _rank(value: Any) -> tuple[bool, Any]:
    return value is not None, value.casefold() if isinstance(value, str) else value or 0


@bp.get("/tools.csv")
@bp.get("/tools")
def tools() -> str | Response:
    here = Here("sort")
    with looking_at(here.filters) as scope:
        rows = tool_usage(scope)
    return _table(here, "tools", rows, "cached", "hit_rate")


@bp.get("/agents.csv")
@bp.get("/agents")
def agents() -> str | Response:
    here = Here("sort")
    known = [
        slug for slug in runtime().registry.available_to(me()) if here.filters.agent in (None, slug)
    ]
    with looking_at(here.filters) as scope:
        rows = agent_usage(scope, known)
    return _table(here, "agents", rows)


def _schemas(agent: type[ChatAgent]) -> tuple[list[Json], str | None]:
    """The tools that it would offer the viewer, or why that cannot be told."""
    try:
        return agent(user=me()).tools, None
    except Exception as error:
        log.warning("The tools of %s could not be listed", agent.slug, exc_info=True)
        return [], type(error).__name__


@bp.get("/agents/<path:slug>")
def agent(slug: str) -> str:
    here = Here("all", default_range="30d", agent=slug)
    found = runtime().registry.find(slug, me())
    with looking_at(here.filters) as scope:
        timeline, costs = scope.timeline(), spending.totals_by(scope, "model")
        spent = spending.over_time(scope, timeline, "model")
        turns, each = activity.turns_over_time(scope, timeline)
        versions = history(scope, timeline, whole="all" in here.query)
    if not (found or turns.count or slug in choices_for(me()).agents):
        abort(404)
    schemas, problem = _schemas(found) if found else ([], None)
    return here.render(
        "agent",
        slug=slug,
        agent=found,
        model=found and own_model(found),
        schemas=schemas,
        problem=problem,
        spent=spending.Totals.of(costs.values()),
        turns=turns,
        versions=versions,
        charts=[
            charts.spend_chart(here, timeline, spent, "model", list(costs)),
            charts.latency_chart(here, timeline, each, whole=True),
        ],
    )
