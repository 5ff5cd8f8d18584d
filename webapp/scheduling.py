"""How the threads of a serving process share the CPU.

Python runs one thread at a time. When chats' threads are spread over cores, every short system
call hands the interpreter to another core, whose caches are cold, and that doubles the cost of a
chat. Kept on one core, and not preempting each other, each finishes its few steps undisturbed.

Threads and programs inherit a thread's place. A program is let go as it starts, whoever starts it.
A thread that may compute for long, such as a tool's, lets itself go.
"""

import gc
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_home: set[int] = set()
_all: set[int] = set()
_tuned = threading.Event()


def tune_interpreter() -> None:
    _tuned.set()
    share_interpreter(0)
    gc.set_threshold(20_000)  # At 700, a fifth of any import goes to looking for garbage.


@contextmanager
def loading() -> Iterator[None]:
    """For imports. What they make stays for good, so no search for garbage need look at it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def share_interpreter(turns: int) -> None:
    """Set how long a thread may compute while others wait.

    At Python's 5 ms, a tool that computes makes every other chat stutter. But each waiting thread
    wakes once an interval, and at 1 ms hundreds of them would leave no time for work.
    """
    if _tuned.is_set():  # A script that uses the library keeps its own interval.
        sys.setswitchinterval(max(0.001, turns / 8_000))


def choose_core() -> None:
    """Take the one that Linux has put us on. Until this is called, the rest does nothing."""
    if sys.platform == "linux":
        with suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:  # Or an admin has chosen otherwise.
                status = Path("/proc/thread-self/stat").read_text().rpartition(")")[2].split()
                _all.update(os.sched_getaffinity(0))
                _home.update({int(status[36])} & _all)
                _let_programs_go()


def _let_programs_go() -> None:
    """`subprocess` runs no fork hooks. Libraries and asyncio all start programs through `Popen`."""
    os.register_at_fork(after_in_child=lambda: keep_to_core(False))
    start = on_any_core()(subprocess.Popen.__init__)
    subprocess.Popen.__init__ = start  # type: ignore[method-assign]


def keep_to_core(keep: bool = True) -> None:
    """For the calling thread. `False` lets it go."""
    if sys.platform == "linux" and _home:
        with suppress(OSError):  # A container's cores can be taken away.
            os.sched_setscheduler(0, os.SCHED_BATCH if keep else os.SCHED_OTHER, os.sched_param(0))
            os.sched_setaffinity(0, _home if keep else _all)


@contextmanager
def on_any_core() -> Iterator[None]:
    was_kept = sys.platform == "linux" and _home and os.sched_getscheduler(0) == os.SCHED_BATCH
    keep_to_core(False)
    try:
        yield
    finally:
        keep_to_core(bool(was_kept))
