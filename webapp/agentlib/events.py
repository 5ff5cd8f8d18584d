"""What happens during a turn. A change of state is committed before its event is seen."""

from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

from webapp.providers.exchange import Completion, Json, Usage
from webapp.storage import AgentRun, Approval


class Reply[T = str]:
    """How a turn ended: `complete`, `waiting` for approvals, or `cancelled`."""

    def __init__(self, status: str, text: str, output: T | None = None) -> None:
        self.status = status
        self.text = text
        self.run_id = 0
        self.pending: list[Approval] = []
        self._output = output

    @property
    def output(self) -> T:
        """The text, or the validated object if the prompt gave `output=`."""
        if self._output is None:
            raise LookupError(f"This turn is {self.status}, so it has no structured output.")
        return self._output

    @cached_property
    def run(self) -> AgentRun:
        return AgentRun.select().where(id=self.run_id).all()[0]

    def __repr__(self) -> str:
        return f"<Reply {self.status} {self.text[:60]!r}>"


@dataclass(slots=True)
class Event:
    """`seq` counts up by one for each event that a watcher would see."""

    run_id: int = field(default=0, kw_only=True)
    seq: int = field(default=0, kw_only=True)

    @property
    def visible(self) -> bool:
        return True


@dataclass(slots=True)
class TurnStarted(Event):
    trace_id: str
    resumed: bool = False


@dataclass(slots=True)
class TurnNotice(Event):
    """Something that the reader should know, such as that the history was shortened."""

    text: str


@dataclass(slots=True)
class TurnPaused(Event):
    reply: Reply[Any]


@dataclass(slots=True)
class TurnFinished(Event):
    reply: Reply[Any]


@dataclass(slots=True)
class TurnFailed(Event):
    error: Exception


@dataclass(slots=True)
class GenerationStarted(Event):
    model: str
    purpose: str

    @property
    def visible(self) -> bool:
        return False


@dataclass(slots=True)
class GenerationFinished(Event):
    model: str
    purpose: str
    completion: Completion
    usage: Usage
    cost: Decimal | None
    duration_ms: int
    # The turn goes on, and a watcher has this reply's text or calls to put in place.
    continues: bool = False

    @property
    def visible(self) -> bool:
        return self.continues


@dataclass(slots=True)
class TextDelta(Event):
    text: str
    accumulated: str  # This generation's text so far.


@dataclass(slots=True)
class ReasoningDelta(Event):
    text: str
    accumulated: str


@dataclass(slots=True)
class ToolStarted(Event):
    call_id: str
    name: str
    arguments: Json | None
    description: str | None

    @property
    def visible(self) -> bool:
        return self.description is not None


@dataclass(slots=True)
class ToolProgress(Event):
    call_id: str
    name: str
    text: str
    nested: bool = False  # A step that an agent took while running as this tool.


@dataclass(slots=True)
class ToolFinished(Event):
    call_id: str
    name: str
    status: str  # `done`, `error`, `denied` or `cancelled`.
    result: Any
    duration_ms: int
    cached: bool = False
