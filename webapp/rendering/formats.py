"""Numbers as people read them. Every page uses these, so a figure looks the same everywhere."""

import json
import re
from typing import Protocol

from webapp.providers.text import clean
from webapp.storage.columns import to_dollars
from webapp.storage.money import money as money

_ERROR = re.compile(r'\{"error": ?"((?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-f]{4})*)')


class Spending(Protocol):
    """A run, or any other sum over the ledger."""

    @property
    def cost_nano(self) -> int: ...
    @property
    def generation_count(self) -> int: ...
    @property
    def unpriced_count(self) -> int: ...
    @property
    def estimated_count(self) -> int: ...


def exact_money(nano: int | None) -> str:
    return "" if nano is None else f"{to_dollars(nano).normalize():f}"


def spending(total: Spending) -> str:
    """A sum that says when it is estimated, or leaves out calls that have no price."""
    if total.unpriced_count and not total.cost_nano:
        return "cost unknown"
    estimate = " (estimated)" if total.estimated_count and total.cost_nano else ""
    unpriced = f" + {total.unpriced_count:,} unpriced" if total.unpriced_count else ""
    return f"{money(total.cost_nano)}{estimate}{unpriced}"


def number(value: float) -> str:
    return f"{value:,.0f}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def file_size(size: int) -> str:
    if size < 1024:
        return f"{size} B"
    return f"{size / 1024:.0f} KB" if size < 2**20 else f"{size / 2**20:.1f} MB"


def duration(ms: float | None) -> str:
    if ms is None:
        return ""
    if ms < 999.5:
        return f"{ms:.0f} ms"
    if ms < 59_950:
        return f"{ms / 1000:.1f} s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def unmasked(text: str) -> str:
    """With invisible and direction-changing characters spelt out, for text to be approved."""
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)


def error_words(result: str) -> str:
    """The message in a failed tool's JSON, of which `result` may be only the start."""
    found = _ERROR.match(result)
    return clean(json.loads(f'"{found[1]}"', strict=False)) if found else result


def pretty(value: object, limit: int | None = None) -> str:
    """JSON, or text that holds JSON, indented. Past `limit` characters it is cut, and says so."""
    if isinstance(value, str) and value[:1] in ("{", "[") and len(value) <= (limit or len(value)):
        try:
            value = json.loads(value)
        except ValueError, RecursionError:
            return value
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    if limit and len(text) > limit:
        return f"{text[:limit]}\n… and {len(text) - limit:,} more characters"
    return text
