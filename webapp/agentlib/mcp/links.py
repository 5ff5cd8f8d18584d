"""The SDK's transports, with what they do not tell: why they failed, and that they have ended."""

import asyncio
import logging
import os
import shutil
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
import pydantic
from mcp import MCPError, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from webapp.agentlib.mcp.endpoint import Endpoint, ServerError
from webapp.agentlib.tool_schemas import validation_problems

log = logging.getLogger(__name__)
Streams = tuple[Any, Any]
MAX_EVENT_BYTES = 64 * 1024 * 1024
_TETHER = str(Path(__file__).with_name("tether.py"))
# Made once, here, since loading certificates would hold up the event loop.
_TLS = httpx2.create_ssl_context()
# anyio loads these when they are first named, which would be on the loop too.
_PRELOADED = anyio.connect_tcp, anyio.create_memory_object_stream


class Refusal(ServerError):
    """The server was reached, and answered with an error."""


class Link:
    """One connection to a server, by its program or by one of the two HTTP transports."""

    def __init__(self, endpoint: Endpoint, *, sse: bool) -> None:
        self.endpoint, self._sse = endpoint, sse
        self.status = 0  # Of the last HTTP response to a message.
        self._last_words = deque[str](maxlen=5)

    @asynccontextmanager
    async def streams(self, on_end: Callable[[], None]) -> AsyncIterator[Streams]:
        """`on_end` tells of a server that left between calls, so that no call is lost to it."""
        passing, passed = anyio.create_memory_object_stream[Any]()

        async def relay(incoming: Any) -> None:
            with passing, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                try:
                    async for message in incoming:
                        await passing.send(message)
                finally:
                    on_end()

        with passing, passed:
            async with self._transport() as (read, write), anyio.create_task_group() as tasks:
                tasks.start_soon(relay, read)
                yield passed, write
                tasks.cancel_scope.cancel()

    def _transport(self) -> AbstractAsyncContextManager[Streams]:
        if self.endpoint.command:
            return self._program()
        if self._sse:
            return sse_client(
                self.endpoint.url,
                httpx_client_factory=lambda *_, **__: self._http_client(),
                max_sse_event_size=MAX_EVENT_BYTES,
            )
        return self._streamable_http()

    @asynccontextmanager
    async def _streamable_http(self) -> AsyncIterator[Streams]:
        async with (
            self._http_client() as client,
            streamable_http_client(
                self.endpoint.url,
                http_client=client,
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,  # One broken call must not end the others.
            ) as streams,
        ):
            yield streams

    def _http_client(self) -> httpx2.AsyncClient:
        async def note(response: httpx2.Response) -> None:
            if self._sse or response.request.method == "POST":
                self.status = response.status_code

        return httpx2.AsyncClient(
            headers=self.endpoint.headers,
            verify=_TLS,
            timeout=httpx2.Timeout(30, read=None),
            # Node and uvicorn drop a connection after 5 idle seconds. A call sent just then
            # would be lost, and could not be sent again.
            limits=httpx2.Limits(max_connections=1000, keepalive_expiry=4),
            event_hooks={"response": [note]},
        )

    @asynccontextmanager
    async def _program(self) -> AsyncIterator[Streams]:
        endpoint, env = self.endpoint, dict(self.endpoint.env)
        if not Path(endpoint.cwd).is_dir():
            raise ServerError(f"its working directory, {endpoint.cwd}, does not exist")
        program = endpoint.command
        if not shutil.which(
            Path(endpoint.cwd, program) if "/" in program else program, path=env.get("PATH")
        ):
            raise ServerError(f"the program {endpoint.label} was not found")
        # The SDK passes on only HOME, LOGNAME, PATH, SHELL, TERM and USER.
        parameters = StdioServerParameters(
            command=sys.executable,
            args=["-I", "-S", _TETHER, str(os.getpid()), program, *endpoint.args],
            env=env,
            cwd=endpoint.cwd,
        )
        reading, writing = os.pipe()
        listener = asyncio.create_task(self._log_stderr(reading))
        try:
            with os.fdopen(writing, "w") as stderr:
                async with stdio_client(parameters, errlog=stderr) as streams:
                    yield streams
        finally:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([listener], timeout=1)
            listener.cancel()

    async def _log_stderr(self, descriptor: int) -> None:
        lines = asyncio.StreamReader()
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(lines), os.fdopen(descriptor, "rb", 0)
        )
        try:
            while not lines.at_eof():
                with suppress(ValueError):  # A line of over 64 KiB is dropped.
                    if line := (await lines.readline()).decode(errors="replace").strip():
                        self._last_words.append(line := self.endpoint.credentials.hide(line))
                        log.info("%s: %s", self.endpoint.label, line)
                await asyncio.sleep(0)  # A flood of lines must not hold up the loop.
        finally:
            pipe.close()

    def explain(self, error: BaseException) -> ServerError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ServerError):
            return error
        cause = self.endpoint.credentials.hide(self._cause(error))[:500]
        # A gateway's 5xx says nothing of what the server behind it did.
        answered = type(error) is MCPError and self.status < 500
        return (Refusal if answered else ServerError)(cause, " ".join(self._last_words)[-500:])

    def _cause(self, error: BaseException) -> str:
        network = error.__cause__ if isinstance(error, ConnectionClosedError) else error
        if isinstance(network, httpx2.ConnectError | httpx2.ConnectTimeout):
            return f"{self.endpoint.label} cannot be reached ({str(network) or 'timed out'})"
        if isinstance(error, ConnectionClosedError | httpx2.TransportError):
            return "its program ended" if self.endpoint.command else "the connection broke"
        if self.status in (401, 403):
            return f"it wants other credentials (HTTP {self.status})"
        if isinstance(error, pydantic.ValidationError):
            return f"its answer is not valid MCP ({validation_problems(error)})"
        if isinstance(error, MCPError):
            return f"it answered {f'HTTP {self.status}, ' * (self.status >= 400)}“{error}”"
        if isinstance(error, httpx2.HTTPStatusError):
            return f"it answered HTTP {self.status}"
        return f"{type(error).__name__}: {error}"
