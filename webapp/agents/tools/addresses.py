"""Which URLs and IP addresses count as the public web."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

MAX_URL_LENGTH = 8000
PUBLIC_ONLY = "Only pages on the public internet can be read."

NAT64 = ip_network("64:ff9b::/96")
GLOBAL_UNICAST = ip_network("2000::/3")
# What `is_global` lets through, in some Python versions or in all.
NOT_PUBLIC = [
    ip_network(network)
    for network in (
        "168.63.129.16/32",  # Azure's host agent, which only the machine itself can reach.
        "192.0.0.0/24",  # Protocol assignments.
        "192.88.99.0/24",  # 6to4 relays.
        "224.0.0.0/4",  # Multicast.
        "2001::/23",  # Protocol assignments, among them Teredo.
        "3fff::/20",  # Documentation.
    )
]
HOST_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?")
# The system's resolver reads 2130706433, 0x7f.1 and 0177.0.0.1 as addresses.
ENDS_IN_A_NUMBER = re.compile(r"(^|\.)(\d+|0x[0-9a-f]*)\.?$")


class FetchError(Exception):
    """The cause and what to try, in words for the model."""


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        if address.scope_id:
            return False
        if address in NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if embedded := address.ipv4_mapped or address.sixtofour:
            return is_public(embedded)
        if address not in GLOBAL_UNICAST:
            return False
    return address.is_global and not any(address in network for network in NOT_PUBLIC)


def literal_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def web_url(text: str, base: URL | None = None) -> URL:
    """Parse an http(s) URL that has a plainly spelled host and no credentials."""
    if len(text) > MAX_URL_LENGTH:
        raise FetchError(f"The URL is over {MAX_URL_LENGTH:,} characters. Give a shorter one.")
    malformed = FetchError("That is not a valid URL. Give one such as https://example.com/page.")
    try:
        url = (base.join(URL(text)) if base else URL(text)).with_fragment(None)
        # Reading `host` decodes it, which fails on broken punycode.
        host, port, _ = url.raw_host or "", url.port, url.host
    except ValueError, IndexError:
        raise malformed from None
    if url.scheme and url.scheme not in ("http", "https"):
        raise FetchError(f"Only http and https pages can be read, not {url.scheme[:20]}: URLs.")
    if "@" in url.raw_authority:
        raise FetchError("The URL holds a user name or password. Give it without them.")
    if not literal_address(host):
        if ENDS_IN_A_NUMBER.search(host):
            raise FetchError(f"{host[:60]} is not a plainly written address. Use the site's name.")
        if len(host) > 254 or not HOST_NAME.fullmatch(host):
            raise malformed
    if not url.scheme or not port:
        raise malformed
    return url
