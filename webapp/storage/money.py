"""An amount as people read it, on a page or in a message."""

from decimal import ROUND_HALF_UP, Decimal

from webapp.storage.columns import to_dollars


def money(nano: int | None) -> str:
    """Cents from a dollar up, and four digits below that. No price is not the same as $0."""
    if nano is None:
        return "unknown"
    if nano == 0:
        return "$0"
    dollars = to_dollars(nano)
    places = 2 if abs(dollars) >= 1 else 3 - dollars.adjusted()
    whole, _, part = f"{dollars.quantize(Decimal(10) ** -places, ROUND_HALF_UP):,f}".partition(".")
    return f"${whole}.{part.rstrip('0'):0<2}"
