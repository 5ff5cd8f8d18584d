from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support.ledger import add_turn
from webapp.reports.dashboard.filters import Filters
from webapp.reports.dashboard.periods import Period, Timeline
from webapp.reports.dashboard.scope import looking_at
from webapp.reports.dashboard.spending import projection

NEW_YORK = ZoneInfo("America/New_York")
NOW = datetime(2026, 3, 10, 16, tzinfo=UTC)  # Noon there, two days after the clocks went forward.


@pytest.mark.parametrize(
    ("name", "dates", "before"),
    [
        ("today", ("2026-03-10", "2026-03-10"), ("2026-03-09", "2026-03-09T12:00:00-04:00")),
        ("7d", ("2026-03-04", "2026-03-10"), ("2026-02-25", "2026-03-03T12:00:00-05:00")),
        ("month", ("2026-03-01", "2026-03-31"), ("2026-02-01", "2026-02-10T12:00:00-05:00")),
        ("last-month", ("2026-02-01", "2026-02-28"), ("2026-01-01", "2026-01-31")),
    ],
)
def test_a_period_is_compared_with_as_much_of_the_one_before(name, dates, before):
    period = Period.named(name, NEW_YORK, NOW)

    assert tuple(period.query().values()) == dates
    assert tuple(period.before(NOW).query().values()) == before


@pytest.mark.parametrize(
    ("first", "last", "unit", "bars"),
    [
        ("2026-03-08", "2026-03-08", "hour", 23),
        ("2026-10-31", "2026-11-01", "hour", 49),
        ("2026-03-01", "2026-03-31", "day", 31),
        ("2026-01-01", "2026-12-31", "week", 53),
        ("2020-01-15", "2026-12-31", "month", 84),
        ("1970-01-01", "2199-12-31", "year", 230),
    ],
)
def test_a_chart_has_a_readable_number_of_bars(alice, first, last, unit, bars):
    period = Filters.read(alice, {"from": first, "to": last, "tz": NEW_YORK.key}).period

    timeline = Timeline.of(NEW_YORK, period.start, period.end)

    assert (timeline.unit, len(timeline.periods)) == (unit, bars)


@pytest.mark.parametrize(("days_in_use", "projected"), [(30, 10 + 21), (2, 2 + 21)])
def test_the_month_is_projected_at_the_recent_pace(alice, days_in_use, projected):
    at = datetime(2026, 3, 11, tzinfo=UTC)
    for days in range(1, days_in_use + 1):
        add_turn(alice, at - timedelta(days), 10**9)

    with looking_at(Filters.read(alice, {"range": "last-month"}, at)) as scope:
        assert projection(scope).projected_nano == projected * 10**9
