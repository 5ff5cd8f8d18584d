"""The dashboard's reports as a model reads them: a few figures, each with its page.

They hold nothing that anyone said, so another person's words cannot steer an admin's analyst.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from urllib.parse import quote, urlencode

from webapp.agentlib.environment import environment
from webapp.agents.tools.periods import read_period
from webapp.providers.exchange import Json
from webapp.reports.dashboard import activity, spending
from webapp.reports.dashboard.choices import choices_for
from webapp.reports.dashboard.filters import Filters
from webapp.reports.dashboard.periods import FilterError, zone_named
from webapp.reports.dashboard.scope import looking_at
from webapp.reports.dashboard.spending import Spend
from webapp.reports.dashboard.usage import Usage, agent_usage, tool_usage
from webapp.reports.versions.comparison import compare
from webapp.reports.versions.history import versions_of
from webapp.storage import User
from webapp.storage.money import money
from webapp.storage.users import name_key

Grouping = Literal["model", "agent", "person", "tool", "day"]
MAX_ROWS = 31
# A model speaks of the asker as "you" or "the user" as readily as "me".
_THE_ASKER = ("", "me", "i", "my", "myself", "you", "user", "the user")


@dataclass(frozen=True, slots=True)
class Question:
    """The filters are read from the very query that the links carry, so the two agree."""

    filters: Filters
    query: Mapping[str, str]
    about: Json

    @classmethod
    def of(
        cls,
        asker: User | None,
        now: datetime,
        period: str,
        who: str,
        agent: str | None,
        time_zone: str | None,
    ) -> Question:
        """Raises `FilterError`."""
        if asker is None:
            raise FilterError("Figures are shown only to a person. Ask with --user.")
        if (zone := zone_named(name := time_zone or asker.time_zone or "UTC")) is None:
            raise FilterError(f"There is no time zone “{name[:60]}”. Use one like Europe/Paris.")
        dates = read_period(period, zone, now).query()
        query = (dates or {"range": "all"}) | {"tz": zone.key}
        if person := _person(asker, who):
            query["user"] = person
        if agent := "-".join((agent or "").lower().split()):
            if agent not in (known := choices_for(asker).agents):
                listed = ", ".join(known[:MAX_ROWS]) or "none"
                raise FilterError(f"No agent “{agent[:60]}” has run. Those that have: {listed}.")
            query["agent"] = agent
        days = " to ".join(dict.fromkeys(dates.values())) or "all time"
        about = {"period": f"{days}, {zone.key} time", "of": person or "everyone"}
        return cls(Filters.read(asker, query, now), query, about)

    def link(self, path: str, **changes: str) -> str:
        root = (environment.settings.url or "").rstrip("/")
        query = {name: value for name, value in {**self.query, **changes}.items() if value}
        return f"{root}{path}?{urlencode(query)}"


def _person(asker: User, who: str) -> str | None:
    key = name_key(who)
    if key in (*_THE_ASKER, asker.name_key):
        return asker.name
    if not asker.is_admin:  # The same words, whether or not there is such a person.
        raise FilterError("Only admins may see other people's figures. Ask with who=me.")
    return None if key in ("everyone", "all", "we", "us") else who


def _cost(spend: Spend) -> str:
    if spend.unpriced_count and not spend.cost_nano:
        return "unknown: no price is set"
    estimated = ", partly estimated" if spend.estimated_count else ""
    unpriced = f", plus unpriced calls: {spend.unpriced_count:,}" if spend.unpriced_count else ""
    return f"{money(spend.cost_nano)}{estimated}{unpriced}"


def _rows(name: str, rows: Mapping[str, object]) -> Json:
    shown = {name: dict(list(rows.items())[:MAX_ROWS])}
    return shown | ({"more_on_the_page": len(rows) - MAX_ROWS} if len(rows) > MAX_ROWS else {})


def costs(question: Question, by: Grouping) -> Json:
    dimension = "user" if by == "person" else "model" if by == "day" else by
    with looking_at(question.filters) as scope:
        found, unit = spending.breakdown(scope), str(by)
        parts: Mapping[str, Spend] = found.by[dimension]
        if by == "day":
            timeline = scope.timeline()
            bars = zip(timeline.edges, spending.over_time(scope, timeline, None), strict=False)
            form = "%Y-%m-%d %H:%M" if timeline.unit == "hour" else "%Y-%m-%d"
            dated = [(f"{at.astimezone(timeline.zone):{form}}", b[""]) for at, b in bars if b]
            parts, unit = dict(reversed(dated)), timeline.unit
    return question.about | {
        "total": _cost(found.total),
        "tokens": found.total.total_tokens,
        **_rows(f"by_{unit}", {key: _cost(spend) for key, spend in parts.items()}),
        "link": question.link("/costs", by=dimension, all="1" * (len(parts) > 8 and by != "day")),
    }


def costliest_chats(question: Question) -> Json:
    with looking_at(question.filters) as scope:
        found = activity.costliest_chats(scope)
    chats = [
        {"chat": chat.id, "cost": _cost(chat.spend)}
        | ({"agent": c.agent, "person": c.user} if (c := chat.context) else {"deleted": True})
        for chat in found
    ]
    return question.about | {"chats": chats, "link": question.link("/overview")}


def _seconds(ms: float | None) -> float | None:
    return ms and round(ms / 1000, 3)


def _usage(rows: list[Usage], unit: str) -> Json:
    return {
        row.name: {unit: row.count, "failed": row.failed}
        | {"median_seconds": _seconds(row.median_ms), "p95_seconds": _seconds(row.p95_ms)}
        for row in sorted(rows, key=lambda row: -row.count)
    }


def turns(question: Question) -> Json:
    with looking_at(question.filters) as scope:
        total = activity.Turns.of(scope.turns())
        causes, agents = activity.failures(scope), agent_usage(scope)
    return question.about | {
        "turns": total.count,
        "failed": total.failed,
        "failed_by_cause": {failure.cause: failure.count for failure in causes},
        "median_seconds": _seconds(total.whole.median),
        "link": question.link("/overview"),
        **_rows("by_agent", _usage(agents, "turns")),
        "by_agent_link": question.link("/agents"),
    }


def tools(question: Question) -> Json:
    with looking_at(question.filters) as scope:
        used = _usage(tool_usage(scope), "calls")
    return question.about | _rows("tools", used) | {"link": question.link("/tools")}


def versions(question: Question, a: str | None, b: str | None) -> Json:
    path = f"/agents/{quote(question.query.get('agent', ''), safe='')}"
    with looking_at(question.filters) as scope:
        known = {version.name: version for version in versions_of(scope)}
        if len(known) < 2:
            raise FilterError("That agent has not run in two versions, so nothing can be compared.")
        names = ", ".join(list(known)[:MAX_ROWS])
        b = b or next(name for name in known if name != a)
        a = a or next(name for name in known if name != b)
        if a == b or not {a, b} <= known.keys():
            raise FilterError(f"Name two of its versions. Newest first, they are: {names}.")
        found = compare(scope, known[a], known[b])
    return question.about | {
        "verdict": found.sentence,
        "turns": {a: found.traffic[0].turns, b: found.traffic[1].turns},
        "versions_newest_first": names,
        "link": question.link(f"{path}/compare/{known[a].digest}/{known[b].digest}", agent=""),
    }
