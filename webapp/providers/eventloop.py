"""The process's one background event loop, for provider streams and MCP sessions."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from webapp.scheduling import keep_to_core

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process: a fork inherits no thread.
_starting = threading.Lock()


def submit[T](work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run `work` on the loop, which starts on first use. Cancelling the future cancels it."""
    return asyncio.run_coroutine_threadsafe(work, _loop())


def later(seconds: float, callback: Callable[[], object]) -> None:
    loop = _loop()
    loop.call_soon_threadsafe(loop.call_later, seconds, callback)


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if (loop := _loops.get(os.getpid())) is None:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            loop.call_soon(keep_to_core)
            threading.Thread(target=loop.run_forever, name="event-loop", daemon=True).start()
        return loop
