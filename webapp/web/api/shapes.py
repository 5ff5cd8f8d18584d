"""What the read-only routes return. Each model both writes the JSON and documents it."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, computed_field

from webapp.providers.exchange import Json
from webapp.storage.columns import to_dollars

Exact = Annotated[Decimal, PlainSerializer(lambda value: f"{value:f}", return_type=str)]


class Shape(BaseModel):
    model_config = ConfigDict(
        from_attributes=True, defer_build=True, json_schema_serialization_defaults_required=True
    )


class Spend(Shape):
    cost_nano: int = Field(exclude=True)
    generation_count: int
    unpriced_count: int = Field(description="Calls with no price, which cost_usd leaves out.")
    estimated_count: int = Field(description="Calls whose usage had to be estimated.")

    @computed_field(description="Unrounded. Null if only unpriced calls count.")  # type: ignore[prop-decorator]
    @property
    def cost_usd(self) -> Exact | None:
        return None if self.unpriced_count and not self.cost_nano else to_dollars(self.cost_nano)


class Tokens(Shape):
    input_tokens: int = Field(description="With the cached and cache-write tokens.")
    cached_tokens: int
    cache_write_tokens: int
    output_tokens: int = Field(description="With the reasoning tokens.")
    reasoning_tokens: int


class Totals(Spend, Tokens):
    pass


class Page[T](Shape):
    data: list[T]
    next: str | None = Field(description="Pass it as `after` for the next page.")
    previous: str | None = Field(description="Pass it as `before` for the page before.")


class _Context(Shape):
    id: int
    created_at: datetime
    updated_at: datetime
    user: str | None
    agent: str
    action_name: str
    name: str
    title: str
    is_chat: bool
    message_count: int


class ContextRow(Spend, _Context):
    input_tokens: int
    output_tokens: int


class StoredMessage(Shape):
    id: int
    created_at: datetime
    role: str
    status: str
    content: str
    tool_calls: list[Json] | None
    tool_call_id: str | None
    tool_name: str | None
    files: list[Json] | None


class ContextDetail(Shape):
    context: _Context
    total: Totals
    messages: list[StoredMessage] = Field(description="The latest turns of the active branch.")
    earlier: int | None = Field(description="Pass it as `until` for the turns before these.")


class Call(Tokens):
    id: int
    created_at: datetime
    trace_id: str
    context_id: int | None
    agent: str
    version: str | None
    provider: str
    model: str
    purpose: str
    tool: str | None
    status: str
    first_token_ms: int | None
    duration_ms: int | None
    cost_nano: int | None = Field(exclude=True)
    cost_source: str = Field(description="reported, computed, estimated or unknown.")
    input_rate: Exact | None = Field(description="Rates are dollars per million tokens.")
    cached_rate: Exact | None
    cache_write_rate: Exact | None
    output_rate: Exact | None

    @computed_field(description="Unrounded. Null if the model has no price.")  # type: ignore[prop-decorator]
    @property
    def cost_usd(self) -> Exact | None:
        return None if self.cost_nano is None else to_dollars(self.cost_nano)


class GenerationRow(Call):
    user: str | None


class ModelReply(Shape):
    content: str | None
    tool_calls: list[Json] | None
    finish_reason: str | None


class GenerationDetail(Shape):
    generation: Call = Field(validation_alias="entry")
    user: str | None
    instructions: str
    tools: list[Json]
    messages: list[Json]
    reply: ModelReply | None = Field(
        validation_alias="record", description="Null once its context has been deleted."
    )


class _Run(Spend):
    id: int
    created_at: datetime
    trace_id: str
    context_id: int | None
    user: str | None
    agent: str
    action_name: str
    model: str | None
    status: str
    error_kind: str | None
    error: str | None
    first_token_ms: int | None
    input_tokens: int
    output_tokens: int
    rating: int | None


class TraceRow(_Run):
    duration_ms: int | None
    question: str | None = Field(description="Its start.")


class Run(_Run):
    question: str | None = Field(validation_alias="input_prompt")
    output: str | None
    parameters: Json | None = Field(validation_alias="input_params")


class StepText(Shape):
    input: str | None = Field(validation_alias="detail")
    output: str | None = Field(validation_alias="outcome")
    cached: bool


class Step(Shape):
    kind: str = Field(description="model, tool, approval, agent, or a script's own word.")
    label: str
    status: str
    depth: int = Field(description="A step is inside the last one before it that is less deep.")
    offset_ms: float
    duration_ms: float | None
    text: StepText | None = Field(validation_alias="span")
    generation: Call | None = Field(validation_alias="entry")
    reply: ModelReply | None


class TracedTurn(Shape):
    run: Run
    duration_ms: float | None
    steps: list[Step]
    cut_short: bool = Field(description="Whether it has more steps than are listed.")


class TraceDetail(Shape):
    id: str
    total: Totals
    run_count: int
    turns: list[TracedTurn]
    next_run: int | None = Field(description="Pass it as `run` for the turns after these.")


class Bar(Shape):
    start: datetime
    end: datetime
    spend: Spend


class Costs(Shape):
    total: Totals
    by: dict[str, dict[str, Totals]] = Field(description="By model, agent, user and tool.")
    unit: str = Field(description="What each bar of over_time spans: an hour, a day and so on.")
    over_time: list[Bar]
