"""One session with a server. This runs on the event loop, and is imported off it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import anyio
import mcp_types as types
from mcp import Client, MCPError
from mcp.shared.exceptions import SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from webapp.agentlib.mcp.endpoint import Endpoint, ServerError
from webapp.agentlib.mcp.links import Link, Refusal
from webapp.agentlib.mcp.logs import guard_logs

MAX_TOOLS = 2000
# What a server that has only the older SSE transport answers to a POST.
_NOT_STREAMABLE = (400, 404, 405)
_MAY_HAVE_RUN = "The call may have run, and was not sent again"
_US = types.Implementation(name="glassdesk", version="1")
guard_logs()

# The loop holds its tasks weakly, and at exit the app waits for these to end.
open_sessions: set[asyncio.Task[None]] = set()


class SessionLost(ServerError):
    """The server has forgotten the session, and so it did not run the call."""


class Session:
    _client: Client

    def __init__(self, endpoint: Endpoint, on_change: Callable[[], None], *, sse: bool) -> None:
        self.usable = False
        self._link, self._on_change = Link(endpoint, sse=sse), on_change
        self._scope = anyio.CancelScope()
        self._opened: asyncio.Future[ServerError | None] = asyncio.Future()
        self._follower: asyncio.Task[None] | None = None
        self._calls = 0

    @classmethod
    async def open(cls, endpoint: Endpoint, on_change: Callable[[], None]) -> Self:
        """`on_change` is called when the tools have changed, or the server has left."""
        # The handshake comes first, because servers on early SDKs die of the newer greeting.
        session = cls(endpoint, on_change, sse=endpoint.sse)
        problem = await session._start("legacy")
        if isinstance(problem, Refusal) and not endpoint.sse:
            session = cls(endpoint, on_change, sse=False)
            problem = await session._start("auto")
        if problem is None:
            return session
        if not endpoint.sse and session._link.status in _NOT_STREAMABLE:
            older = cls(endpoint, on_change, sse=True)
            with anyio.move_on_after(10):
                if await older._start("legacy") is None:
                    return older
        raise problem

    async def _start(self, mode: str) -> ServerError | None:
        open_sessions.add(task := asyncio.create_task(self._hold(mode)))
        task.add_done_callback(open_sessions.discard)
        try:
            return await asyncio.shield(self._opened)
        except asyncio.CancelledError:
            self.close()
            raise

    async def _hold(self, mode: str) -> None:
        """The SDK's client must be entered and left by one task."""
        problem = ServerError("the connection was closed")
        try:
            with self._scope:
                async with Client(
                    self._link.streams(self._ended),
                    mode=mode,
                    client_info=_US,
                    message_handler=self._hear,
                    cache=None,
                    # By then the tool has run, and a result that misses its schema is still news.
                    validate_tool_results=False,
                ) as self._client:
                    self.usable = True
                    self._opened.set_result(None)
                    await anyio.sleep_forever()
        except Exception as error:
            problem = self._link.explain(error)
        finally:
            self._ended()
            if self._follower:
                self._follower.cancel()
            if not self._opened.done():
                self._opened.set_result(problem)

    def _ended(self) -> None:
        if self.usable:
            self.close()
            self._on_change()

    def close(self, *, at_once: bool = False) -> None:
        """Take no more calls, and end once those in flight have."""
        self.usable = False
        if at_once or not self._calls:
            self._scope.cancel()

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_change()

    async def list_tools(self) -> list[types.Tool]:
        tools: list[types.Tool] = []
        offers = self._client.server_capabilities.tools
        if offers and offers.list_changed:
            await self._follow_changes()
        try:
            cursor = None
            for _ in range(MAX_TOOLS):
                page = await self._client.list_tools(cursor=cursor)
                tools += page.tools
                if len(tools) > MAX_TOOLS:
                    break
                if not (cursor := page.next_cursor):
                    return tools
        except Exception as error:
            if not offers and isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND:
                return []
            raise self._link.explain(error) from None
        raise ServerError(f"its list of tools is over the limit of {MAX_TOOLS:,}")

    async def _follow_changes(self) -> None:
        """Since 2026-07-28, a server tells of changes only those who have asked."""
        if self._client.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            return
        if self._follower and not self._follower.done():
            return
        settled = asyncio.Event()

        async def follow() -> None:
            with suppress(Exception):  # The list is also refreshed by the clock.
                async with self._client.listen(tools_list_changed=True) as changes:
                    settled.set()
                    async for _ in changes:
                        pass  # `_hear` gets them too.
            if settled.is_set() and self.usable:
                self._on_change()
            settled.set()

        self._follower = asyncio.create_task(follow())
        with anyio.move_on_after(1):
            await settled.wait()

    async def call(
        self,
        name: str,
        arguments: dict[str, object],
        on_progress: Callable[[float, float | None, str | None], None],
        idle_timeout: float,
    ) -> types.CallToolResult:
        """Cancelling this cancels the call on the server."""
        silence = anyio.move_on_after(idle_timeout)

        async def progressed(progress: float, total: float | None, message: str | None) -> None:
            silence.deadline = anyio.current_time() + idle_timeout
            on_progress(progress, total, message)

        self._calls += 1
        try:
            with silence:
                return await self._client.call_tool(name, arguments, progress_callback=progressed)
        except SessionNotFoundError as error:
            self.close()
            raise SessionLost(str(self._link.explain(error))) from None
        except Exception as error:
            problem = self._link.explain(error)
            doubt = "" if isinstance(problem, Refusal) else f". {_MAY_HAVE_RUN}"
            raise ServerError(f"{problem}{doubt}") from None
        finally:
            self._calls -= 1
            if not self.usable:
                self.close()
        raise ServerError(
            f"it sent no result and no progress for {idle_timeout:g} seconds. The call was "
            "cancelled, and may have run"
        )
