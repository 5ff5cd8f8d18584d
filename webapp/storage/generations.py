"""One row per provider call: what was asked, what came back, and what produced it."""

from decimal import Decimal
from typing import Any, ClassVar, Self

from sqlalchemy import ForeignKey, Index, or_
from sqlalchemy.orm import Mapped, mapped_column

from webapp.providers.prices import Rates
from webapp.providers.redaction import REDACTED
from webapp.storage.base import Json, Record
from webapp.storage.columns import Document
from webapp.storage.ledger import LedgerEntry, TokenColumns
from webapp.storage.query import Query


class Reasonable:
    """Keeps reasoning on any model. The three `*_column` names say where."""

    reasoning_column: ClassVar[str] = "reasoning_content"
    reasoning_tokens_column: ClassVar[str] = "reasoning_tokens"
    reasoning_metadata_column: ClassVar[str] = "reasoning_metadata"

    def store_reasoning(
        self, content: str, *, tokens: int = 0, redact: bool = False, **metadata: Any
    ) -> None:
        """Set the columns. Saving the record is left to the caller."""
        setattr(self, self.reasoning_column, REDACTED if redact else content)
        setattr(self, self.reasoning_tokens_column, tokens)
        setattr(self, self.reasoning_metadata_column, {**metadata, "redacted": redact})

    @property
    def has_reasoning(self) -> bool:
        columns = (self.reasoning_column, self.reasoning_tokens_column)
        return any(getattr(self, column) for column in columns)

    @property
    def reasoning_redacted(self) -> bool:
        return bool((getattr(self, self.reasoning_metadata_column) or {}).get("redacted"))

    def reasoning_summary(self, length: int = 200) -> str:
        text = " ".join((getattr(self, self.reasoning_column) or "").split())
        if self.reasoning_redacted or len(text) <= length:
            return text
        return text[: max(0, length - 1)].rstrip() + "…"


class GenerationQuery[G: GenerationBase](Query[G]):
    def by_model(self, name: str) -> Self:
        """By `gpt-5` or by `openai/gpt-5`."""
        row = self.model
        return self.where(or_(row.model == name, row.provider + "/" + row.model == name))

    def with_tool_calls(self) -> Self:
        return self.where(self.model.tool_calls.is_not(None))

    def with_trace(self, trace_id: str) -> Self:
        return self.where(trace_id=trace_id)


class GenerationBase(Reasonable, TokenColumns, Record):
    __abstract__ = True

    context_id: Mapped[int | None]
    run_id: Mapped[int] = mapped_column(ForeignKey("agent_runs.id", ondelete="CASCADE"))
    ledger_id: Mapped[int]
    trace_id: Mapped[str]
    purpose: Mapped[str]
    provider: Mapped[str]
    model: Mapped[str]
    status: Mapped[str]
    finish_reason: Mapped[str | None]
    duration_ms: Mapped[int | None]
    summarises: Mapped[int | None]  # For a summary, the last message that it covers.
    error: Mapped[str | None]
    provenance: Mapped[Json] = mapped_column(Document)
    request: Mapped[Json] = mapped_column(Document)  # References; see `agentlib.requests`.
    tool_calls: Mapped[list[Json] | None] = mapped_column(Document)
    reasoning_metadata: Mapped[Json | None] = mapped_column(Document)
    reasoning_content: Mapped[str | None]
    content: Mapped[str | None]
    raw_response: Mapped[Json | None] = mapped_column(Document)

    @classmethod
    def indexes(cls) -> tuple[Any, ...]:
        return tuple(Index(None, name) for name in ("context_id", "run_id", "trace_id"))

    @classmethod
    def select(cls) -> GenerationQuery[Self]:
        return GenerationQuery(cls)

    @classmethod
    def with_trace(cls, trace_id: str) -> GenerationQuery[Self]:
        return cls.select().with_trace(trace_id)

    def estimated_cost(
        self,
        *,
        input_rate: Decimal | float | None = None,
        output_rate: Decimal | float | None = None,
        cached_rate: Decimal | float | None = None,
    ) -> Decimal | None:
        """Dollars as recorded, or at the given rates per million. `None` if it has no price."""
        if input_rate is None and output_rate is None and cached_rate is None:
            entry = LedgerEntry.find(self.ledger_id)
            return entry.cost if entry else None
        if input_rate is None or output_rate is None:
            raise ValueError("Give both input_rate and output_rate, or no rates.")
        cached = None if cached_rate is None else Decimal(str(cached_rate))
        return Rates(Decimal(str(input_rate)), Decimal(str(output_rate)), cached).cost(self.usage)


class AgentGeneration(GenerationBase):
    context_id: Mapped[int | None] = mapped_column(
        ForeignKey("agent_contexts.id", ondelete="CASCADE")
    )
