"""Numbers as an admin types them."""

import re
from decimal import Decimal

from flask import request

from webapp.runtime.queueing import Refused

_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


def dollars(name: str, label: str, most: int, *, is_rate: bool = False) -> Decimal:
    """Reads `$1,200.50` and `0,15`."""
    typed = request.form.get(name, "").strip()
    text = re.sub(r"(?i)us\$|usd|\$|(?<=\d)\s(?=\d{3})", "", typed).strip()
    if _GROUPED.fullmatch(text):
        if is_rate and "." not in text:  # Rates do have three decimal places.
            one, other = text.replace(",", "."), text.replace(",", "")
            raise Refused(f"{label} could mean {one} or {other}. Type one of those.")
        text = text.replace(",", "")
    text = text.replace(",", ".")
    if not re.fullmatch(r"\d{1,12}(\.\d{0,9})?|\.\d{1,9}", text):
        raise Refused(f"{label} must be an amount in dollars, such as 2.50, and not negative.")
    if (amount := Decimal(text)) > most:
        raise Refused(f"{label} can be at most ${most:,}.")
    return amount


def whole_number(name: str, label: str, least: int, most: int) -> int:
    text = request.form.get(name, "").strip().removesuffix("%").strip()
    text = re.sub(r"(?<=\d)[,\s](?=\d{3}\b)", "", text)
    if not (re.fullmatch(r"\d{1,12}", text) and least <= int(text) <= most):
        raise Refused(f"{label} must be a whole number from {least:,} to {most:,}.")
    return int(text)
