"""The overview and the costs."""

from operator import attrgetter
from typing import Any

from flask import Response

from webapp.reports.budgets import own_standings
from webapp.reports.dashboard import activity, spending
from webapp.reports.dashboard.periods import FilterError
from webapp.reports.dashboard.scope import looking_at
from webapp.reports.dashboard.spending import DIMENSIONS, Dimension, Spend
from webapp.storage.budgets import Budgets
from webapp.storage.columns import to_dollars
from webapp.storage.ledger import TOKEN_COLUMNS
from webapp.web.audit import audit_list
from webapp.web.dashboard import charts
from webapp.web.dashboard.lists import dollars
from webapp.web.dashboard.page import Here, bp, export

_SHOWN_ROWS = 8
_SPEND = ("cost_usd", "estimated_usd", "generation_count", "unpriced_count", "estimated_count")


@bp.get("/overview")
def overview() -> str:
    here = Here(default_range="30d")
    before = here.filters.period.before(here.filters.now)
    with looking_at(here.filters) as scope:
        timeline = scope.timeline()
        spent = spending.over_time(scope, timeline, None)
        turns, each = activity.turns_over_time(scope, timeline)
        found: dict[str, Any] = {
            "spent_before": before and spending.spent(scope.generations(before)),
            "turns_before": before and activity.Turns.of(scope.turns(before)),
            "running": activity.running_now(scope),
            "costliest": activity.costliest_chats(scope),
            "failures": activity.failures(scope),
        }
    quoted = [*found["running"], *(chat.context for chat in found["costliest"] if chat.context)]
    quoted += [failure.latest for failure in found["failures"]]
    audit_list(here.filters.viewer, (row.user for row in quoted), "overview")
    return here.render(
        "overview",
        before=before,
        spent=spending.added(spend for bar in spent for spend in bar.values()),
        turns=turns,
        charts=[
            charts.spend_chart(here, timeline, spent),
            charts.turns_chart(here, timeline, each),
            charts.latency_chart(here, timeline, each, whole=False),
            charts.latency_chart(here, timeline, each, whole=True),
        ],
        max_running=activity.MAX_RUNNING,
        **found,
    )


@bp.get("/overview/running")
def running() -> str:
    here = Here()
    with looking_at(here.filters) as scope:
        turns = activity.running_now(scope)
    audit_list(here.filters.viewer, (turn.user for turn in turns), "overview")
    return here.render("_running", running=turns, max_running=activity.MAX_RUNNING)


def _dimension(here: Here) -> Dimension:
    by = here.query.get("by", "model")
    if by not in DIMENSIONS:
        raise FilterError(f"“by” must be one of {', '.join(DIMENSIONS)}.")
    return by


@bp.get("/costs")
def costs() -> str:
    here = Here("by", "all")
    by, budgets = _dimension(here), Budgets.load()
    with looking_at(here.filters) as scope:
        standings = own_standings(scope.connection, budgets, here.filters.viewer, here.filters.now)
        found, timeline = spending.breakdown(scope), scope.timeline()
        spent, projection = spending.over_time(scope, timeline, by), spending.projection(scope)
    return here.render(
        "costs",
        by=by,
        found=found,
        chart=charts.spend_chart(here, timeline, spent, by, list(found.by[by])),
        projection=projection,
        budgets=budgets,
        standings=standings,
        shown=_SHOWN_ROWS,
        summed=spending.Totals.of,
    )


def _figures(spend: Spend) -> list[object]:
    counts = [spend.generation_count, spend.unpriced_count, spend.estimated_count]
    return [dollars(spend), to_dollars(spend.estimated_nano), *counts]


@bp.get("/costs.csv")
def costs_csv() -> Response:
    """By the dimension in `by` or, without one, over time."""
    here = Here("by")
    with looking_at(here.filters) as scope:
        if "by" in here.query:
            parts = spending.totals_by(scope, by := _dimension(here))
            tokens = attrgetter(*TOKEN_COLUMNS)
            rows = [[key, *_figures(part), *tokens(part)] for key, part in parts.items()]
            return export(f"costs by {by}", [by, *_SPEND, *TOKEN_COLUMNS], rows)
        timeline = scope.timeline()
        spent = spending.over_time(scope, timeline, None)
    edges = [here.local(edge).isoformat() for edge in timeline.edges]
    rows = [[*edges[n : n + 2], *_figures(bar.get("", Spend()))] for n, bar in enumerate(spent)]
    return export(f"costs by {timeline.unit}", ["start", "end", *_SPEND], rows)
