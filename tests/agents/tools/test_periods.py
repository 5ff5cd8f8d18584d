from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webapp.agents.tools.periods import read_period
from webapp.reports.dashboard.periods import FilterError

NOW = datetime(2026, 3, 29, 22, 30, tzinfo=UTC)  # A Sunday, and in Paris already Monday.
PARIS = ZoneInfo("Europe/Paris")


@pytest.mark.parametrize(
    ("said", "first", "last"),
    [
        ("today", "2026-03-30", "2026-03-30"),
        ("Yesterday", "2026-03-29", "2026-03-29"),
        ("last week", "2026-03-23", "2026-03-29"),
        ("this_week", "2026-03-30", "2026-04-05"),
        ("over the past week", "2026-03-24", "2026-03-30"),
        ("last 7 days", "2026-03-24", "2026-03-30"),
        ("the last two weeks", "2026-03-17", "2026-03-30"),
        ("past month", "2026-03-01", "2026-03-30"),
        ("last-month", "2026-02-01", "2026-02-28"),
        ("last quarter", "2025-10-01", "2025-12-31"),
        ("this year", "2026-01-01", "2026-12-31"),
        ("last Monday", "2026-03-23", "2026-03-23"),
        ("in December", "2025-12-01", "2025-12-31"),
        ("March 5, 2024", "2024-03-05", "2024-03-05"),
        ("2024-02", "2024-02-01", "2024-02-29"),
        ("from 1 Feb to 2026/3/2", "2026-02-01", "2026-03-02"),
        ("since Friday", "2026-03-27", "2026-03-30"),
    ],
)
def test_a_period_is_worked_out_in_the_zone(said, first, last):
    assert read_period(said, PARIS, NOW).query() == {"from": first, "to": last}


def test_the_zone_decides_which_week_was_last_and_how_long_it_was():
    assert read_period("last week", ZoneInfo("UTC"), NOW).query()["from"] == "2026-03-16"
    week, hours = (read_period(said, PARIS, NOW) for said in ("last week", "last 24 hours"))
    assert week.end - week.start == timedelta(days=7, hours=-1)
    assert hours.end - hours.start == timedelta(hours=24) and hours.end > NOW


@pytest.mark.parametrize("said", ["", "soon", "03/04/2026", "2026-02-30", "today to yesterday"])
def test_a_period_that_is_unclear_is_refused_with_examples(said):
    with pytest.raises(FilterError, match="Use today, yesterday"):
        read_period(said, PARIS, NOW)


@given(
    st.lists(st.sampled_from(["last", "since", "to", "0", "99999", "9999", "may", "years", "h"]))
)
def test_any_words_give_a_period_that_runs_forwards_or_a_refusal(words):
    try:
        period = read_period(" ".join(words), PARIS, NOW)
    except FilterError:
        return
    assert period.start <= period.end
