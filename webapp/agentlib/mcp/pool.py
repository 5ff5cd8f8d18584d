"""Keeps each server's session and tool list warm, so that a turn seldom waits for either."""

import asyncio
import atexit
import concurrent.futures
import contextvars
import importlib
import logging
import os
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from webapp.agentlib.mcp.endpoint import Endpoint, ServerError
from webapp.agentlib.mcp.logs import speaking_to
from webapp.providers import eventloop
from webapp.providers.exchange import Json

if TYPE_CHECKING:
    from mcp_types import CallToolResult

    from webapp.agentlib.mcp.session import Session

log = logging.getLogger(__name__)

REFRESH_SECONDS = 60.0
FIRST_RETRY_SECONDS = 2.0
UNUSED_SECONDS = 900.0
# A program may have to download itself first. Turns do not wait this long.
ATTEMPT_SECONDS = 120.0
# A failure as quick as this, such as a refused connection, is cheap to try again in every turn.
QUICK_SECONDS = 0.1
MAX_PROGRAMS, MAX_CONNECTIONS = 50, 200


@dataclass(frozen=True, eq=False)
class Listing:
    endpoint: Endpoint
    tools: list[Json]


@dataclass(frozen=True)
class _Attempt:
    started: float
    finished: concurrent.futures.Future[None]


