"""The one set of filters, as it is read from a URL."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import get_args
from zoneinfo import ZoneInfo

from webapp.providers.text import clean
from webapp.reports.dashboard.periods import FilterError, Period, read_edge, zone_named
from webapp.storage import User
from webapp.storage.columns import MAX_ID, now
from webapp.storage.ledger import CostSource
from webapp.storage.runs import FINISHED, UNFINISHED

NONE = "(none)"  # As a person, a tool or a cause: the rows that have none.
STATUSES = (*FINISHED, *reversed(UNFINISHED))
MAX_FILTER = 500
# No row has this owner. It is who a person gets by asking for someone whom they may not see.
_NO_ONE = -1


@dataclass(frozen=True, slots=True)
class Filters:
    """Whatever is asked for, a viewer who is no admin gets only their own rows."""

    viewer: User
    period: Period
    now: datetime
    owner: int | str | None = None  # A user's id, or `NONE`.
    agent: str | None = None
    model: str | None = None
    statuses: tuple[str, ...] = ()
    text: str | None = None
    # Each of these narrows only the lists that have such a thing.
    tool: str | None = None
    source: str | None = None
    context: int | None = None
    trace: str | None = None
    cause: str | None = None
    purpose: str | None = None
    rating: int | None = None
    cached: bool = False
    any_owner: bool = False  # For a caller that holds the rows to `owners` itself.

    @classmethod
    def read(cls, viewer: User, query: Mapping[str, str], at: datetime | None = None) -> Filters:
        """Raises `FilterError`. An empty value is no filter."""
        given = {name: clean(value).strip() for name, value in query.items() if value.strip()}
        for name, value in given.items():
            if len(value) > MAX_FILTER:
                raise FilterError(f"“{name}” can have at most {MAX_FILTER} characters.")
        at = at or now()
        rating = _one_of("rating", given.get("rating"), ("up", "down"))
        return cls(
            viewer=viewer,
            period=_period(given, at),
            now=at,
            owner=_owner(viewer, given.get("user")),
            agent=given.get("agent"),
            model=given.get("model"),
            statuses=tuple(
                status
                for word in given.get("status", "").split(",")
                if (status := _one_of("status", word.strip(), STATUSES))
            ),
            text=given.get("q"),
            tool=given.get("tool"),
            source=_one_of("source", given.get("source"), get_args(CostSource)),
            context=_context(given.get("context")),
            trace=given.get("trace"),
            cause=given.get("cause"),
            purpose=given.get("purpose"),
            rating=(1 if rating == "up" else -1) if rating else None,
            cached="cached" in given,
        )

    @property
    def zone(self) -> ZoneInfo:
        return self.period.zone

    @property
    def owners(self) -> list[int | str]:
        """A row must belong to each of these."""
        wanted = (None if self.viewer.is_admin else self.viewer.id, self.owner)
        return [] if self.any_owner else [owner for owner in wanted if owner is not None]

    def during(self, period: Period) -> Filters:
        return replace(self, period=period)


def _period(given: Mapping[str, str], at: datetime) -> Period:
    if (zone := zone_named(name := given.get("tz", "UTC"))) is None:
        raise FilterError(f"There is no time zone “{name[:60]}”. Use a name such as Europe/Paris.")
    if "from" not in given and "to" not in given:
        return Period.named(given.get("range", "all").lower(), zone, at)
    start, end = (read_edge(n, given[n], zone) if n in given else None for n in ("from", "to"))
    if start and end and end <= start:
        raise FilterError("The period ends before it begins. Swap “from” and “to”.")
    return Period(zone, start, end)


def _one_of(name: str, value: str | None, choices: tuple[str, ...]) -> str | None:
    if value and value.lower() not in choices:
        raise FilterError(f"“{name}” must be one of {', '.join(choices)}.")
    return value.lower() if value else None


def _id_in(text: str) -> int | None:
    return int(text) if text.isdecimal() and 0 < int(text) <= MAX_ID else None


def _context(text: str | None) -> int | None:
    if text and not _id_in(text):
        raise FilterError("“context” must be the number of a context.")
    return _id_in(text or "")


def _owner(viewer: User, name: str | None) -> int | str | None:
    if name is None or name == NONE:
        return name
    if user := User.named(name) or User.find(_id_in(name) or 0):
        return user.id
    if viewer.is_admin:
        raise FilterError(f"There is no person named “{name[:100]}”.")
    return _NO_ONE
