"""Once a second, for every turn in this process: checkpoint it, renew its lease, look for Stop."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, bindparam, or_, select

from webapp.agentlib.journal import LEASE, Journal
from webapp.scheduling import share_interpreter
from webapp.storage import AgentRun
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.runs import FINISHED

log = logging.getLogger(__name__)
BEAT_SECONDS = 1.0
_RENEW_EVERY = 5  # Beats. A turn that is silent need not wake the disk each second.
_runs = AgentRun.__table__
_RUNNING = _runs.c.status == "running"
_CHECKPOINT = _runs.update().where(
    _runs.c.id == bindparam("run"), _RUNNING, _runs.c.seq < bindparam("through")
)


class Heartbeat:
    def __init__(self) -> None:
        self._stored: dict[Journal, int] = {}  # The last `seq` that was checkpointed.
        self._thread: threading.Thread | None = None
        self._lock = threading.RLock()  # The collector may close a dropped stream at any point.

    @contextmanager
    def watching(self, journal: Journal) -> Iterator[None]:
        with self._lock:
            self._stored[journal] = 0
            share_interpreter(len(self._stored))
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                del self._stored[journal]
                share_interpreter(len(self._stored))

    def running(self) -> dict[int, Journal]:
        """This process's turns, by run id."""
        with self._lock:
            # One that has no run yet would be taken for deleted, and stopped.
            return {j.run_id: j for j in self._stored if j.run_id and not j.opening}

    def checkpoint(self, journals: list[Journal], *, renew: bool = False) -> None:
        """Store what these turns have streamed so far, in one transaction."""
        states = {journal: journal.streaming for journal in journals}
        rows = [
            {
                "run": journal.run_id,
                "through": state.seq,
                "seq": state.seq,
                "partial": (state._replace(reasoning="") if journal.redact else state).stored(),
            }
            for journal, state in states.items()
            if state.seq > self._stored.get(journal, state.seq)
        ]

        def write(connection: Connection) -> None:
            if rows:
                connection.execute(_CHECKPOINT, rows)
            if renew:
                ours = _runs.c.id.in_([journal.run_id for journal in journals])
                renewal = _runs.update().where(ours, _RUNNING)
                connection.execute(renewal, {"lease_expires_at": now() + LEASE})

        if rows or renew:
            database().write(write, [journal.subject for journal in journals])
        with self._lock:
            self._stored |= {j: state.seq for j, state in states.items() if j in self._stored}

    def _run(self) -> None:
        beat = 0
        while True:
            time.sleep(BEAT_SECONDS)
            beat += 1
            try:
                if running := self.running():
                    self.checkpoint(list(running.values()), renew=beat % _RENEW_EVERY == 0)
                    self._pass_on_stops(running)
            except Exception:
                log.exception("Running turns could not be checkpointed")

    def _pass_on_stops(self, running: dict[int, Journal]) -> None:
        # A turn that has ended by itself has no lease, and its caller's signal is left alone.
        ended_for_it = _runs.c.status.in_(FINISHED) & _runs.c.lease_expires_at.is_not(None)
        stopped = or_(_runs.c.stop_requested, _runs.c.status == "interrupted", ended_for_it)
        with database().read() as connection:
            found = connection.execute(select(_runs.c.id, stopped).where(_runs.c.id.in_(running)))
            wanted = {run_id for run_id, is_stopped in found if not is_stopped}
        for run_id in running.keys() - wanted:
            running[run_id].stop.set()


heartbeat = Heartbeat()
