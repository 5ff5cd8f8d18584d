"""Stretches of time in someone's time zone, and the bars into which a chart cuts them."""

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from webapp.storage.columns import MAX_ID, microseconds

Unit = Literal["hour", "day", "week", "month", "year"]
DAY = timedelta(days=1)
RANGES = {
    "24h": "Last 24 hours",
    "today": "Today",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
    "90d": "Last 90 days",
    "month": "This month",
    "last-month": "Last month",
    "all": "All time",
}
_YEARS = range(1970, 2200)
_LONGEST_IN_DAYS: dict[Unit, int] = {
    "hour": 2,
    "day": 125,
    "week": 730,
    "month": 3660,
    "year": 10**6,
}
_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)")


class FilterError(ValueError):
    """A filter that cannot be used. The message says why."""


@functools.cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def zone_named(name: str) -> ZoneInfo | None:
    known = _zone_names().get(name.strip().replace(" ", "_").lower())
    return ZoneInfo(known) if known else None


def start_of(day: date, zone: ZoneInfo) -> datetime:
    """In UTC, since Python compares and subtracts times of one zone by their clock faces."""
    return datetime.combine(day, time(), zone).astimezone(UTC)


def next_month(day: date) -> date:
    return (day.replace(day=1) + 32 * DAY).replace(day=1)


def read_edge(name: str, text: str, zone: ZoneInfo) -> datetime:
    """`from` or `to`. A date stands for the whole of that day."""
    try:
        if parts := _DATE.fullmatch(text):
            day = date(*map(int, parts.groups()))
        elif ":" not in text:
            day = date.fromisoformat(text)
        else:
            # The plus of an offset that was typed into a URL arrives as a space.
            moment = datetime.fromisoformat(re.sub(r"(:[\d.]+) (?=\d)", r"\1+", text.upper()))
            if moment.year in _YEARS:
                return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
            day = moment.date()
    except ValueError, OverflowError:
        raise FilterError(
            f"“{name}” must be a date such as 2026-03-01, or a time such as 2026-03-01T14:30. "
            f"“{text[:40]}” is neither."
        ) from None
    if day.year not in _YEARS:
        raise FilterError(f"“{name}” must be between the years {_YEARS[0]} and {_YEARS[-1]}.")
    return start_of(day + DAY if name == "to" else day, zone)


@dataclass(frozen=True, slots=True)
class Period:
    """From `start`, up to but not including `end`. Either may be open."""

    zone: ZoneInfo
    start: datetime | None = None
    end: datetime | None = None

    @classmethod
    def named(cls, name: str, zone: ZoneInfo, now: datetime) -> Period:
        today = now.astimezone(zone).date()
        first = today.replace(day=1)
        if name == "all":
            return cls(zone)
        if name == "24h":  # This hour and the 23 before it.
            hour = now.astimezone(zone).replace(minute=0, second=0, microsecond=0).astimezone(UTC)
            return cls(zone, hour - timedelta(hours=23), hour + timedelta(hours=1))
        if name == "month":
            days = first, next_month(first)
        elif name == "last-month":
            days = (first - DAY).replace(day=1), first
        elif name in RANGES:
            days = today - (0 if name == "today" else int(name[:-1]) - 1) * DAY, today + DAY
        else:
            raise FilterError(f"“range” must be one of {', '.join(RANGES)}.")
        return cls(zone, start_of(days[0], zone), start_of(days[1], zone))

    def before(self, now: datetime) -> Period | None:
        """The period before this one. If this one is not over, only as much of it."""
        if self.start is None or self.start >= now:
            return None
        start, end, so_far = (
            moment.astimezone(self.zone)
            for moment in (self.start, self.end or now, min(self.end or now, now))
        )
        shift = end - start
        if start.day == 1 and self.end == start_of(next_month(start.date()), self.zone):
            shift = (start - DAY).day * DAY
        until = self.start if so_far == end else (so_far - shift).astimezone(UTC)
        return Period(self.zone, (start - shift).astimezone(UTC), min(until, self.start))

    @property
    def microseconds(self) -> tuple[int, int]:
        """The first and the last that it includes."""
        first = microseconds(self.start) if self.start else -MAX_ID
        return first, microseconds(self.end) - 1 if self.end else MAX_ID

    def query(self) -> dict[str, str]:
        """As `from` and `to`, in dates where those say it exactly."""
        found = {}
        for name, edge in (("from", self.start), ("to", self.end)):
            if edge is None:
                continue
            local = edge.astimezone(self.zone)
            if edge == start_of(local.date(), self.zone):
                found[name] = str(local.date() - DAY if name == "to" else local.date())
            else:
                found[name] = local.isoformat()
        return found


@dataclass(frozen=True, slots=True)
class Timeline:
    """Bars that meet edge to edge. The first and the last may be parts of their unit."""

    zone: ZoneInfo
    unit: Unit
    edges: tuple[datetime, ...]

    @classmethod
    def of(cls, zone: ZoneInfo, start: datetime, end: datetime) -> Timeline:
        days = round((end - start) / DAY, 1) - 0.1  # A day may have 25 hours.
        unit = next(unit for unit, most in _LONGEST_IN_DAYS.items() if days <= most)
        inner = itertools.takewhile(lambda edge: edge < end, _edges_after(start, unit, zone))
        return cls(zone, unit, tuple(dict.fromkeys([start, *inner, max(start, end)])))

    @property
    def microseconds(self) -> list[int]:
        return [microseconds(edge) for edge in self.edges]

    @property
    def periods(self) -> list[Period]:
        return [Period(self.zone, start, end) for start, end in itertools.pairwise(self.edges)]


def _edges_after(start: datetime, unit: Unit, zone: ZoneInfo) -> Iterator[datetime]:
    local = start.astimezone(zone)
    hour, day = local.replace(minute=0, second=0, microsecond=0).astimezone(UTC), local.date()
    while True:
        if unit == "hour":
            edge = hour = hour + timedelta(hours=1)
        else:
            day = {
                "day": day + DAY,
                "week": day + (7 - day.weekday()) * DAY,
                "month": next_month(day),
                "year": date(day.year + 1, 1, 1),
            }[unit]
            edge = start_of(day, zone)
        if edge > start:
            yield edge
