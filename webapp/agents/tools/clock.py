"""The date and time in a zone, named as people name it."""

import difflib
import re
import unicodedata
from collections import defaultdict
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from importlib.resources import files
from typing import Any
from zoneinfo import ZoneInfo

from .places import PLACES

MAX_LENGTH = 100
MAX_SUGGESTIONS = 6
# strftime would answer in the server's locale.
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
OFFSET = re.compile(r"(?:utc|gmt)?([+-])(\d{1,2}?)(?::?([0-5]\d)|\.(0|5|75))?")
ADVICE = "Give an IANA name such as Europe/Paris, a large city nearby, or an offset such as UTC+2."


class _ZoneError(Exception):
    pass


def current_time(zone: str = "UTC", *, now: datetime | None = None) -> dict[str, Any]:
    """Give `{"date", "time", "weekday", "zone", "utc_offset"}`, or `{"error"}`."""
    now = now or datetime.now(UTC)
    try:
        found = _find(zone.strip() or "UTC", now)
    except _ZoneError as error:
        return {"error": str(error)}
    local = now.astimezone(found)
    offset = f"{local:%z}"
    return {
        "date": local.date().isoformat(),
        "time": f"{local:%H:%M:%S}",
        "weekday": WEEKDAYS[local.weekday()],
        "zone": str(found),
        "utc_offset": f"{offset[:3]}:{offset[3:]}",
    }


def _find(name: str, now: datetime) -> tzinfo:
    if len(name) > MAX_LENGTH:
        raise _ZoneError(f"That is too long for a time zone. {ADVICE}")
    name = name.replace("−", "-").replace("–", "-")
    if match := OFFSET.fullmatch("".join(name.lower().split())):
        return _fixed(*match.groups(default="0"))
    zones = _candidates(name)
    if not zones:
        close = difflib.get_close_matches(_fold(name.partition(",")[0]), _index(), cutoff=0.75)
        guesses = list(dict.fromkeys(zone for key in close for zone in _index()[key]))
        hint = f" Did you mean {' or '.join(guesses[:MAX_SUGGESTIONS])}?" if guesses else ""
        raise _ZoneError(f"No time zone is known for {name!r}.{hint} {ADVICE}")
    # Several zones are as good as one while their clocks agree.
    by_offset: dict[timedelta | None, str] = {}
    for zone in zones:
        by_offset.setdefault(now.astimezone(_load(zone)).utcoffset(), zone)
    if len(by_offset) > 1:
        choices = ", ".join(list(by_offset.values())[:MAX_SUGGESTIONS])
        raise _ZoneError(f"{name!r} is ambiguous. Give a city, or a zone such as: {choices}.")
    return _load(zones[0])


def _fixed(sign: str, hours: str, minutes: str, decimals: str) -> timezone:
    offset = int(f"{sign}1") * timedelta(hours=float(f"{hours}.{decimals}"), minutes=int(minutes))
    if not timedelta(hours=-12) <= offset <= timedelta(hours=14):
        raise _ZoneError("No place has that offset. Offsets run from UTC-12 to UTC+14.")
    return timezone(offset)


def _candidates(name: str) -> list[str]:
    index, key = _index(), _fold(name)
    if zones := index.get(key) or index.get(re.sub(r"^the | (time zone|timezone|time)$", "", key)):
        return zones
    # Models invent names such as Asia/Mumbai, and people add the country. The wider place must
    # agree, or Paris, Texas would get the time in France.
    if "/" in key:
        region, _, city = key.partition("/")
        return [zone for zone in index.get(city, []) if _fold(zone).startswith(f"{region}/")]
    city, _, wider = map(_fold, name.partition(","))
    within = {*index.get(wider, []), *_countries().get(wider, [])}
    return [zone for zone in index.get(city, []) if zone in within]


def _fold(name: str) -> str:
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    text = re.sub(r"['’]", "", "".join(letters).casefold().replace("&", "and"))
    # A hyphen before a digit is a sign, as in Etc/GMT-5.
    return " ".join(re.sub(r'[_.,()"]|-(?!\d)', " ", text).split())


@cache
def _index() -> dict[str, list[str]]:
    zones = files("tzdata").joinpath("zones").read_text("utf-8").split()
    cities = {
        _fold(zone.rpartition("/")[2]): [zone]
        # Old names go first, so that a current zone takes a city that they share.
        for zone in [*zones, *(zone for listed in _countries().values() for zone in listed)]
        if not zone.startswith(("Etc/", "Brazil/")) and not zone.endswith(("/North", "/South"))
    }
    names = {_fold(zone): [zone] for zone in zones}
    return names | _countries() | cities | PLACES


@cache
def _countries() -> dict[str, list[str]]:
    zones = defaultdict(list)
    for code, _, zone, *_ in _table("zone.tab"):
        zones[code].append(zone)
    countries = {_fold(name): zones[code] for code, name in _table("iso3166.tab") if zones[code]}
    return countries | dict.fromkeys(("us", "usa"), zones["US"])


def _table(name: str) -> list[list[str]]:
    lines = files("tzdata.zoneinfo").joinpath(name).read_text("utf-8").splitlines()
    return [line.split("\t") for line in lines if not line.startswith("#")]


@cache
def _load(zone: str) -> ZoneInfo:
    # ZoneInfo(zone) would prefer the system's rules, which may be years older than the package's.
    with files("tzdata.zoneinfo").joinpath(zone).open("rb") as file:
        return ZoneInfo.from_file(file, key=zone)
