"""List prices, and the arithmetic that turns usage into dollars."""

import functools
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from webapp.providers.exchange import Usage

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo

_MILLION = 1_000_000
_DEEPSEEK_WEEKENDS_OFF_PEAK = date(2026, 8, 23)
_loading = threading.Lock()


@dataclass(frozen=True, slots=True)
class Rates:
    """Dollars per million tokens. A kind with no rate of its own costs what input does."""

    input: Decimal
    output: Decimal
    cached: Decimal | None = None
    cache_write: Decimal | None = None

    def lines(self, usage: Usage) -> list[tuple[str, int, Decimal]]:
        """Each kind of token with its count and its rate. No token is in two lines."""
        fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        cached = self.input if self.cached is None else self.cached
        written = self.input if self.cache_write is None else self.cache_write
        return [
            ("input", fresh, self.input),
            ("cached", usage.cached_tokens, cached),
            ("cache write", usage.cache_write_tokens, written),
            ("output", usage.output_tokens, self.output),
        ]

    def cost(self, usage: Usage) -> Decimal:
        return sum((count * rate for _, count, rate in self.lines(usage)), Decimal(0)) / _MILLION


FREE = Rates(Decimal(0), Decimal(0))


def load_prices() -> DataSnapshot:
    """The price list takes seconds to load, so a server does this in the background."""
    with _loading:
        from genai_prices import data_snapshot

        return data_snapshot.get_snapshot()


@functools.lru_cache(maxsize=1024)
def listed_model(price_list: str | None, model: str) -> ModelInfo | None:
    if price_list is None:
        return None
    name = model.removeprefix("models/")
    try:
        return load_prices().find_provider_model(name, None, price_list, None)[1]
    except LookupError:
        return None


def listed_rates(
    price_list: str | None, model: str, usage: Usage, at: datetime, service_tier: str | None = None
) -> Rates | None:
    """The rates for a call of this size at this time, or `None` if the list has none."""
    if (listed := listed_model(price_list, model)) is None:
        return None
    at = at.astimezone(UTC)
    # The list cannot express days of the week, and would charge weekends at the peak rate.
    if price_list == "deepseek" and at.weekday() >= 5 and at.date() >= _DEEPSEEK_WEEKENDS_OFF_PEAK:
        at = at.replace(hour=12)
    prices = vars(listed.get_prices(at, {"service_tier": service_tier} if service_tier else None))

    def rate(name: str) -> Decimal | None:
        price = prices.get(f"{name}_mtok")
        if price is None or isinstance(price, Decimal):
            return price
        reached = [tier.price for tier in price.tiers if usage.input_tokens > tier.start]
        return Decimal(reached[-1] if reached else price.base)

    if not any(price is not None for price in prices.values()):
        return FREE  # How the list marks a free model.
    input_rate, output_rate = rate("input"), rate("output")
    if input_rate is None:
        return None
    return Rates(input_rate, output_rate or Decimal(0), rate("cache_read"), rate("cache_write"))
