"""Socket.IO's Redis queue, which carries events from any process to those that hold sockets."""

import functools
import threading
import time
from collections.abc import Iterator

from socketio import Manager, RedisManager
from sqlalchemy import select

from webapp.agentlib.rooms import stream_owner, user_room
from webapp.providers.exchange import Json
from webapp.providers.text import dump_json
from webapp.storage import AgentRun
from webapp.storage.database import database
from webapp.storage.shared_redis import RETRY_SECONDS, SharedRedis

_QUIET_SECONDS = 10


class Relay(RedisManager):  # type: ignore[misc]
    """Its base waits for Redis without limit in a turn's thread, and up to a minute to relisten."""

    def __init__(self, shared: SharedRedis, *, write_only: bool = False) -> None:
        # Channels are common to all of a server's databases, and installations must not mix.
        number = shared.client.get_connection_kwargs().get("db", 0)
        super().__init__(shared.url, f"glassdesk:{number}", write_only)
        self._shared = shared

    def send(self, name: str, payload: Json, room: str) -> None:
        self.emit(name, payload, room=room)

    def script_status(self, stream_id: str, payload: Json) -> None:
        """Nothing else announces a script's turn, so an open page needs to be told its chat."""
        if owner := stream_owner(stream_id):
            chat = {"chat_id": _chat_of(payload["turn_id"], stream_id)}
            self.send("tool_status", payload | chat, user_room(owner))

    def _publish(self, data: Json) -> None:
        self._shared.attempt(lambda: self._shared.client.publish(self.channel, dump_json(data)))

    def _listen(self) -> Iterator[bytes]:
        from redis import RedisError

        was_lost = False
        while True:
            try:
                with self._shared.client.pubsub() as listener:
                    listener.subscribe(self.channel)
                    if was_lost:  # By then, every publisher has found Redis again too.
                        threading.Timer(RETRY_SECONDS * 2, self._have_pages_catch_up).start()
                    pinged = False
                    while (message := listener.get_message(timeout=_QUIET_SECONDS)) or not pinged:
                        if pinged := message is None:  # A connection can die without a word.
                            listener.ping()
                        elif message["type"] == "message":
                            yield message["data"]
            except RedisError, OSError:
                time.sleep(RETRY_SECONDS / 2)
            was_lost = True

    def _have_pages_catch_up(self) -> None:
        Manager.emit(self, "catch-up", {"missedMuch": True}, "/")


@functools.lru_cache(maxsize=256)
def _chat_of(run_id: int, stream_id: str) -> int | None:
    chat = select(AgentRun.context_id).filter_by(id=run_id, stream_id=stream_id, in_chat=True)
    with database().read() as connection:
        return connection.scalar(chat)
