"""Where the app is seen from outside, and who is really asking."""

import ipaddress
import logging
from collections.abc import Iterable
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from webapp.config import Settings

log = logging.getLogger(__name__)
Address = ipaddress.IPv4Address | ipaddress.IPv6Address
# Engine.IO would add these to the origins that it accepts, whoever sent them.
_ORIGIN_HEADERS = ("HTTP_X_FORWARDED_PROTO", "HTTP_X_FORWARDED_HOST")


def parse_address(text: str) -> Address | None:
    text = text.strip()
    if text.startswith("[") or text.count(":") == 1:  # Some load balancers add the port.
        text = text.partition("]")[0][1:] if text[0] == "[" else text.partition(":")[0]
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


class BehindProxy:
    """Scheme, host and prefix come from the settings, so no request can bend a link."""

    def __init__(self, inner: WSGIApplication, settings: Settings) -> None:
        self._inner, self._proxies = inner, settings.trusted_proxies
        self._url = urlsplit(settings.url) if settings.url else None
        self._advised: set[str] = set()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        forwarded = [environ.pop(name, None) for name in _ORIGIN_HEADERS]
        if url := self._url:
            environ.update({"wsgi.url_scheme": url.scheme, "HTTP_HOST": url.netloc})
            path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
            if f"{path}/".startswith(f"{url.path}/"):  # Otherwise the proxy has taken it off.
                path = path.removeprefix(url.path)
            environ.update(SCRIPT_NAME=url.path, PATH_INFO=path or "/")
        elif any(forwarded):
            self._advise("Set GLASSDESK_URL to the address that people open.")
        if chain := environ.pop("HTTP_X_FORWARDED_FOR", None):
            environ["REMOTE_ADDR"] = self._visitor(environ.get("REMOTE_ADDR", ""), chain)
        return self._inner(environ, start_response)

    def _visitor(self, peer: str, chain: str) -> str:
        """Each proxy appends whom it heard from. What lies further left, the visitor wrote."""
        # A Unix socket has no address, and only a proxy on this machine can use one.
        if not self._is_proxy(address := parse_address(peer or "127.0.0.1")):
            if not self._proxies:
                self._advise("Set GLASSDESK_TRUSTED_PROXIES, or all visitors share its address.")
            return peer
        for hop in map(parse_address, reversed(chain.split(","))):
            address = hop or address
            if not self._is_proxy(hop):
                break
        return str(address)

    def _is_proxy(self, address: Address | None) -> bool:
        return address is not None and any(address in network for network in self._proxies)

    def _advise(self, advice: str) -> None:
        if advice not in self._advised:
            self._advised.add(advice)
            log.warning("A request seems to have come through a proxy. %s", advice)
