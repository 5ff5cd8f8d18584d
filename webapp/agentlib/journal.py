"""A running turn's record. Writes wait for the next commit, and their events wait with them."""

import functools
import itertools
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, bindparam, select

from webapp.agentlib.errors import CostLimitError
from webapp.agentlib.events import Event
from webapp.agentlib.running import RunningCall
from webapp.agentlib.stopping import Stopped, StopSignal
from webapp.providers.exchange import Json
from webapp.providers.redaction import without_reasoning
from webapp.storage import AgentGeneration, AgentRun, ContextBase, GenerationBase
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.messages import StoredMessage
from webapp.storage.outages import is_outage
from webapp.storage.statements import run, update_row

Job = Callable[[Connection], object]
log = logging.getLogger(__name__)
LEASE = timedelta(seconds=30)
_RETRY_SECONDS = 0.5
# If set, a commit that meets an outage calls it and keeps trying. Otherwise the turn fails.
when_stalled: ContextVar[Callable[[], object] | None] = ContextVar("when_stalled", default=None)


class Streaming(NamedTuple):
    """What has been announced and not committed, as of event `seq`."""

    seq: int = 0
    text: str = ""
    reasoning: str = ""
    progress: Json = {}  # Lines by call id.

    def stored(self) -> Json | None:
        if not (self.text or self.reasoning or self.progress):
            return None
        return {"text": self.text, "reasoning": self.reasoning, "progress": self.progress}


@functools.cache
def _standing() -> Select[*tuple[Any, ...]]:
    runs = AgentRun.__table__.c
    columns = select(runs.status, runs.stop_requested, runs.finished_at)
    return columns.where(runs.id == bindparam("id")).with_for_update()


