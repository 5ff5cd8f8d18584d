"""The tool call that this thread is running, for code that the tool calls."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sqlalchemy.orm import Session

from webapp.agentlib.stopping import StopSignal
from webapp.storage.database import database

if TYPE_CHECKING:
    from webapp.agentlib.journal import Journal


@dataclass(slots=True)
class RunningCall:
    name: str
    journal: Journal
    span_id: int
    # Takes a line of progress, and whether it is a nested agent's step. Any thread may call it.
    report: Callable[[str, bool], None]
    # Set when the turn is stopped or the call times out.
    stop: StopSignal = field(default_factory=StopSignal)
    replayed: object = None  # The value that the tool cache last gave to this call.
    _session: Session | None = None

    @property
    def session(self) -> Session:
        if self._session is None:
            self._session = database().tool_session()
        return self._session

    def end_session(self, *, commit: bool) -> None:
        if session := self._session:
            self._session = None
            with session:
                if commit:
                    session.commit()


running_call: ContextVar[RunningCall | None] = ContextVar("running_call", default=None)
