"""What every dashboard page shares: its filters, its links, and who may read what."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from flask import Blueprint, Response, abort, current_app, render_template, request
from werkzeug.exceptions import BadRequest

from webapp.reports.dashboard.choices import choices_for
from webapp.reports.dashboard.conditions import FAILURES
from webapp.reports.dashboard.filters import NONE, STATUSES, Filters
from webapp.reports.dashboard.periods import RANGES, FilterError, Period
from webapp.web.access import me
from webapp.web.audit import audit_read
from webapp.web.downloads import csv_bytes, download
from webapp.web.time_zone import browser_zone

bp = Blueprint("dashboard", __name__)
_WHEN = ("range", "from", "to")
_SHARED = (*_WHEN, "tz", "user", "agent", "model", "status", "q")
_CONSTANTS = {"NONE": NONE, "STATUSES": STATUSES, "RANGES": RANGES}


@bp.errorhandler(FilterError)
def _bad_filter(error: FilterError) -> Any:
    return current_app.handle_http_exception(BadRequest(str(error)))


def opening(owner_id: int | None, kind: str, record_id: int) -> None:
    """Every page that shows what was said passes here first: a `run`, `context` or `generation`."""
    if owner_id != me().id and not me().is_admin:
        abort(404)
    action = {"run": "Read a trace", "context": "Read a conversation"}.get(kind, f"Read a {kind}")
    audit_read(me(), action, owner_id, f"{kind} {record_id}")


class Here:
    """The page being asked for. `own` names the parameters that it has besides the shared ones."""

    def __init__(self, *own: str, default_range: str | None = None, **fixed: str) -> None:
        given = {name: request.args.get(name, "").strip() for name in (*_SHARED, *own)}
        self.asked = {name: value for name, value in given.items() if value}
        if "from" in self.asked or "to" in self.asked:
            self.asked.pop("range", None)
        self.query, self.fixed = self.asked | fixed, fixed
        if default_range and not self.asked.keys() & _WHEN:
            self.query["range"] = default_range
        usual = browser_zone()
        self.filters = Filters.read(me(), {"tz": usual.key if usual else "UTC", **self.query})
        self.root, self._path = request.script_root, quote(request.path)
        self._year = self.filters.now.astimezone(self.filters.zone).year

    @property
    def is_filtered(self) -> bool:
        return bool(self.asked.keys() - {"tz", "sort", "by", "all"})

    @property
    def carried(self) -> str:
        """What the tabs take along."""
        return urlencode({name: value for name, value in self.asked.items() if name in _SHARED})

    @property
    def failures(self) -> str:
        """The `status` that selects the failures among the rows that are selected now."""
        return ",".join(s for s in FAILURES if s in (self.filters.statuses or FAILURES))

    @property
    def not_failures(self) -> str:
        return ",".join(s for s in self.filters.statuses or STATUSES if s not in FAILURES)

    def to(self, path: str, period: Period | None = None, **changes: object) -> str:
        """Another page, under the shared filters."""
        query: dict[str, object] = {n: v for n, v in self.query.items() if n in _SHARED}
        if period:
            query = {n: v for n, v in query.items() if n not in _WHEN} | period.query()
        return self._url(path, query | changes)

    def same(self, suffix: str = "", **changes: object) -> str:
        """This page again, from its first rows. A change to `None` drops that parameter."""
        return self._url(self._path + suffix, self.query | changes)

    def narrowed(self, link: str, name: str, value: str) -> str:
        """A link from `to` that has a query, with one filter set. A chart makes hundreds."""
        path, _, query = link.partition("?")
        kept = [pair for pair in query.split("&") if not pair.startswith(f"{name}=")]
        return f"{path}?{'&'.join(kept)}&{name}={quote(value, safe='')}"

    def _url(self, path: str, query: dict[str, object]) -> str:
        if query.keys() & _WHEN:  # A day must mean the same to whoever gets the link.
            query.setdefault("tz", self.filters.zone.key)
        given = urlencode({name: value for name, value in query.items() if value is not None})
        return f"{self.root}{path}?{given}" if given else self.root + path

    def trace(self, trace_id: str, run_id: int | None = None) -> str:
        return f"{self.root}/traces/{quote(trace_id, safe='')}{f'?run={run_id}' if run_id else ''}"

    def local(self, moment: datetime) -> datetime:
        return moment.astimezone(self.filters.zone)

    def when(self, moment: datetime) -> str:
        local = self.local(moment)
        year = "" if local.year == self._year else f" {local.year}"
        return f"{local.day} {local:%b}{year}, {local:%H:%M:%S}"

    def render(self, template: str, **values: object) -> str:
        return render_template(
            f"dashboard/{template}.html",
            here=self,
            admin=self.filters.viewer.is_admin,
            choices=lambda: choices_for(self.filters.viewer),
            **_CONSTANTS,
            **values,
        )


def export(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Response:
    return download(csv_bytes(header, rows), f"{name}.csv", "text/csv")


def wants_csv() -> bool:
    return request.path.endswith(".csv")
