"""Stops a turn from another thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class StopSignal:
    def __init__(self) -> None:
        self._event = threading.Event()
        self._listeners: list[Callable[[], object]] = []

    def set(self) -> None:
        self._event.set()
        for listener in list(self._listeners):
            listener()

    def is_set(self) -> bool:
        return self._event.is_set()

    def wait(self, seconds: float) -> bool:
        """Sleep, and return True as soon as the signal is set."""
        return self._event.wait(seconds)

    @contextmanager
    def calling(self, listener: Callable[[], object]) -> Iterator[None]:
        """Within the block, call `listener` when the signal is set, or at once if it has been."""
        self._listeners.append(listener)
        try:
            if self.is_set():
                listener()
            yield
        finally:
            self._listeners.remove(listener)


class Stopped(Exception):
    """Unwinds a turn that was told to stop."""
