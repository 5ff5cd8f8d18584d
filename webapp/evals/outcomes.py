"""What a run did, read from its rows: the same for a real turn and for a replay."""

from dataclasses import asdict, dataclass, field
from typing import Self

from sqlalchemy import Connection, select

from webapp.agentlib.tool_execution import failure
from webapp.evals.recordings import parsed_arguments
from webapp.providers.exchange import Json
from webapp.storage import AgentGeneration, AgentRun, GenerationBase, Span
from webapp.storage.database import database

NOT_RECORDED = failure(
    "This call was not run: this is a test, and no result was recorded for these arguments."
)


@dataclass(frozen=True, slots=True)
class Step:
    """Words, or with `tool` a call and the start of its result."""

    text: str = ""
    tool: str | None = None
    arguments: Json | None = None
    status: str = "done"  # A span's, or `divergence`.


@dataclass(frozen=True, slots=True)
class Outcome:
    status: str
    text: str  # The reply.
    steps: list[Step] = field(default_factory=list)  # What came before it.
    error: str | None = None
    error_kind: str | None = None
    notices: list[str] = field(default_factory=list)
    model: str | None = None
    duration_ms: int | None = None
    tool_ms: int = 0  # Of that, the time spent in tools or waiting for approval.
    input_tokens: int = 0
    output_tokens: int = 0
    cost_nano: int = 0
    generation_count: int = 0
    unpriced_count: int = 0
    estimated_count: int = 0

    @property
    def model_ms(self) -> int | None:
        """What can be compared with a replay, whose tools take no time."""
        return self.duration_ms and self.duration_ms - self.tool_ms

    @property
    def calls(self) -> list[Step]:
        return [step for step in self.steps if step.tool is not None]

    @property
    def divergences(self) -> int:
        return sum(step.status == "divergence" for step in self.steps)

    def stored(self) -> Json:
        return asdict(self)

    @classmethod
    def load(cls, stored: Json) -> Self:
        fields: Json = stored | {"steps": [Step(**step) for step in stored["steps"]]}
        return cls(**fields)


def generations_of(connection: Connection, run: AgentRun) -> type[GenerationBase]:
    context = run.transcript(connection)
    return context.generation_model if context else AgentGeneration


def outcome_of(run: AgentRun) -> Outcome:
    with database().snapshot() as connection:
        made = generations_of(connection, run)
        replies = select(made.ledger_id, made.content).filter_by(run_id=run.id)
        before_calls = connection.execute(replies.where(made.tool_calls.is_not(None)))
        said = {reply.ledger_id: reply.content for reply in before_calls}
        mine = select(Span.__table__).filter_by(run_id=run.id, by_hand=False).order_by(Span.id)
        spans = connection.execute(mine).all()
    steps = []
    for span in spans:
        if span.kind == "tool":
            status = "divergence" if span.outcome == NOT_RECORDED.text else span.status
            steps.append(
                Step(span.outcome or "", span.label, parsed_arguments(span.detail), status)
            )
        elif (said.get(span.ledger_id) or "").strip():
            steps.append(Step(said[span.ledger_id]))
    text = run.output or ""
    if run.status != "complete" and any(step.text == text for step in steps):
        text = ""  # A turn that broke off keeps its last words, which are shown already.
    in_models = sum(span.duration_ms or 0 for span in spans if span.kind == "model")
    used_tools = run.finished and any(span.kind != "model" for span in spans)
    return Outcome(
        status=run.status,
        text=text,
        steps=steps,
        error=run.error,
        error_kind=run.error_kind,
        notices=run.notices or [],
        model=run.model,
        duration_ms=run.duration_ms,
        tool_ms=max(0, round((run.duration_ms or 0) - in_models)) if used_tools else 0,
        input_tokens=run.input_tokens,
        output_tokens=run.output_tokens,
        cost_nano=run.cost_nano,
        generation_count=run.generation_count,
        unpriced_count=run.unpriced_count,
        estimated_count=run.estimated_count,
    )