class Server:
    """Any thread may use its public methods. The rest run on the event loop."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.used_at = time.monotonic()
        self._known: Listing | ServerError = ServerError("it has not been asked")
        # What is known is in doubt, and worth waiting to learn again, while these two differ.
        self._doubts, self._settled = 1, 0
        self._attempt: _Attempt | None = None
        self._patience = 0.0
        self._failures = 0
        self._calls = 0
        self._closed = False
        self._session: Session | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._lock = threading.Lock()

    def prepare(self, patience: float, *, afresh: bool = False) -> None:
        """Start to learn the server's tools, unless they are known, and return at once."""
        self._patience = max(self._patience, patience)
        if afresh:
            self._doubt()
        if self._doubts != self._settled:
            self._ask()

    def listing(self, patience: float) -> Listing:
        """Patience counts from the start of an attempt, so that only one turn waits for each."""
        if (attempt := self._attempt) and not attempt.finished.done():
            left = attempt.started + patience - time.monotonic()
            if left <= 0 or self._doubts != self._settled:
                concurrent.futures.wait([attempt.finished], max(left, 0))
                if not attempt.finished.done():
                    raise _silent(patience)
        if isinstance(known := self._known, ServerError):
            raise ServerError(str(known), known.last_words)
        return known

    def call(
        self,
        name: str,
        arguments: Json,
        on_progress: Callable[[float, float | None, str | None], None],
        *,
        patience: float,
        idle_timeout: float,
    ) -> concurrent.futures.Future[CallToolResult]:
        from webapp.agentlib.mcp.session import SessionLost

        async def send() -> CallToolResult:
            session = await self._usable_session(patience)
            return await session.call(name, arguments, on_progress, idle_timeout)

        async def work() -> CallToolResult:
            self._calls += 1
            try:
                with suppress(SessionLost):
                    return await send()
                return await send()
            except BaseException:
                self._doubt()
                self._ask()
                raise
            finally:
                self._calls -= 1
                self.used_at = time.monotonic()

        return self._submit(work())

    def close(self, *, at_once: bool = False) -> concurrent.futures.Future[None]:
        async def work() -> None:
            if self._timer:
                self._timer.cancel()
            if at_once and self._attempt:
                self._attempt.finished.cancel()
            if self._session:
                self._session.close(at_once=at_once)

        self._closed = True
        return self._submit(work())

    def _submit[T](self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        # A session outlives the turn that opened it, and must not keep that turn's context.
        context = contextvars.Context()
        context.run(speaking_to.set, self.endpoint)
        return context.run(eventloop.submit, work)

    def _doubt(self) -> None:
        self._doubts += 1

    def _ask(self) -> _Attempt:
        with self._lock:
            if self._attempt is None or (self._attempt.finished.done() and not self._closed):
                self._attempt = _Attempt(time.monotonic(), self._submit(self._refresh()))
            return self._attempt

    async def _usable_session(self, patience: float) -> Session:
        if self._doubts != self._settled or not (self._session and self._session.usable):
            attempt = self._ask()
            left = attempt.started + patience - time.monotonic()
            await asyncio.wait([asyncio.wrap_future(attempt.finished)], timeout=max(left, 0))
            if not attempt.finished.done():
                raise ServerError(f"{_silent(patience)}. The call was not sent")
        if self._session and self._session.usable:
            return self._session
        cause = self._known if isinstance(self._known, ServerError) else "the session has ended"
        raise ServerError(f"{cause}. The call was not sent")

    async def _refresh(self) -> None:
        doubts, started = self._doubts, time.monotonic()
        limit = max(ATTEMPT_SECONDS, self._patience)
        try:
            async with asyncio.timeout(limit):
                self._known = await self._list()
            self._failures = 0
        except Exception as error:
            problem = _as_server_error(error, limit)
            if not self._failures:
                log.warning("MCP server %s is unusable: %s", self.endpoint.label, problem.in_full())
            self._known, self._failures = problem, self._failures + 1
        finally:
            if self._session and (self._failures or self._closed):
                self._session.close()
        if not self._failures:
            self._settled = doubts
        elif time.monotonic() - started > QUICK_SECONDS:
            self._settled = self._doubts
        else:
            self._doubt()
        if self._timer:
            self._timer.cancel()
        if not self._closed:
            pause = REFRESH_SECONDS
            if self._failures:
                pause = min(pause, FIRST_RETRY_SECONDS * 2 ** min(self._failures - 1, 10))
            self._timer = asyncio.get_running_loop().call_later(pause, self._tick)

    async def _list(self) -> Listing:
        from webapp.agentlib.mcp.session import Session

        tools = None
        if self._session and self._session.usable:
            try:
                tools = await self._session.list_tools()
            except ServerError:  # It may have restarted, and forgotten the session.
                self._session.close()
        if tools is None:
            self._session = await Session.open(self.endpoint, self._doubt)
            tools = await self._session.list_tools()
        listed = [tool.model_dump(by_alias=True, exclude_none=True) for tool in tools]
        # What has been built from a listing is kept for as long as it is the same object.
        if isinstance(self._known, Listing) and self._known.tools == listed:
            return self._known
        return Listing(self.endpoint, listed)

    def _tick(self) -> None:
        if self._calls or time.monotonic() - self.used_at < UNUSED_SECONDS:
            self._ask()
        else:
            pool.close(lambda endpoint: endpoint == self.endpoint)


def _silent(seconds: float) -> ServerError:
    return ServerError(f"it did not answer within {seconds:g} seconds")


def _as_server_error(error: Exception, limit: float) -> ServerError:
    if isinstance(error, ServerError):
        return error
    return _silent(limit) if isinstance(error, TimeoutError) else ServerError(type(error).__name__)


class Pool:
    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._servers: dict[Endpoint, Server] = {}
        self._lock = threading.Lock()
        self._used = False

    def server(self, endpoint: Endpoint) -> Server:
        if not self._used:
            # Here, since on the event loop the import would hold up every stream.
            importlib.import_module("webapp.agentlib.mcp.session")
            self._used = True
        with self._lock:
            if (server := self._servers.get(endpoint)) is None:
                alike = [s for e, s in self._servers.items() if bool(e.url) == bool(endpoint.url)]
                if len(alike) >= (MAX_CONNECTIONS if endpoint.url else MAX_PROGRAMS):
                    self._servers.pop(min(alike, key=lambda s: s.used_at).endpoint).close()
                server = self._servers[endpoint] = Server(endpoint)
            server.used_at = time.monotonic()
            return server

    def close(self, unwanted: Callable[[Endpoint], bool]) -> None:
        """Their calls in flight finish first."""
        with self._lock:
            for endpoint in list(filter(unwanted, self._servers)):
                self._servers.pop(endpoint).close()

    def shut_down(self, wait: float = 1) -> None:
        """End every session. A program that outlasts the wait is ended by its tether."""
        if not self._used:
            return
        from webapp.agentlib.mcp.session import open_sessions

        async def ended() -> None:
            if ours := open_sessions & asyncio.all_tasks():  # A fork inherits its parent's.
                await asyncio.wait(ours)

        with self._lock:
            while self._servers:
                self._servers.popitem()[1].close(at_once=True)
        concurrent.futures.wait([eventloop.submit(ended())], wait)


pool = Pool()
atexit.register(pool.shut_down)
os.register_at_fork(after_in_child=pool._forget)
