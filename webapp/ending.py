"""Ends a process whose threads hold sockets or turns. A normal exit would wait for them."""

import _thread
import atexit
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

log = logging.getLogger(__name__)
DRAIN_SECONDS = 25
CLEAN_UP_SECONDS = 4
_ending = threading.Lock()


def off_the_handler(work: Callable[[], object]) -> None:
    """For a signal's handler, which interrupts the main thread anywhere, even in another handler.

    So it must take no lock and not wait, and starting a `threading.Thread` does both.
    """
    _thread.start_new_thread(work, ())


def end_process(close: Callable[[], object]) -> None:
    _ending.acquire()  # Never released: whoever comes second waits here for the end.
    try:
        threading.Timer(CLEAN_UP_SECONDS, os._exit, [0]).start()
        close()
    except Exception:
        log.exception("The app did not close cleanly")
    finally:
        atexit._run_exitfuncs()  # MCP programs, unsent traces, and agents' own clean-ups.
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(0)
