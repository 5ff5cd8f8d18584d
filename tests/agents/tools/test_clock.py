from datetime import UTC, datetime, timedelta
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from webapp.agents.tools.clock import current_time
from webapp.agents.tools.places import PLACES

SUMMER = datetime(2025, 7, 4, 20, 30, 5, tzinfo=UTC)
WINTER = datetime(2025, 1, 15, 12, tzinfo=UTC)
seeded = settings(derandomize=True, database=None, deadline=None)


def test_the_date_and_weekday_are_those_of_the_zone():
    assert current_time("tokyo", now=SUMMER) == {
        "date": "2025-07-05",
        "time": "05:30:05",
        "weekday": "Saturday",
        "zone": "Asia/Tokyo",
        "utc_offset": "+09:00",
    }


def test_the_default_is_now_in_utc():
    before = datetime.now(UTC).replace(microsecond=0)
    answer = current_time()

    told = datetime.fromisoformat("{date}T{time}{utc_offset}".format(**answer))
    assert before <= told <= datetime.now(UTC)
    assert answer["zone"] == "UTC"


@pytest.mark.parametrize(
    ("name", "zone", "offset"),
    [
        ("", "UTC", "+00:00"),
        ("gmt", "UTC", "+00:00"),
        ("UTC+0", "UTC", "+00:00"),
        (" New York ", "America/New_York", "-04:00"),
        ("america/new york", "America/New_York", "-04:00"),
        ("New York, USA", "America/New_York", "-04:00"),
        ("Paris, France", "Europe/Paris", "+02:00"),
        ("London, UK", "Europe/London", "+01:00"),
        ("São Paulo", "America/Sao_Paulo", "-03:00"),
        ("Buenos Aires", "America/Argentina/Buenos_Aires", "-03:00"),
        ("St. John's", "America/St_Johns", "-02:30"),
        ("port au prince", "America/Port-au-Prince", "-04:00"),
        ("Washington, D.C.", "America/New_York", "-04:00"),
        ("Asia/Mumbai", "Asia/Kolkata", "+05:30"),
        ("India", "Asia/Kolkata", "+05:30"),
        ("Germany", "Europe/Berlin", "+02:00"),
        ("Tokyo time", "Asia/Tokyo", "+09:00"),
        ("EST", "America/New_York", "-04:00"),
        ("UTC+5:30", "UTC+05:30", "+05:30"),
        ("utc + 5.5", "UTC+05:30", "+05:30"),
        ("+0545", "UTC+05:45", "+05:45"),
        ("+530", "UTC+05:30", "+05:30"),
        ("GMT−3:30", "UTC-03:30", "-03:30"),
        ("GMT+10", "UTC+10:00", "+10:00"),
        ("Etc/GMT+5", "Etc/GMT+5", "-05:00"),
    ],
)
def test_a_zone_is_found_as_people_name_it(name, zone, offset):
    answer = current_time(name, now=SUMMER)

    assert (answer["zone"], answer["utc_offset"]) == (zone, offset)


def test_daylight_saving_ends():
    assert current_time("New York", now=WINTER)["utc_offset"] == "-05:00"


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("IST", "Asia/Kolkata, Europe/Dublin"),
        ("cst", "America/Chicago, Asia/Shanghai"),
        ("Australia", "Australia/Perth"),
        ("USA", "America/Los_Angeles"),
        ("Georgia", "Asia/Tbilisi"),
        ("Tokio", "Did you mean Asia/Tokyo"),
        ("Europe/Pariss", "Did you mean Europe/Paris"),
        ("Paris, Texas", "No time zone is known"),
        ("America/London", "No time zone is known"),
        ("Atlantis", "a large city nearby"),
        ("../zones", "No time zone is known"),
        ("UTC+15", "UTC+14"),
        ("UTC+5:75", "such as UTC+2"),
        ("x" * 101, "too long"),
    ],
)
def test_an_unclear_name_gets_suggestions(name, hint):
    assert hint in current_time(name, now=SUMMER)["error"]


def test_every_iana_name_works_in_any_letter_case():
    zones = [zone for zone in files("tzdata").joinpath("zones").read_text().split() if "/" in zone]

    assert len(zones) > 500
    assert [current_time(zone.swapcase()).get("zone") for zone in zones] == zones


def test_every_everyday_name_leads_to_its_zones():
    for name, zones in PLACES.items():
        answer = current_time(name, now=SUMMER)
        assert answer.get("zone") == zones[0] or zones[0] in answer["error"], name


@seeded
@given(st.integers(-12 * 60, 14 * 60), st.sampled_from(["UTC{}{}:{:02}", "{}{:02}{:02}"]))
def test_a_positive_offset_is_ahead_of_utc(minutes, form):
    name = form.format("-" if minutes < 0 else "+", *divmod(abs(minutes), 60))

    answer = current_time(name, now=SUMMER)

    expected = SUMMER + timedelta(minutes=minutes)
    assert f"{answer['date']} {answer['time']}" == f"{expected:%Y-%m-%d %H:%M:%S}"


@seeded
@given(st.text(max_size=30))
def test_any_text_gets_a_time_or_an_error(name):
    assert {"time", "error"} & set(current_time(name))
