"""How writes take turns on PostgreSQL, and how many connections a process may hold.

SQLite has one writer, so a job may check something and then act on it. The same holds here: a
write runs alone, in all processes, unless it says what it is about. Writes about different things
run side by side, and each takes all of its locks first and in one order, so none can deadlock.
"""

import threading
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from sqlalchemy import URL, Connection
from sqlalchemy.engine import ExceptionContext

BUSY_SECONDS = 30
# A process that froze or lost its network gives up its locks before the others give up waiting.
STALLED_SECONDS = 20
CONNECTIONS = 14
SLOW_CONNECTIONS = 8
_WRITERS = 6  # Those who wait for a lock must leave connections for readers.
_OURS = 0x676C6173
_LANES = 1024  # The server has room for a few thousand locks.
# A dead peer is noticed in a minute and not in hours. A URL's own options come first.
_CONNECTING = {
    "application_name": "glassdesk",
    "client_encoding": "utf8",
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
}
Subjects = Collection[int | str]


def engine_options(url: URL) -> dict[str, Any]:
    return {
        "pool_size": CONNECTIONS,
        "max_overflow": 0,
        "pool_timeout": BUSY_SECONDS,
        "pool_pre_ping": True,
        "connect_args": {name: v for name, v in _CONNECTING.items() if name not in url.query},
    }


def hide_values(error: BaseException) -> None:
    """An error's details quote the row, and a log must not quote someone's message."""
    if brief := getattr(getattr(error, "diag", None), "message_primary", None):
        error.args = (brief,)


def on_error(context: ExceptionContext) -> None:
    hide_values(cause := context.original_exception)
    if wrapped := context.sqlalchemy_exception:
        wrapped.args = (f"({type(cause).__name__}) {cause}",)


def take_turn(connection: Connection, about: Subjects = (), *, patient: bool = False) -> None:
    """Wait until no write that this one could disturb is open. The locks end with it.

    A migration is `patient`, since the one before it may take long.
    """
    lanes = sorted({1 + zlib.crc32(str(subject).encode()) % _LANES for subject in about})
    busy, stalled = (0, 0) if patient else (BUSY_SECONDS, STALLED_SECONDS)
    steps = [
        f"set_config('lock_timeout', '{busy}s', true)",
        f"set_config('idle_in_transaction_session_timeout', '{stalled}s', true)",
        f"pg_advisory_xact_lock{'_shared' if lanes else ''}({_OURS}, 0)",
        f"(SELECT count(pg_advisory_xact_lock({_OURS}, lane)) FROM unnest(%s::int[]) lane)",
    ]
    connection.exec_driver_sql(f"SELECT {', '.join(steps)}", (lanes,))


class Writers:
    """Keeps the writes that would only wait from holding a connection while they do."""

    def __init__(self) -> None:
        self._places = threading.Semaphore(_WRITERS)
        self._alone = threading.Lock()

    @contextmanager
    def admitted(self, about: Subjects) -> Iterator[None]:
        with nullcontext() if about else self._alone, self._places:
            yield
