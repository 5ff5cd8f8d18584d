"""The serving process's background life: it starts after the fork, and ends with the process."""

import itertools
import logging
import threading
import time
from collections.abc import Callable

from webapp.agentlib import telemetry
from webapp.agentlib.environment import environment
from webapp.agentlib.heartbeat import heartbeat
from webapp.agentlib.recovery import interrupt_lapsed_runs
from webapp.agents.registry import Registry
from webapp.config import Settings
from webapp.providers.prices import load_prices
from webapp.providers.transport import load_sdk
from webapp.rendering.templates import partials
from webapp.reports.packed.packing import pack
from webapp.runtime import trials
from webapp.runtime.announcer import Announcer
from webapp.runtime.api_traffic import ApiTraffic
from webapp.runtime.lock import share_serving_lock, take_serving_lock
from webapp.runtime.rate_limits import RateLimits
from webapp.runtime.retention import Sweeper
from webapp.runtime.tasks import Tasks
from webapp.runtime.workers import Workers
from webapp.scheduling import tune_interpreter
from webapp.storage import AgentRun
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.search_index import purge_deleted
from webapp.storage.shared_redis import SharedRedis

log = logging.getLogger(__name__)
_SWEEP_SECONDS = 5
_RELOAD_SECONDS = 0.5


class Runtime:
    """With Redis, a web process only accepts turns, and workers run them."""

    def __init__(
        self,
        settings: Settings,
        registry: Registry,
        announcer: Announcer,
        shared: SharedRedis | None = None,
        *,
        is_worker: bool = False,
    ) -> None:
        self.settings, self.registry, self.announcer = settings, registry, announcer
        self.tasks = Tasks(shared) if shared else None
        self._runs_turns = is_worker or not shared
        trials.delegate = delegate = self._delegate if shared else None
        self.workers = Workers(registry, announcer, settings, delegate)
        self.limits = RateLimits(shared)
        self.sweeper = Sweeper()
        self.api = ApiTraffic(settings)
        self.load_sockets: Callable[[], object] = lambda: None  # A worker has none.
        self._unlock: Callable[[], object] | None = None
        self._started = False
        self._starting = threading.Lock()
        self._closed = threading.Event()

    def start(self) -> None:
        """Calling it again does nothing."""
        if self._started:
            return
        with self._starting:
            if self._started:
                return
            tune_interpreter()
            if self.tasks:
                self._unlock = self._unlock or share_serving_lock(self.settings).close
            else:
                self._unlock = self._unlock or take_serving_lock(self.settings, wait=5).release
                self._expire_leases()
            self._sweep()
            self._started = True
        threading.Thread(target=self._keep_house, name="housekeeping", daemon=True).start()
        threading.Thread(target=self.sweeper.run, args=[self._closed], daemon=True).start()
        threading.Thread(target=self._keep_indexes, name="indexes", daemon=True).start()

    def drain(self, seconds: float) -> None:
        """Start no more turns, and give the running ones this long to finish."""
        self.workers.accepting = False
        deadline = time.monotonic() + seconds
        while (self.workers.busy or self.api.busy) and time.monotonic() < deadline:
            time.sleep(0.05)

    def close(self) -> None:
        """A turn that is still running keeps its text, and reads as interrupted after a restart."""
        self._closed.set()
        self.sweeper.wake()
        self.workers.accepting = False
        heartbeat.checkpoint(list(heartbeat.running().values()))
        environment.catalog.close()
        telemetry.close()
        if self._unlock:
            self._unlock()

    def _delegate(self, kind: str, id: int) -> bool:
        """While Redis is away, a worker does for itself what it finds in the database."""
        assert self.tasks
        return self.tasks.send(kind, id) or not (self._runs_turns and self.workers.accepting)

    def _expire_leases(self) -> None:
        """We hold the lock, so whichever process ran browsers' turns before us is gone."""
        runs = AgentRun.__table__
        orphans = runs.update().filter_by(finished_at=None, status="running")
        orphans = orphans.where(runs.c.client_id.is_not(None))
        database().write(lambda c: c.execute(orphans, {"lease_expires_at": now()}))

    def _sweep(self) -> None:
        for run in interrupt_lapsed_runs():
            if run.in_chat:
                self.announcer.turn(run.id)
        if self._runs_turns:  # Or with no worker to take them, tasks would pile up in Redis.
            self.workers.wake_all()
            trials.sweep()

    def _keep_indexes(self) -> None:
        while not self._closed.wait(_SWEEP_SECONDS):
            try:
                for _ in itertools.chain(purge_deleted(), pack()):
                    if self._closed.wait(0.05):  # Turns write in between.
                        return
            except Exception:
                log.exception("The indexes were not brought up to date, and will be tried again")

    def _warm_up(self) -> None:
        """Load what the first turn needs, once the first page has had its chance."""
        catalog = environment.catalog
        if embedded := catalog.embedded(catalog.default_name()):
            embedded.start()
        if self._closed.wait(0.2):
            return
        self.load_sockets()
        load_sdk()
        if self.tasks:
            self.tasks.load()
        telemetry.start()
        partials.get_template("chats/_turn.html")
        if catalog.configured():
            load_prices()

    def _keep_house(self) -> None:
        try:
            self._warm_up()
        except Exception:  # Such as an outage of the database. The first turn then loads the rest.
            log.exception("The app could not warm up")
        swept = time.monotonic()
        while not self._closed.wait(_RELOAD_SECONDS if self.settings.reload else _SWEEP_SECONDS):
            try:
                if self.settings.reload:
                    self.registry.reload_if_changed()
                if time.monotonic() - swept >= _SWEEP_SECONDS:
                    swept = time.monotonic()
                    self._sweep()
            except Exception:
                log.exception("Housekeeping failed, and will be tried again")
