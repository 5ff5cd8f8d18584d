from ipaddress import IPv6Address, ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from webapp.agents.tools.addresses import FetchError, is_public, web_url

seeded = settings(derandomize=True, database=None, deadline=None)
PRIVATE_NETWORKS = [
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
    *("172.16.0.0/12", "192.0.0.0/24", "192.0.2.0/24", "192.168.0.0/16", "198.18.0.0/15"),
    *("198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/4", "240.0.0.0/4"),
    *("::/96", "::ffff:0:0:0/96", "64:ff9b:1::/48", "100::/64", "2001::/32", "2001:db8::/32"),
    *("3fff::/20", "fc00::/7", "fe80::/10", "fec0::/10", "ff00::/8"),
]


def embeddings(address):
    sixtofour = IPv6Address(0x2002 << 112 | int(address) << 80 | 1)
    return [IPv6Address(f"::ffff:{address}"), IPv6Address(f"64:ff9b::{address}"), sixtofour]


@pytest.mark.parametrize("network", PRIVATE_NETWORKS)
@settings(seeded, max_examples=10)
@given(data=st.data())
def test_no_special_address_is_public_however_it_is_wrapped(network, data):
    address = data.draw(st.ip_addresses(network=network))

    forms = [address, *(embeddings(address) if address.version == 4 else [])]

    assert not any(map(is_public, forms))


@pytest.mark.parametrize("text", ["93.184.216.34", "100.128.0.1", "172.32.0.1"])
def test_an_ordinary_address_is_public_however_it_is_wrapped(text):
    assert all(map(is_public, [ip_address(text), *embeddings(ip_address(text))]))


@settings(seeded, max_examples=300)
@given(st.text("ab01x.:/@[]%\\?#- \né。１", max_size=16) | st.text(max_size=10))
def test_any_text_is_a_plain_web_url_or_is_refused(text):
    try:
        url = web_url(f"http://{text}")
    except FetchError:
        return
    assert url.raw_host.isascii()
    assert url.user is url.password is None
    assert web_url(str(url)).raw_host == url.raw_host
