"""Socket.IO. A connection joins its user's room, and hears of nothing else."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import orjson
from flask import Flask, current_app
from flask_login import current_user
from sqlalchemy import select
from werkzeug.exceptions import Forbidden, HTTPException, TooManyRequests

from webapp.agentlib.rooms import stream_owner, user_room
from webapp.config import Settings
from webapp.providers.exchange import Json
from webapp.providers.text import clean, dump_json
from webapp.reports.transcript import read_turn
from webapp.storage import AgentRun, SignIn
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.shared_redis import SharedRedis
from webapp.web.access import signed_in_user
from webapp.web.catch_up import checkpoint_now
from webapp.web.request_rate import limit_request_rate
from webapp.web.stalled_sockets import StalledSockets

log = logging.getLogger(__name__)
_WATCH_SECONDS = 1


class _FastJson:
    loads = staticmethod(orjson.loads)

    @staticmethod
    def dumps(value: object, **_: object) -> str:
        return dump_json(value).decode()


def sign_in_room(sign_in_id: int) -> str:
    return f"sign-in:{sign_in_id}"


def close_sockets(room: str) -> None:
    server = current_app.extensions["sockets"].server
    for sid, _ in list(server.manager.get_participants("/", room)):
        server.disconnect(sid)


def close_ended_sockets() -> None:
    """Send away the pages whose sign-ins have been ended, or have expired."""
    if not current_app.extensions["sockets"].any_open:
        return
    server = current_app.extensions["sockets"].server
    rooms = {r for r in list(server.manager.rooms.get("/", ())) if str(r).startswith("sign-in:")}
    ids = [int(room.partition(":")[2]) for room in rooms]
    live = select(SignIn.id).where(SignIn.id.in_(ids), SignIn.expires_at > now())
    with database().read() as connection:
        rooms -= set(map(sign_in_room, connection.scalars(live)))
    for room in rooms:
        server.emit("signed_out", {}, room)
        close_sockets(room)


def _new_server(app: Flask, shared: SharedRedis | None) -> Any:
    from flask_socketio import SocketIO
    from socketio.packet import Packet

    from webapp.agentlib.relay import Relay

    class TextPacket(Packet):  # type: ignore[misc]
        uses_binary_events = False  # Or each event is searched for bytes.

    app.extensions["socketio"] = sockets = SocketIO()
    # Given the app, it would put itself in front of `Sockets` and of the proxy's middleware.
    # Engine.IO's default lets only our own origin connect.
    sockets.init_app(
        None,
        client_manager=Relay(shared) if shared else None,
        async_mode="threading",
        transports=["websocket"],
        json=_FastJson,
        serializer=TextPacket,
        max_http_buffer_size=16_384,
        async_handlers=False,
    )
    sockets.on_event("connect", _connect)
    sockets.on_event("subscribe", _subscribe)
    return sockets.server


def _connect(auth: object = None) -> bool:
    if (user := signed_in_user()) is None:
        return False
    from flask_socketio import join_room

    join_room(user_room(user.id))
    join_room(sign_in_room(current_user.sign_in_id))
    return True


def _subscribe(request: object = None, *_: object) -> Json:
    """A stream's state so far. Its later events reach the owner's room anyway."""
    stream_id = request.get("stream_id") if isinstance(request, dict) else None
    user = signed_in_user()
    if not (user and isinstance(stream_id, str) and stream_owner(stream_id) == str(user.id)):
        return {"ok": False}
    run = AgentRun.select().where(owner_id=user.id, stream_id=clean(stream_id)).last()
    if run:
        checkpoint_now([run.id])
    if not (run and (turn := read_turn(run.id)) and turn.run):
        return {"ok": True, "stream_id": stream_id}
    partial = turn.run.partial or {}
    return {
        "ok": True,
        "stream_id": stream_id,
        "chat_id": turn.chat_id,
        "turn_id": run.id,
        "seq": turn.run.seq,
        "status": turn.status,
        "text": "\n\n".join(filter(None, (turn.text, partial.get("text")))),
        "tools": [_tool_state(call, partial) for call in turn.replies if call.role == "tool"],
    }


def _tool_state(call: Any, partial: Json) -> Json:
    details = call.details or {}
    lines = partial.get("progress", {}).get(call.tool_call_id) or details.get("progress", ())
    return {
        "call_id": call.tool_call_id,
        "name": call.tool_name,
        "status": call.status,
        "description": details.get("description"),
        "progress": [line["text"] for line in lines],
    }


class Sockets:
    """Middleware. Each open socket holds a thread, so they are counted before they open."""

    def __init__(self, app: Flask, settings: Settings, shared: SharedRedis | None) -> None:
        self._app, self._inner, self._settings, self._shared = app, app.wsgi_app, settings, shared
        self._server: Any = None
        self._loading = threading.Lock()
        self._open: Counter[int] = Counter()
        self._lock = threading.Lock()
        self._watching = False

    @property
    def server(self) -> Any:
        """Loaded on first use. It imports two HTTP clients, a sixth of the start-up."""
        if self._server is None:
            with self._loading:
                self._server = self._server or _new_server(self._app, self._shared)
        return self._server

    @property
    def any_open(self) -> bool:
        return bool(self._open)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if not environ.get("PATH_INFO", "").startswith("/socket.io/"):
            return self._inner(environ, start_response)
        try:
            user_id = self._admit(environ)
        except HTTPException as refusal:
            return refusal(environ, start_response)
        # Events are small, and compressing them takes a third of a megabyte for each socket.
        environ.pop("HTTP_SEC_WEBSOCKET_EXTENSIONS", None)
        try:
            handle: WSGIApplication = self.server.handle_request  # It returns at the socket's end.
            return handle(environ | {"flask.app": self._app}, start_response)
        finally:
            with self._lock:
                self._open -= Counter([user_id])

    def _admit(self, environ: WSGIEnvironment) -> int:
        with self._app.request_context(environ):
            limit_request_rate()
            if (user := signed_in_user()) is None:
                raise Forbidden("Sign in first.")
        with self._lock:
            if (
                self._open[user.id] >= self._settings.max_sockets_per_user
                or self._open.total() >= self._settings.max_sockets
            ):
                raise TooManyRequests("Too many open pages. This one will ask for updates instead.")
            if not self._watching:
                threading.Thread(target=self._watch, name="sign-ins", daemon=True).start()
                self._watching = True
            self._open[user.id] += 1
        return user.id

    def _watch(self) -> None:
        """Another process, such as the command line, can end a sign-in too."""
        stalled = StalledSockets(self.server)
        while True:
            time.sleep(_WATCH_SECONDS)
            with self._lock:
                if not self._open:
                    self._watching = False
                    return
            try:
                stalled.drop()
                with self._app.app_context():
                    close_ended_sockets()
            except Exception:
                log.exception("Sockets could not be checked, and will be tried again")