class Journal:
    def __init__(
        self,
        *,
        trace_id: str,
        owner_id: int | None,
        agent: str,
        context: ContextBase | None,
        stop: StopSignal,
        caller: RunningCall | None = None,
        redact: bool = False,
    ) -> None:
        self.run_id = 0
        self.trace_id = trace_id
        self.owner_id = owner_id
        self.agent = agent
        self.context = context
        # The built-in context that the run and its cost are filed under.
        self.filed_under = context.id if context and context.is_built_in else None
        self.stop = stop
        self.caller = caller
        self.redact = redact
        self.no_approval: str | None = None  # As in its plan.
        self.spent = Decimal(0)
        self.cost_limit: Decimal | None = None
        self.streaming = Streaming()
        self.context_state: tuple[int, int, int] | None = None
        # Creates or claims the run. Until it has been committed, the run is not ours.
        self.opening: Job | None = None
        self._jobs: list[tuple[Job, bool]] = []
        self._columns: Json = {}
        self._events: list[Event] = []
        self._committed: deque[Event] = deque()  # Not yet passed on.

    @property
    def turn_id(self) -> int:
        return self.caller.journal.turn_id if self.caller else self.run_id

    @property
    def lineage(self) -> list[Journal]:
        """This journal, then those of the turns that it runs inside."""
        return [self, *self.caller.journal.lineage] if self.caller else [self]

    @property
    def subject(self) -> int | str:
        """What its writes are about. A nested turn adds to the totals of the one outside it."""
        outermost = self.lineage[-1]
        return outermost.filed_under or outermost.trace_id

    @property
    def generation_model(self) -> type[GenerationBase]:
        return self.context.generation_model if self.context else AgentGeneration

    def over_cost(self) -> CostLimitError | None:
        """Its own limit binds, and so does that of each turn that it runs inside."""
        for turn in self.lineage:
            if turn.cost_limit is not None and turn.spent > turn.cost_limit:
                return CostLimitError(
                    f"This turn has cost ${turn.spent.normalize():f}, which is over the agent's "
                    f"limit of ${turn.cost_limit:f} (max_cost_per_turn)."
                )
        return None

    def later(self, job: Job, *, always: bool = False) -> None:
        """Queue a write. With `always`, it happens even if the run has been deleted or given up."""
        self._jobs.append((job, always))

    def update_run(self, **columns: Any) -> None:
        self._columns |= columns

    def announce(self, event: Event) -> None:
        """Queue an event, for the caller of `commit` to pass on."""
        self._events.append(event)

    def save(self, messages: list[tuple[StoredMessage, Json]], **context_columns: Any) -> None:
        """Queue messages for the transcript, each with its other columns."""
        if (context := self.context) is None:
            return

        def append(connection: Connection) -> None:
            rows = [
                {**message, "run_id": self.run_id, "replay": self.storable(message.replay), **extra}
                for message, extra in messages
            ]
            context.append(connection, rows, **context_columns)
            for (message, _), row in zip(messages, rows, strict=True):
                message.remember(context.message_model.__table__.name, row["id"], row["parent_id"])
            self.context_state = context.id, rows[-1]["seq"], rows[-1]["id"]
            self._columns["leaf_id"] = rows[-1]["id"]
            if rows[0]["role"] == "user":
                self._columns["question_id"] = rows[0]["id"]

        self.later(append)

    def storable(self, payload: Json | None) -> Json | None:
        return without_reasoning(payload) if self.redact and payload else payload

    def live(self, event: Event, **changes: Any) -> Event:
        """Number an event that needs no commit. The heartbeat stores `changes` within a second."""
        self.streaming = self.streaming._replace(seq=self.streaming.seq + 1, **changes)
        event.run_id, event.seq = self.run_id, self.streaming.seq
        return event

    def commit(
        self, *, progress: Json | None = None, last: Event | None = None, once: Job | None = None
    ) -> Iterator[Event]:
        """Write all that is queued, and give the events that nobody has taken yet.

        If the write fails it stays queued, for the turn's last commit. That one brings the `last`
        event, and raises `Stopped` if it would complete or pause a run that has been stopped.
        `once` is a write that is not kept for later, such as the opening of a provider call.
        """
        events, seq = [*self._events, last] if last else self._events, self.streaming.seq
        after = Streaming(seq + sum(event.visible for event in events), progress=progress or {})
        self._store(after, once)
        self.opening, self._jobs, self._columns, self._events = None, [], {}, []
        self.streaming = after
        for event in events:
            seq += event.visible
            event.run_id, event.seq = self.run_id, seq
        self._committed += events
        return self._untaken()

    def _store(self, after: Streaming, once: Job | None) -> None:
        """Where someone can be told of it, wait out a database that is full or away."""

        def write(connection: Connection) -> None:
            if not (tries and self._has_landed(connection, after)):
                self._write(connection, after, once)

        for tries in itertools.count():
            try:
                database().write(write, [self.subject])
                return
            except Exception as error:
                given_up = self.stop.is_set() and tries * _RETRY_SECONDS > LEASE.total_seconds()
                if given_up or not (is_outage(error) and (tell := when_stalled.get())):
                    raise
                if tries == 1:  # One dropped connection is not worth a word.
                    log.warning("A turn waits for the database: %s", getattr(error, "orig", error))
                    tell()
                time.sleep(_RETRY_SECONDS)

    def _has_landed(self, connection: Connection, after: Streaming) -> bool:
        """A connection can break between a commit and its answer."""
        if self.opening or after.seq == self.streaming.seq:
            return False
        stored = select(AgentRun.seq).filter_by(id=self.run_id, finished_at=None)
        # After a pause, another worker may have gone further already.
        return (connection.scalar(stored.with_for_update()) or 0) >= after.seq

    def _untaken(self) -> Iterator[Event]:
        while self._committed:
            yield self._committed.popleft()

    def _write(self, connection: Connection, after: Streaming, once: Job | None) -> None:
        ours, status, ending = True, "running", self._columns.get("status")
        if self.opening:
            self.opening(connection)
        else:
            rows = run(connection, _standing(), {"id": self.run_id})
            status, stop_requested, finished_at = rows[0] if rows else ("deleted", True, True)
            # Whoever recovered or deleted the run has dealt with its rows, but not its last cost.
            ours = finished_at is None
            if status != "running" or stop_requested:
                self.stop.set()
        if (ending == "waiting" and self.stop.is_set()) or (
            ending == "complete" and status != "running"
        ):
            raise Stopped
        for job, always in self._jobs:
            if ours or always:
                job(connection)
        if once and ours:
            once(connection)
        if ours:
            columns: Json = {
                "seq": after.seq,
                "partial": after.stored(),
                "lease_expires_at": now() + LEASE,
            }
            columns |= self._columns
            if status != "running":  # As `run.cancel()` left it.
                columns["status"] = status
            update_row(connection, AgentRun, self.run_id, columns)
