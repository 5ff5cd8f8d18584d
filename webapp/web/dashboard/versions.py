"""An agent's versions: their list on its page, their marks on its charts, and two compared."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from flask import abort, request, url_for
from werkzeug import Response

from webapp.rendering.diffs import marked_changes
from webapp.rendering.formats import duration, money
from webapp.reports.dashboard.periods import FilterError, Timeline
from webapp.reports.dashboard.scope import Scope, looking_at
from webapp.reports.versions.comparison import compare
from webapp.reports.versions.history import Version, configuration, versions_of
from webapp.reports.versions.verdict import MIN_CHATS, Finding
from webapp.web.dashboard.page import Here, bp
from webapp.web.extensions import go_to

_SHOWN = 25
_LABEL_WIDTH = 30  # The percentage of a plot that a name needs.


@dataclass(frozen=True, slots=True)
class Listed:
    version: Version
    model: str
    changed: list[str]  # From the version that began before it.


@dataclass(frozen=True, slots=True)
class Mark:
    x: float
    name: str
    row: int | None
    leftwards: bool


@dataclass(frozen=True, slots=True)
class History:
    rows: list[Listed]
    count: int
    marks: list[Mark]


def history(scope: Scope, timeline: Timeline, *, whole: bool) -> History:
    versions = versions_of(scope)
    shown = versions if whole else versions[:_SHOWN]
    stored = [configuration(scope.connection, v) for v in versions[: len(shown) + 1]]
    rows = [
        Listed(version, own.models[0] if own else "", own.changed_from(was) if own and was else [])
        for version, (own, was) in zip(shown, itertools.pairwise([*stored, None]), strict=False)
    ]
    return History(rows, len(versions), _marks(shown, timeline))


def _marks(versions: Sequence[Version], timeline: Timeline) -> list[Mark]:
    """Newest first. A name goes in the first of two rows in which the later ones leave room."""
    marks, edges, free = [], timeline.edges, [100.0, 100.0]
    for version in versions:
        if edges[0] <= version.first < edges[-1]:
            bar = bisect.bisect_right(edges, version.first) - 1
            within = (version.first - edges[bar]) / (edges[bar + 1] - edges[bar])
            x = round(100 * (bar + within) / (len(edges) - 1), 2)
            leftwards = x + _LABEL_WIDTH > 100
            end = x if leftwards else x + _LABEL_WIDTH
            if (row := next((n for n, room in enumerate(free) if end <= room), None)) is not None:
                free[row] = end - _LABEL_WIDTH - 5 * leftwards
            marks.append(Mark(x, version.name, row, leftwards))
    return marks


def _value(finding: Finding, value: float) -> str:
    match finding.measure.name:
        case "cost":
            return money(round(value))
        case "time":
            return duration(value)
        case "steps":
            return f"{value:.2f}"
    return f"{value:.1%}"


def _change(finding: Finding, change: float) -> str:
    kind, size = finding.measure.kind, abs(change)
    text = _value(finding, size) if kind == "mean" else f"{100 * size:,.1f}"
    sign = "" if not text.strip("$0.") else "−" if change < 0 else "+"
    return sign + text + {"logarithm": "%", "share": " pt"}.get(kind, "")


@bp.get("/agents/<slug>/compare")
def choose_versions(slug: str) -> Response:
    """The two go in the path, where the filters cannot clear them."""
    a, b = (request.args.get(side) or abort(404) for side in "ab")
    return go_to(url_for(".compare_versions", slug=slug, first=a, second=b))


@bp.get("/agents/<slug>/compare/<first>/<second>")
def compare_versions(slug: str, first: str, second: str) -> str:
    here = Here(agent=slug)
    with looking_at(here.filters) as scope:
        known = {version.digest: version for version in versions_of(scope)}
        a, b = (known.get(digest) or abort(404) for digest in (first, second))
        if a is b:
            raise FilterError("Choose two different versions to compare.")
        found = compare(scope, a, b)
        old, new = (configuration(scope.connection, version) for version in (a, b))
    changed = new.changed_from(old) if old and new else []
    return here.render(
        "compare",
        slug=slug,
        found=found,
        changes={n: marked_changes(old.parts[n], new.parts[n]) for n in changed if old and new},
        same=[name for name in new.parts if name not in changed] if old and new else None,
        value=_value,
        change=_change,
        min_chats=MIN_CHATS,
    )
