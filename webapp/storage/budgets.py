"""The limits that admins set on spending, and the days and months that they cover."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from webapp.storage.admin_settings import change_setting, setting

KEY = "budgets"
PERIODS = {"day": "daily", "month": "monthly"}
SCOPES = ("overall", "everyone", "person", "agent")


@dataclass(frozen=True, slots=True)
class Meter:
    """Whose spending is added up, and for how long."""

    scope: str
    period: str
    subject: str = ""  # A person's id or an agent's slug.

    @property
    def key(self) -> str:
        return f"{self.scope}:{self.period}:{self.subject}"

    @classmethod
    def from_key(cls, key: str) -> Meter:
        return cls(*key.split(":", 2))


@dataclass(frozen=True, slots=True)
class Budgets:
    limits: dict[str, int] = field(default_factory=dict)  # Nano-dollars, by a meter's key.
    zone: str = "UTC"
    warn_percent: int = 80
    output_cap: int = 8192  # For an agent that sets no `max_tokens`.

    @classmethod
    def load(cls) -> Budgets:
        return cls(**setting(KEY))

    def covering(self, owner_id: int | None, agent: str) -> Iterator[tuple[Meter, int]]:
        """Every limit on a call. A person's own takes the place of everyone's, for its period."""
        for period in PERIODS:
            meters = [Meter("overall", period), Meter("agent", period, agent)]
            yield from ((m, self.limits[m.key]) for m in meters if m.key in self.limits)
            own = Meter("person", period, str(owner_id))
            limit = self.limits.get(own.key, self.limits.get(Meter("everyone", period).key))
            if owner_id is not None and limit is not None:
                yield own, limit

    def bounds(self, period: str, at: datetime) -> tuple[datetime, datetime]:
        """When the day or month that holds `at` began, and when the next begins."""
        zone = ZoneInfo(self.zone)
        first = at.astimezone(zone).date()
        if period == "day":
            following = first + timedelta(days=1)
        else:
            first = first.replace(day=1)
            following = (first + timedelta(days=31)).replace(day=1)
        return _midnight(first, zone), _midnight(following, zone)

    def resets(self, period: str, at: datetime) -> str:
        local = self.bounds(period, at)[1].astimezone(ZoneInfo(self.zone))
        return f"{local.day} {local:%b %Y at %H:%M} ({self.zone})"


def _midnight(day: date, zone: ZoneInfo) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(UTC)


def set_budget(meter: Meter, limit_nano: int) -> None:
    change_setting(KEY, lambda all_: all_.setdefault("limits", {}).update({meter.key: limit_nano}))


def remove_budget(meter: Meter) -> None:
    change_setting(KEY, lambda all_: all_.get("limits", {}).pop(meter.key, None))
