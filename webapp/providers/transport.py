"""Sends a request through the `openai` SDK, and hands back its bytes once a tick."""

from __future__ import annotations

import asyncio
import email.utils
import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from webapp.providers import eventloop
from webapp.providers.errors import ProviderError, SetupError, UnavailableError, read_error
from webapp.providers.text import parse_json

if TYPE_CHECKING:
    from openai import AsyncOpenAI

CONNECT_SECONDS = 15
SILENCE_SECONDS = 600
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


class Transport(Protocol):
    def send(self, path: str, body: bytes, line: Line) -> None:
        """Start the call and return at once."""

    def conceal(self, error: ProviderError) -> None:
        """Take credentials out of an error before it is stored or shown."""


class HttpTransport:
    _streams = 0

    def __init__(self, provider: str, base_url: str, api_key: str | None) -> None:
        self.provider = provider
        self.base_url = base_url
        self._api_key = api_key
        self._sdk: AsyncOpenAI | None = None

    def send(self, path: str, body: bytes, line: Line) -> None:
        load_sdk()
        line.hang_up = eventloop.submit(self._stream(path, body, line)).cancel

    def list_models(self) -> list[str]:
        async def ask() -> list[str]:
            try:
                page = await self._client().models.list(timeout=CONNECT_SECONDS)
                return [model.id for model in page.data]
            except Exception as error:
                raise self._explain(error).error or error from error

        return eventloop.submit(ask()).result()

    def _client(self) -> AsyncOpenAI:
        import httpx2
        import openai

        from webapp.providers.connections import PausingTransport

        if self._sdk is None:
            self._sdk = openai.AsyncOpenAI(
                base_url=self.base_url,
                api_key=self._api_key or "none",
                max_retries=0,  # Each attempt is metered, so the turn does the retrying.
                timeout=httpx2.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS),
                default_headers=self._withheld_headers(),
                http_client=httpx2.AsyncClient(transport=PausingTransport(self.base_url)),
            )
        return self._sdk

    def _withheld_headers(self) -> Mapping[str, str]:
        """The SDK reads OpenAI's account and extra headers from the environment, for any host."""
        import openai

        if self.provider == "openai":
            return {}
        custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
        names = [
            "OpenAI-Organization",
            "OpenAI-Project",
            *(h.split(":")[0].strip() for h in custom),
        ]
        omitted = {name: openai.omit for name in names if name.lower() != "authorization"}
        return omitted | {"Authorization": f"Bearer {self._api_key or 'none'}"}  # type: ignore[return-value]

    async def _stream(self, path: str, body: bytes, line: Line) -> None:
        import httpx2

        HttpTransport._streams += 1
        try:
            response = await self._client().post(
                path, content=body, cast_to=httpx2.Response, stream=True
            )
            try:
                async for data in response.aiter_bytes():
                    line.deliver(data)
                    if time.monotonic() > line.batch_after and not _nearly_over(data):
                        await asyncio.sleep(tick(HttpTransport._streams))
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
            response = error.response
            try:
                body = parse_json(response.content)
            except (ValueError, RecursionError):
                body = None if response.text.lstrip().startswith("<") else response.text.strip()
            failure = read_error(body, response.status_code, _retry_after(response.headers))
            return Ended(failure, billable=False)
        cause = (error.__cause__ if isinstance(error, openai.APIConnectionError) else None) or error
        host = self.base_url.split("/")[2].rpartition("@")[2]
        if isinstance(cause, aiohttp.ClientSSLError):
            return Ended(SetupError(f"The certificate of {host} is not trusted: {cause}"), False)
        if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return Ended(UnavailableError(f"could not connect to {host}"), billable=False)
        if isinstance(cause, TimeoutError):
            return Ended(UnavailableError(f"it sent nothing for {SILENCE_SECONDS} seconds"))
        if isinstance(cause, aiohttp.ClientError | OSError):
            return Ended(UnavailableError("the connection broke before the reply was complete"))
        return Ended(ProviderError(f"{type(cause).__name__}: {cause}"), billable=False)

    def conceal(self, error: ProviderError) -> None:
        """Some providers quote the key that they refuse."""
        if self._api_key and len(self._api_key) >= 8:
            error.detail = error.detail.replace(self._api_key, "[key]")
            error.args = (error.detail,)


def load_sdk() -> None:
    """Import the SDK here, since on the event loop it would hold up every stream."""
    import webapp.providers.connections  # noqa: F401, I001
    import openai  # noqa: F401


def tick(streams: int) -> float:
    """Seconds between reads: one screen frame when quiet, and longer as the load rises."""
    return min(0.1, 0.016 + 0.0014 * streams)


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
