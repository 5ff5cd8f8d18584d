"""One narrow row per provider call. It holds no text, and outlives the chat that it paid for."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from sqlalchemy import ForeignKey, Index, text
from sqlalchemy.orm import Mapped, mapped_column

from webapp.providers.exchange import Usage
from webapp.providers.prices import Rates
from webapp.storage.base import Json, Record
from webapp.storage.columns import to_dollars, to_nano

CostSource = Literal["reported", "computed", "estimated", "unknown"]
TOKEN_KINDS = ("input", "cached", "cache_write", "output", "reasoning")
TOKEN_COLUMNS = tuple(f"{kind}_tokens" for kind in TOKEN_KINDS)
IS_PENDING = text("status = 'pending'")


class TokenColumns:
    """Input includes the cached and cache-write tokens, and output the reasoning tokens."""

    input_tokens: Mapped[int] = mapped_column(default=0)
    cached_tokens: Mapped[int] = mapped_column(default=0)
    cache_write_tokens: Mapped[int] = mapped_column(default=0)
    output_tokens: Mapped[int] = mapped_column(default=0)
    reasoning_tokens: Mapped[int] = mapped_column(default=0)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def usage(self) -> Usage:
        return Usage(
            self.input_tokens,
            self.output_tokens,
            self.cached_tokens,
            self.cache_write_tokens,
            self.reasoning_tokens,
        )


class LedgerEntry(TokenColumns, Record):
    __tablename__ = "ledger"

    owner_id: Mapped[int | None] = mapped_column(ForeignKey("users.id", ondelete="SET NULL"))
    context_id: Mapped[int | None]
    turn_id: Mapped[int] = mapped_column(index=True)  # The outermost run.
    run_id: Mapped[int]  # A nested agent's own run, or else the turn.
    trace_id: Mapped[str]
    agent: Mapped[str]  # Its slug.
    version: Mapped[str | None]
    provider: Mapped[str]
    model: Mapped[str]
    purpose: Mapped[str]  # `reply`, `summary`, `title`, `replay` or `judge`.
    tool: Mapped[str | None]  # The tool that made this call, in a nested agent.
    status: Mapped[str]  # `pending`, `complete`, `failed`, `cancelled` or `interrupted`.
    duration_ms: Mapped[int | None]
    first_token_ms: Mapped[int | None]
    cost_nano: Mapped[int | None]  # None when the model has no price.
    cost_source: Mapped[str]
    usage_estimated: Mapped[bool] = mapped_column(default=False)  # Known even with no price.
    reserved_nano: Mapped[int | None]  # What it held of its budgets while it was pending.
    input_rate: Mapped[Decimal | None]
    cached_rate: Mapped[Decimal | None]
    cache_write_rate: Mapped[Decimal | None]
    output_rate: Mapped[Decimal | None]

    @classmethod
    def indexes(cls) -> tuple[Any, ...]:
        return (
            Index(  # It holds all that lists filter by, and that budgets add up.
                "ix_ledger_by_time",
                *("created_at", "owner_id", "agent", "provider", "model", "tool", "status"),
                *("cost_source", "cost_nano"),
            ),
            Index(None, "owner_id", "created_at"),
            Index(None, "context_id"),
            Index("ix_ledger_pending", "id", sqlite_where=IS_PENDING, postgresql_where=IS_PENDING),
        )

    @property
    def cost(self) -> Decimal | None:
        return None if self.cost_nano is None else to_dollars(self.cost_nano)

    @property
    def rates(self) -> Rates | None:
        if self.input_rate is None or self.output_rate is None:
            return None
        return Rates(self.input_rate, self.output_rate, self.cached_rate, self.cache_write_rate)


@dataclass(frozen=True, slots=True)
class Charge:
    """What a call used and what that cost."""

    usage: Usage
    rates: Rates | None
    cost: Decimal | None
    source: CostSource
    estimated: bool = False

    @classmethod
    def of(
        cls,
        usage: Usage,
        rates: Rates | None,
        *,
        estimated: bool = False,
        reported: Decimal | None = None,
    ) -> Charge:
        if reported is not None:
            return cls(usage, rates, reported, "reported")
        if rates is None and usage.total_tokens:
            return cls(usage, None, None, "unknown", estimated)
        cost = rates.cost(usage) if rates else Decimal(0)
        return cls(usage, rates, cost, "estimated" if estimated else "computed", estimated)

    def columns(self) -> Json:
        rates = self.rates
        return self.usage.by_name() | {
            "cost_nano": None if self.cost is None else to_nano(self.cost),
            "cost_source": self.source,
            "usage_estimated": self.estimated,
            "input_rate": rates and rates.input,
            "cached_rate": rates and rates.cached,
            "cache_write_rate": rates and rates.cache_write,
            "output_rate": rates and rates.output,
        }
