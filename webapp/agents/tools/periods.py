"""Reads a period as a person says it. Models get dates wrong, so they pass on the words."""

import calendar
import re
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from webapp.reports.dashboard.periods import DAY, FilterError, Period, start_of

_Days = tuple[date, date]  # The first, and the one after the last.
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
_NUMBERS = "one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_MONTHS = {
    name.lower(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
    if name
}
_WEEKDAYS = [name.lower() for name in calendar.day_name]
_RECENT = re.compile(
    r"(?:(?:last|past|previous) )?(\d{1,5}) ?(h|d|w|mo|y)(?:our|ay|eek|nth|ear)?s?"
)
_NAMED = re.compile(r"(this|current|last|previous) (week|month|quarter|year)")
_MONTH = re.compile(r"(?:(\d\d?) )?([a-z]+)(?: (\d\d?))?(?: (\d{4}))?")
_EXAMPLES = (
    "today, yesterday, this week, last week, last month, last 7 days, March 2026, 2026-03-01, "
    "2026-03-01 to 2026-03-15, since March or all time"
)


def read_period(text: str, zone: ZoneInfo, now: datetime) -> Period:
    """Weeks begin on Monday. "Last week" is the calendar's, and "the past week" ends today."""
    words = re.sub(r"[_,]|(?<=[a-z])-|-(?=[a-z])", " ", text.lower()).split()
    words = [str(_NUMBERS.index(w) + 1) if w in _NUMBERS else w for w in words]
    said = " ".join(
        w for w in words if w not in ("the", "in", "on", "of", "from", "during", "over")
    )
    said = re.sub(r"\b(past|last(?= hour| day)) (?=[a-z])", "past 1 ", said)
    today = now.astimezone(zone).date()
    try:
        if said in ("all", "all time", "ever"):
            return Period(zone)
        if (recent := _RECENT.fullmatch(said)) and recent[2] == "h":
            end = now.replace(second=0, microsecond=0) + timedelta(minutes=1)
            return Period(zone, end - timedelta(hours=int(recent[1])), end)
        said = re.sub(r"^since (.*)", r"\1 to today", said)
        ends = re.split(r" (?:to|until|through|and) ", said.removeprefix("between "), maxsplit=1)
        start, end_day = _days(ends[0], today)[0], _days(ends[-1], today)[1]
        if date(1970, 1, 1) < start < end_day <= date(2199, 1, 1):
            return Period(zone, start_of(start, zone), start_of(end_day, zone))
    except ValueError, OverflowError:
        pass
    raise FilterError(f"“{text[:60]}” is not a period that I can read. Use {_EXAMPLES}.")


def _months_on(day: date, months: int) -> date:
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    return date(year, month + 1, min(day.day, calendar.monthrange(year, month + 1)[1]))


def _days(said: str, today: date) -> _Days:
    if said in ("today", "now", "yesterday"):
        day = today - DAY * (said == "yesterday")
    elif (name := said.removeprefix("last ")) in _WEEKDAYS:
        back = (today.weekday() - _WEEKDAYS.index(name)) % 7
        day = today - DAY * (back or 7 * (name != said))
    elif (recent := _RECENT.fullmatch(said)) and recent[2] != "h":
        count, unit = int(recent[1]), recent[2]
        if unit in ("mo", "y"):
            return _months_on(today, -count * (12 if unit == "y" else 1)) + DAY, today + DAY
        return today + DAY - DAY * count * (7 if unit == "w" else 1), today + DAY
    elif named := _NAMED.fullmatch(said):
        return _calendar_unit(named[2], today, back=named[1] in ("last", "previous"))
    elif numbers := re.fullmatch(r"(\d{4})(?:[-/.](\d\d?))?(?:[-/.](\d\d?))?", said):
        year, month, number = (int(part or 1) for part in numbers.groups())
        day = date(year, month, number)
        if not numbers[3]:
            return day, _months_on(day, 1 if numbers[2] else 12)
    elif (written := _MONTH.fullmatch(said)) and written[2] in _MONTHS:
        typed = written[1] or written[3]
        day = date(int(written[4] or today.year), _MONTHS[written[2]], int(typed or 1))
        if day > today and not written[4]:
            day = _months_on(day, -12)
        if not typed:
            return day, _months_on(day, 1)
    else:
        raise ValueError(said)
    return day, day + DAY


def _calendar_unit(unit: str, today: date, *, back: bool) -> _Days:
    if unit == "week":
        monday = today - DAY * (today.weekday() + 7 * back)
        return monday, monday + 7 * DAY
    months = _MONTHS_IN[unit]
    first = _months_on(today.replace(day=1), -((today.month - 1) % months) - months * back)
    return first, _months_on(first, months)
