"""Column types that behave the same on every database."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from sqlalchemy import JSON, BigInteger, Dialect, Integer, Text, TypeDecorator

from webapp.providers.text import clean

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
NANO = 1_000_000_000
MAX_ID = 2**63 - 1

_NUMERIC = 1700  # PostgreSQL's number for the type.


class _Whole(TypeDecorator[int]):
    """PostgreSQL's sums of these are decimals."""

    impl = BigInteger
    cache_ok = True

    def result_processor(self, dialect: Dialect, coltype: object) -> Any:
        return _as_int if coltype == _NUMERIC else None


def _as_int(value: Decimal | None) -> int | None:
    return None if value is None else int(value)


# SQLite counts up only a column that is declared INTEGER, which there has 64 bits too.
Id = BigInteger().with_variant(Integer, "sqlite").with_variant(_Whole, "postgresql")
# Compared and sorted as on SQLite, whatever the server's language.
_TEXT = Text().with_variant(Text(collation="C"), "postgresql")
Document = JSON(none_as_null=True)


def now() -> datetime:
    return datetime.now(UTC)


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def moment_at(stored: int) -> datetime:
    return _EPOCH + stored * _MICROSECOND


def to_nano(dollars: Decimal) -> int:
    return round(dollars * NANO)


def to_dollars(nano: int) -> Decimal:
    return Decimal(nano) / NANO


class Instant(TypeDecorator[datetime]):
    """An aware time, stored as microseconds since 1970: compact, and quick to scan by range."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else microseconds(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else moment_at(value)


class CleanText(TypeDecorator[str]):
    impl = _TEXT
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and clean(value)


class Exact(TypeDecorator[Decimal]):
    """A decimal kept as its digits, since SQLite would round it to a float."""

    impl = _TEXT
    cache_ok = True

    def process_bind_param(self, value: Decimal | None, dialect: Dialect) -> str | None:
        return None if value is None else f"{value:f}"

    def process_result_value(self, value: str | None, dialect: Dialect) -> Decimal | None:
        return None if value is None else Decimal(value)
