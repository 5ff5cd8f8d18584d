"""Sends a request through the `openai` SDK, and hands back its bytes once a tick."""

import asyncio
import email.utils
import math
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from webapp.providers import eventloop
from webapp.providers.endpoint import Endpoint
from webapp.providers.errors import (
    ProviderError,
    SetupError,
    UnavailableError,
    WrongAddressError,
    read_error,
)
from webapp.providers.text import parse_json

if TYPE_CHECKING:
    from httpx2 import Response
    from openai import AsyncOpenAI

CONNECT_SECONDS = 15
SILENCE_SECONDS = 600
# After its last event a response has this long to end, so that its connection can be used again.
GRACE_SECONDS = 2
_LAST_WORDS = (b"[DONE]", b'"response.completed"')


@dataclass(frozen=True, slots=True)
class Ended:
    """The end of a response. `billable` is false when the provider never took the request on."""

    error: ProviderError | None = None
    billable: bool = True


@dataclass(slots=True)
class Line:
    """One call in flight. `deliver` gets its bytes, and then an `Ended`."""

    deliver: Callable[[bytes | Ended], None]
    # Bytes go out as they come until this time, so that the first words wait for no tick.
    batch_after: float = math.inf
    hang_up: Callable[[], object] = field(default=lambda: None)
    let_go: Callable[[], object] = field(default=lambda: None)  # Hangs up unless it ends soon.


class Transport(Protocol):
    def send(self, path: str, body: bytes, line: Line) -> None:
        """Start the call and return at once."""

    def conceal(self, error: ProviderError) -> None:
        """Take credentials out of an error before it is stored or shown."""


class HttpTransport:
    _streams = 0

    def __init__(self, provider: str, endpoint: Endpoint) -> None:
        self.provider = provider
        self.endpoint = endpoint
        self._clients: dict[int, AsyncOpenAI] = {}  # By process, like the loop that they run on.

    def send(self, path: str, body: bytes, line: Line) -> None:
        load_sdk()
        call = eventloop.submit(self._stream(path, body, line))
        line.hang_up = call.cancel
        line.let_go = lambda: None if call.done() else eventloop.later(GRACE_SECONDS, call.cancel)

    def list_models(self) -> list[str]:
        async def ask() -> list[str]:
            page = await self._client().models.list(timeout=CONNECT_SECONDS)
            return [model.id for model in page.data]

        load_sdk()
        try:
            return eventloop.submit(ask()).result()
        except Exception as error:
            failure = self._explain(error).error
        assert failure is not None
        self.conceal(failure)
        raise failure  # Out here it has no cause attached, which might quote the key.

    def _client(self) -> AsyncOpenAI:
        import httpx2
        import openai

        from webapp.providers.connections import PausingTransport

        if (client := self._clients.get(os.getpid())) is None:
            client = self._clients[os.getpid()] = openai.AsyncOpenAI(
                base_url=self.endpoint.url,
                api_key="in the headers",
                max_retries=0,  # Each attempt is metered, so the turn does the retrying.
                timeout=httpx2.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS),
                default_headers=self._headers(),
                http_client=httpx2.AsyncClient(transport=PausingTransport(self.endpoint)),
            )
        return client

    def _headers(self) -> dict[str, Any]:
        """The SDK reads OpenAI's account and extra headers from the environment, for any host."""
        import openai

        lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
        custom = [line.partition(":")[0].strip() for line in lines if ":" in line]
        ours = {"Authorization": self.endpoint.authorization}
        if self.provider == "openai":
            return {} if "authorization" in map(str.lower, custom) else ours
        # Each name must be spelled just as the SDK has it. It drops a custom key for ours itself.
        names = ["OpenAI-Organization", "OpenAI-Project", *custom]
        return {name: openai.omit for name in names if name.lower() != "authorization"} | ours

    async def _stream(self, path: str, body: bytes, line: Line) -> None:
        import httpx2

        HttpTransport._streams += 1
        tick = math.inf
        try:
            response = await self._client().post(
                path, content=body, cast_to=httpx2.Response, stream=True
            )
            try:
                async for data in response.aiter_bytes():
                    line.deliver(data)
                    if time.monotonic() > line.batch_after and not _nearly_over(data):
                        # All streams wake together, which costs far less than one by one.
                        tick = _tick(HttpTransport._streams, len(data) / tick)
                        await asyncio.sleep(-time.monotonic() % tick)
            finally:
                await response.aclose()
            line.deliver(Ended())
        except Exception as error:
            line.deliver(self._explain(error))
        finally:
            HttpTransport._streams -= 1

    def _explain(self, error: Exception) -> Ended:
        import aiohttp
        import openai

        if isinstance(error, openai.APIStatusError):
            return Ended(_refusal(error.response), billable=False)
        cause = (error.__cause__ if isinstance(error, openai.APIConnectionError) else None) or error
        host = self.endpoint.host
        match cause:
            case aiohttp.ClientConnectorCertificateError():
                failure: ProviderError = SetupError(
                    f"The certificate of {host} is not trusted ({cause.certificate_error}). "
                    "For a private authority, set SSL_CERT_FILE."
                )
            case aiohttp.ClientSSLError():
                failure = UnavailableError(f"{host} did not answer in HTTPS")
            case aiohttp.ClientProxyConnectionError() | aiohttp.ClientHttpProxyError():
                failure = UnavailableError(f"the proxy did not connect us to {host}")
            case aiohttp.ClientConnectorError() | aiohttp.ConnectionTimeoutError():
                failure = UnavailableError(f"could not connect to {host}")
            case aiohttp.InvalidURL():  # Its message quotes the URL, password and all.
                failure = SetupError(f"The address of {host}, or of its proxy, is not a valid URL.")
            case TimeoutError():
                return Ended(UnavailableError("it sent nothing for too long"))
            case aiohttp.ClientError() | OSError():
                return Ended(UnavailableError("the connection broke before the reply was complete"))
            case _:
                failure = WrongAddressError(f"{type(cause).__name__}: {cause}")
        return Ended(failure, billable=False)

    def conceal(self, error: ProviderError) -> None:
        """Some providers quote the key that they refuse."""
        error.detail = self.endpoint.without_secrets(error.detail)
        error.args = (error.detail,)


def _refusal(response: Response) -> ProviderError:
    status = response.status_code
    if status < 400:  # Following it could hand the key, and the chat, to another host.
        target = re.sub(r"[^/]*@|[?#].*", "", response.headers.get("location", "nowhere"))
        return WrongAddressError(f"it redirects to {target}", status=status)
    try:
        body = parse_json(response.content)
    except ValueError, RecursionError:
        body = None if response.text.lstrip().startswith("<") else response.text.strip()
    failure = read_error(body, status, _retry_after(response.headers))
    if status in (404, 405) and "model" not in failure.detail.lower():
        failure.advice = "Check the provider's base URL and the model's name."
    return failure


def load_sdk() -> None:
    """Import the SDK here, since on the event loop it would hold up every stream."""
    import webapp.providers.connections  # noqa: F401, I001
    import openai  # noqa: F401


def _tick(streams: int, bytes_a_second: float) -> float:
    """Seconds between reads: a screen frame when quiet, unless words come too fast to read."""
    if streams > 200:  # No more than 2,400 reads a second, which take about half of a core.
        return math.ceil(streams / 40) / 60
    if streams > 12 or bytes_a_second > 50_000:  # About 200 tokens.
        return 5 / 60
    return 3 / 60 if streams > 3 else 1 / 60


def _nearly_over(data: bytes) -> bool:
    return len(data) >= 65536 or any(words in data for words in _LAST_WORDS)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
