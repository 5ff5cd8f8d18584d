"""Drops a socket whose browser has stopped reading, since Engine.IO queues for it without end."""

import socket
import time
from contextlib import suppress
from typing import Any

STALLED_SECONDS = 10
MAX_BACKLOG_CHARACTERS = 16 * 2**20


class StalledSockets:
    """Its page reconnects, and catches up from the database."""

    def __init__(self, server: Any) -> None:
        self._server = server
        self._stuck: dict[str, tuple[object, float]] = {}  # The next packet, and since when.

    def drop(self) -> None:
        moment, before, self._stuck = time.monotonic(), self._stuck, {}
        for sid, connection in list(self._server.eio.sockets.items()):
            with connection.queue.mutex:
                backlog = [packet for packet in connection.queue.queue if packet]
            if not backlog:
                continue
            first, since = before.get(sid, (None, moment))
            since = since if first is backlog[0] else moment
            self._stuck[sid] = backlog[0], since
            size = sum(len(packet.data or "") for packet in backlog)
            if moment - since >= STALLED_SECONDS or size > MAX_BACKLOG_CHARACTERS:
                self._hang_up(sid)

    def _hang_up(self, sid: str) -> None:
        """A polite close would only join the queue. This also frees the thread that is writing."""
        environ = self._server.environ.get(sid, {})
        if wire := environ.get("gunicorn.socket") or environ.get("werkzeug.socket"):
            with suppress(OSError):
                wire.shutdown(socket.SHUT_RDWR)
