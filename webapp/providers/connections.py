"""aiohttp under the `openai` SDK, reading from a socket only when asked for more.

The SDK's own aiohttp transport wakes for every token, and loses the bytes that it has buffered
when a connection breaks. Leaving them in the kernel until they are wanted cures both.
"""

import asyncio
import atexit
import urllib.request
from collections.abc import AsyncIterator
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

import aiohttp
import httpx2

from webapp.providers import eventloop
from webapp.providers.endpoint import Endpoint

MAX_CONNECTIONS = 4096


class PausingTransport(httpx2.AsyncBaseTransport):
    """Connections to one base URL. Create it on the event loop."""

    def __init__(self, endpoint: Endpoint) -> None:
        url = urlsplit(endpoint.url)
        self._query = endpoint.query and f"?{endpoint.query}"  # Added here, below httpx's log.
        self._proxy = _proxy_for(url)
        connector = aiohttp.TCPConnector(
            limit=MAX_CONNECTIONS,
            ssl=httpx2.create_ssl_context() if url.scheme == "https" else True,
        )
        self._session = aiohttp.ClientSession(
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False
        )
        atexit.register(self._close_at_exit)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        limits = request.extensions["timeout"]
        response = await self._session.request(
            request.method,
            f"{request.url}{self._query}",
            headers=request.headers.multi_items(),
            data=request.content or None,
            allow_redirects=False,
            proxy=self._proxy,
            timeout=aiohttp.ClientTimeout(sock_connect=limits["connect"], sock_read=limits["read"]),
        )
        return httpx2.Response(
            response.status, headers=response.raw_headers, stream=_Body(response)
        )

    def _close_at_exit(self) -> None:
        with suppress(Exception):
            eventloop.submit(self._session.close()).result(timeout=1)


def _proxy_for(url: SplitResult) -> str | None:
    if url.hostname in ("127.0.0.1", "::1", "localhost") or urllib.request.proxy_bypass(url.netloc):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self._first = response.content.read_nowait()
        self._socket = self._pause()

    def _pause(self) -> asyncio.Transport | None:
        connection = self._response.connection  # None once the body is whole.
        if connection is None or connection.transport is None:
            return None
        # Paused itself, asyncio's TLS layer goes on reading into a buffer that a reset destroys.
        tls = getattr(connection.transport, "_ssl_protocol", None)
        socket: asyncio.Transport = getattr(tls, "_transport", None) or connection.transport
        socket.pause_reading()
        return socket

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._first:
            yield self._first
        while True:
            if self._socket:
                self._socket.resume_reading()
            if not (data := await self._response.content.readany()):
                return
            self._socket = self._pause()
            yield data

    async def aclose(self) -> None:
        if self._socket:  # It may be back in the pool already.
            self._socket.resume_reading()
        self._response.close()
