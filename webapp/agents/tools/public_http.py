"""An HTTP client that reaches only the public internet, within limits of size and time.

Each hop's host is resolved once, here. aiohttp is handed the addresses that passed the check and
has no other way to find one, so a name cannot change its answer between check and connection.
"""

import asyncio
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import responses
from ipaddress import ip_address

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from anyio.from_thread import start_blocking_portal
from yarl import URL

from .addresses import PUBLIC_ONLY, FetchError, is_public, literal_address, web_url

HEADERS = {
    "User-Agent": "Mozilla/5.0 (compatible; Glassdesk)",
    "Accept": "text/html, application/xhtml+xml, text/plain, application/json, */*;q=0.1",
}
REDIRECTS = {301, 302, 303, 307, 308}
# Some sites' Content-Security-Policy is longer than aiohttp's default of 8 KB.
MAX_HEADER_BYTES = 32_768
NOT_ASCII = bytes(range(128, 256))


def system_resolver(host: str) -> list[str]:
    return [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def direct_route(address: str, port: int) -> tuple[str, int]:
    return address, port


@dataclass(frozen=True)
class Download:
    url: str
    media_type: str
    content_type: str
    body: bytes
    truncated: bool


@dataclass(frozen=True)
class PublicHttp:
    """`resolve` gives a name's addresses. `route` says where to connect for one that has passed.

    Every connection goes where `route` says, so a test can serve the whole web from loopback with
    the guard still on:

        PublicHttp(resolve=lambda host: ["93.184.216.34"], route=lambda *_: ("127.0.0.1", port))
    """

    resolve: Callable[[str], Sequence[str]] = system_resolver
    route: Callable[[str, int], tuple[str, int]] = direct_route
    tls: ssl.SSLContext | None = None
    max_redirects: int = 10
    max_bytes: int = 5_000_000
    max_seconds: float = 20

    def get(
        self, address: str, readable: Callable[[str], bool], progress: Callable[[str], None]
    ) -> Download:
        """Download a page whose media type is `readable`, or raise `FetchError`."""
        url = web_url(address)
        deadline = time.monotonic() + self.max_seconds
        # The loop has its own thread, so that `progress` runs on the caller's, as plain code.
        with start_blocking_portal() as portal:
            # Some sites redirect until they get their cookie back. It lasts for this call only.
            cookies = portal.call(aiohttp.CookieJar)
            for hop in range(self.max_redirects + 1):
                progress(f"{'Redirected' if hop else 'Connecting'} to {url.host}")
                try:
                    answer = portal.call(self._hop, url, cookies, readable, deadline)
                except (aiohttp.ClientError, OSError) as error:
                    raise FetchError(self._explain(error, url)) from error
                if isinstance(answer, Download):
                    return answer
                url = answer
        raise FetchError(f"The page redirects over {self.max_redirects} times. Try another page.")

    async def _hop(
        self, url: URL, cookies: aiohttp.CookieJar, readable: Callable[[str], bool], deadline: float
    ) -> Download | URL:
        async with asyncio.timeout(deadline - time.monotonic()):
            host = url.raw_host or ""
            routes = [self.route(ip, url.port or 0) for ip in await self._public_addresses(host)]
            connector = aiohttp.TCPConnector(resolver=_Pinned(routes), ssl=self.tls or True)
            async with (
                aiohttp.ClientSession(
                    connector=connector,
                    cookie_jar=cookies,
                    trust_env=False,
                    max_field_size=MAX_HEADER_BYTES,
                ) as session,
                session.get(
                    # aiohttp would connect to a literal address without asking the resolver.
                    url.with_host("pinned.invalid") if literal_address(host) else url,
                    headers={**HEADERS, "Host": url.host_port_subcomponent or ""},
                    server_hostname=host if url.scheme == "https" else None,
                    allow_redirects=False,
                ) as response,
            ):
                if response.status in REDIRECTS and "Location" in response.headers:
                    return _redirect(url, response.headers["Location"])
                _check(response, readable)
                return await self._read(url, response)

    async def _public_addresses(self, host: str) -> list[str]:
        names = [host] if literal_address(host) else await self._look_up(host)
        addresses = [ip_address(name) for name in dict.fromkeys(names)]
        if not all(map(is_public, addresses)):
            raise FetchError(f"{host} is a private or reserved address. {PUBLIC_ONLY}")
        return [str(address) for address in addresses]

    async def _look_up(self, host: str) -> Sequence[str]:
        # A look-up cannot be cancelled, and the loop would wait for its own pool before closing.
        pool = ThreadPoolExecutor(1, "look-up")
        try:
            names = await asyncio.wrap_future(pool.submit(self.resolve, host))
        except OSError:
            names = []
        finally:
            pool.shutdown(wait=False)
        if not names:
            raise FetchError(f"No site named {host} was found. Check the spelling.")
        return names

    async def _read(self, url: URL, response: aiohttp.ClientResponse) -> Download:
        try:
            # aiohttp inflates a piece at a time, so this bounds a compressed body too.
            body = await response.content.readexactly(self.max_bytes + 1)
        except asyncio.IncompleteReadError as ended:
            body = ended.partial
        if truncated := len(body) > self.max_bytes:
            # Half a character at the cut would make UTF-8 look like another encoding.
            body = body[: self.max_bytes].rstrip(NOT_ASCII) or body[: self.max_bytes]
        header = response.headers["Content-Type"]
        return Download(str(url), response.content_type, header, body, truncated)

    def _explain(self, error: Exception, url: URL) -> str:
        match error:
            case TimeoutError():
                cause = f"took over {self.max_seconds:g} seconds"
            case aiohttp.ClientConnectorCertificateError():
                cause = "has a certificate that cannot be trusted"
            case aiohttp.ClientSSLError():
                cause = "could not set up a secure connection"
            case aiohttp.ClientConnectorError():
                cause = "could not be reached"
            case _:
                cause = "sent a broken or incomplete answer"
        return f"{url.host} {cause}. Try again later, or try another site."


def _redirect(url: URL, location: str) -> URL:
    try:
        return web_url(location, url)
    except FetchError as error:
        raise FetchError(f"{url.host} redirects to a URL that is refused. {error}") from None


def _check(response: aiohttp.ClientResponse, readable: Callable[[str], bool]) -> None:
    if (status := response.status) >= 300:
        advice = "Try again later" if status == 429 or status >= 500 else "Check the URL"
        name = f"{status} {responses.get(status, '')}".strip()
        raise FetchError(f"The site answered {name}. {advice}, or try another page.")
    if not readable(response.content_type):
        stated = "Content-Type" in response.headers
        kind = response.content_type[:100] if stated else "of no stated type"
        raise FetchError(f"The page is {kind}. Only HTML, plain text and JSON can be read.")


class _Pinned(AbstractResolver):
    """Answers every question with the same, already checked, addresses."""

    def __init__(self, routes: list[tuple[str, int]]) -> None:
        self._routes = routes

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=routed_port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=socket.IPPROTO_TCP,
                flags=socket.AI_NUMERICHOST,
            )
            for address, routed_port in self._routes
        ]

    async def close(self) -> None:
        pass
