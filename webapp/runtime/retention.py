"""Clears up after crashes and applies the age limit, leaving room for turns to write."""

import logging
import threading

from webapp.agentlib.recovery import settle_orphans
from webapp.runtime.branching import remove_broken_forks
from webapp.storage.retention import sweep
from webapp.storage.scrubbing import scrub

log = logging.getLogger(__name__)
_EVERY_SECONDS = 60
_PAUSE_SECONDS = 0.05


class Sweeper:
    """It has a thread of its own, since a first sweep can take many minutes."""

    def __init__(self) -> None:
        self._due = threading.Event()

    def wake(self) -> None:
        self._due.set()

    def run(self, closed: threading.Event) -> None:
        """Until `closed` is set, and it is woken."""
        while True:
            self._due.wait(_EVERY_SECONDS)
            self._due.clear()
            if closed.is_set():
                return
            try:
                settle_orphans()
                remove_broken_forks()
                for _ in sweep():
                    if closed.wait(_PAUSE_SECONDS):
                        return
                scrub()
            except Exception:
                log.exception("Old chats were not removed, and will be tried again")
