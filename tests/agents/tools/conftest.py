import socket
import threading
from contextlib import ExitStack

import pytest

from tests.agents.tools.loopback_web import LoopbackWeb
from webapp.agents.tools.web import fetch_page


@pytest.fixture
def start_web(monkeypatch):
    """Starts loopback servers, and lets the test reach nothing else, whatever the code does."""
    ours, strays = [], []
    connect = socket.socket.connect
    from_earlier_tests = set(threading.enumerate()) - {threading.current_thread()}

    def refuse(target, *args, **kwargs):
        if threading.current_thread() not in from_earlier_tests:
            strays.append(target)
        raise OSError("Outside the test's own servers")

    def connect_to_ours(sock, address):
        return connect(sock, address) if tuple(address) in ours else refuse(address)

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", connect_to_ours)
    monkeypatch.setattr(socket, "getfqdn", lambda name: name)  # HTTPServer looks itself up.
    with ExitStack() as stack:

        def start(tls=None):
            web = stack.enter_context(LoopbackWeb(tls))
            ours.append(web.address)
            return web

        yield start
    assert strays == []


@pytest.fixture
def web(start_web):
    return start_web()


@pytest.fixture
def fetch(web):
    return lambda url="http://site.test/", **options: fetch_page(url, http=web.client(**options))
