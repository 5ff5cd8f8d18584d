import base64
import logging
import os
import socket
import ssl
import struct
import time
import traceback
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import trustme

from tests.providers.chatting import KEY, Forecaster, ledger, use
from tests.providers.streams import answer, delta, sse
from tests.providers.wire import Wire, chunk, head, whole
from tests.support.mock_provider import MockProvider
from webapp.agentlib import (
    AgentGeneration,
    ProviderError,
    StopSignal,
    TextDelta,
    UnavailableError,
    asking,
)
from webapp.agentlib.environment import environment
from webapp.providers import transport
from webapp.providers.presets import PRESETS

pytestmark = pytest.mark.once
MODEL = "openai/gpt-4o-mini"


@pytest.fixture(autouse=True)
def no_retries_or_proxies(monkeypatch, isolated):
    monkeypatch.setattr(asking, "RETRIES", 0)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]


@pytest.fixture
def tls(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    os.environ["SSL_CERT_FILE"] = str(tmp_path / "authority.pem")
    return context


def hello(connection):
    connection.sendall(whole(answer("Hello.")))


def ask(user):
    return Forecaster(user=user).answer("Hi").generate().text


@pytest.mark.parametrize("secure", [False, True], ids=["http", "tls"])
@pytest.mark.parametrize("gzip", [False, True], ids=["plain", "gzip"])
@pytest.mark.parametrize("pace", ["at once", "large", "paced", "goodbye", "reset"])
def test_a_cut_connection_loses_no_byte_that_was_sent(alice, tls, secure, gzip, pace):
    words = [f"word{n} " for n in range(12_000 if pace == "large" else 30)]
    pieces = [sse(delta(content=word)) for word in words]
    if gzip:
        packer = zlib.compressobj(wbits=31)
        pieces = [packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH) for piece in pieces]
    pieces = [head(*["Content-Encoding: gzip"] * gzip), *map(chunk, pieces)]

    def script(connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces if pace in ("paced", "reset") else [b"".join(pieces)]:
            time.sleep(0.002)
            connection.sendall(piece)
        if pace == "reset":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if pace == "goodbye" and secure:
            with suppress(OSError):
                connection.unwrap()
        return True

    with Wire(script, tls if secure else None) as server:
        use(MODEL, server.url)
        shown = []
        with pytest.raises(UnavailableError, match="connection broke"):
            shown.extend(Forecaster(user=alice).answer("Hi").stream())

    assert "".join(e.text for e in shown if isinstance(e, TextDelta)) == "".join(words)
    assert AgentGeneration.select().last().content == "".join(words)


def test_a_whole_reply_counts_although_its_connection_is_then_cut(alice):
    document = b'{"choices": [{"message": {"content": "Hello."}}]}'

    with Wire(lambda connection: connection.sendall(head() + chunk(document)) or True) as server:
        use(MODEL, server.url)

        assert ask(alice) == "Hello."


@pytest.mark.parametrize("secure", [False, True], ids=["http", "tls"])
@pytest.mark.parametrize("sent", [b"", head()], ids=["before headers", "after headers"])
def test_stop_closes_the_connection_to_a_silent_provider(alice, tls, secure, sent):
    stop = StopSignal()
    with (
        Wire(lambda connection: connection.sendall(sent), tls if secure else None) as server,
        ThreadPoolExecutor() as threads,
    ):
        use(MODEL, server.url)
        turn = threads.submit(Forecaster(user=alice).answer("Hi").generate, stop=stop)
        was_asked = server.asked.wait(30)

        stop.set()

        assert was_asked and server.hung_up.wait(2)
        assert turn.result(2).status == "cancelled"


@pytest.mark.parametrize("secure", [False, True], ids=["http", "tls"])
def test_stop_closes_the_connection_in_mid_reply_even_if_nobody_is_reading(alice, tls, secure):
    def endless(connection):
        connection.sendall(head())
        while True:
            connection.sendall(chunk(sse(delta(content="word "))))
            time.sleep(0.005)

    stop = StopSignal()
    with Wire(endless, tls if secure else None) as server:
        use(MODEL, server.url)
        events = Forecaster(user=alice).answer("Hi").stream(stop=stop)
        seen = next(e for e in events if isinstance(e, TextDelta) and len(e.accumulated) > 60)

        stop.set()

        assert server.hung_up.wait(2)
        reply = list(events)[-1].reply
    assert reply.status == "cancelled" and reply.text.startswith(seen.accumulated)


@pytest.mark.parametrize("secure", [False, True], ids=["http", "tls"])
def test_a_connection_is_used_again(alice, tls, secure):
    def paced(connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in (head(), *[chunk(sse(delta(content="a")))] * 3, chunk(answer()), chunk(b"")):
            connection.sendall(piece)
            time.sleep(0.01)

    with Wire(paced, tls if secure else None) as server:
        use(MODEL, server.url)

        assert [ask(alice) for _ in range(6)] == ["aaaDone."] * 6
        # A turn may begin before the last one's response has ended, and so need a second.
        assert server.connections <= 2


def test_a_response_left_open_after_its_last_event_is_closed(alice, monkeypatch):
    monkeypatch.setattr(transport, "GRACE_SECONDS", 0.01)
    with Wire(lambda connection: connection.sendall(head() + chunk(answer()))) as server:
        use(MODEL, server.url)

        assert ask(alice) == "Done."
        assert server.hung_up.wait(10)


@pytest.mark.parametrize("sent", [b"", head()], ids=["before headers", "after headers"])
def test_a_provider_that_stays_silent_is_given_up(alice, monkeypatch, sent):
    monkeypatch.setattr(transport, "SILENCE_SECONDS", 0.1)
    with Wire(lambda connection: connection.sendall(sent)) as server:
        use(MODEL, server.url)

        with pytest.raises(UnavailableError, match="sent nothing"):
            ask(alice)


def test_a_provider_that_is_down_is_named_and_costs_nothing(alice):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unused.getsockname()[1]}"
        use(MODEL, f"http://{host}/v1")

        with pytest.raises(UnavailableError, match=f"could not connect to {host}"):
            ask(alice)

    assert [entry.cost for entry in ledger()] == [0]


def test_an_untrusted_certificate_gets_no_request(alice, tls):
    del os.environ["SSL_CERT_FILE"]
    with Wire(hello, tls) as server:
        use(MODEL, server.url)

        with pytest.raises(ProviderError, match=r"not trusted.*SSL_CERT_FILE"):
            ask(alice)

    assert server.heads == []


def test_a_redirect_is_reported_and_not_followed(alice, mock_server):
    with MockProvider() as elsewhere:
        mock_server.respond(status=307, headers={"Location": f"{elsewhere.url}?token=hidden"})

        with pytest.raises(ProviderError, match=rf"redirects to {elsewhere.url}\).*base URL"):
            ask(alice)

        assert elsewhere.requests == []


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_a_proxy_is_used_except_for_loopback_and_listed_hosts(alice, variable):
    with Wire(hello) as proxy, Wire(hello, host="127.0.0.2") as far, Wire(hello) as near:
        os.environ[variable] = f"me:pass@127.0.0.1:{proxy.server_address[1]}"
        for server, listed in ((far, ""), (far, "127.0.0.2"), (near, "")):
            os.environ["NO_PROXY"] = listed
            use(MODEL, server.url)
            assert ask(alice) == "Hello."

    assert [len(server.heads) for server in (proxy, far, near)] == [1, 1, 1]
    assert proxy.heads[0].startswith(f"POST {far.url}/chat/completions")
    assert base64.b64encode(b"me:pass").decode() in proxy.heads[0]


def test_a_proxy_that_refuses_a_tunnel_is_named_without_its_password(alice, tls):
    refusal = b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n"
    with Wire(lambda c: c.sendall(refusal)) as proxy, Wire(hello, tls, "127.0.0.2") as far:
        os.environ["HTTPS_PROXY"] = f"http://me:hunter2@127.0.0.1:{proxy.server_address[1]}"
        use(MODEL, far.url)

        with pytest.raises(UnavailableError, match="the proxy did not connect") as raised:
            ask(alice)

    assert "hunter2" not in str(raised.value) and KEY not in proxy.heads[0]


@pytest.mark.parametrize("provider", PRESETS)
def test_openais_account_and_headers_reach_only_openai(alice, mock_server, provider):
    os.environ |= {
        "OPENAI_API_KEY": "private-key",
        "OPENAI_ADMIN_KEY": "private-admin",
        "OPENAI_ORG_ID": "private-org",
        "OPENAI_PROJECT_ID": "private-project",
        "OPENAI_CUSTOM_HEADERS": "X-Team: private-team\nAUTHORIZATION: Bearer private-token",
    }
    use(f"{provider}/m", mock_server.url, "chat", key="" if provider == "ollama" else KEY)

    ask(alice)

    headers = mock_server.headers[0]
    assert str(headers).count("private-") == (4 if provider == "openai" else 0)
    token = {"openai": "private-token", "ollama": "none"}.get(provider, KEY)
    assert headers.get_all("Authorization") == [f"Bearer {token}"]
    assert headers["Content-Type"] == "application/json"


def everything_kept(error, caplog, tmp_path):
    stored = b"".join(path.read_bytes() for path in (tmp_path / "data").glob("*.db*"))
    return "".join(traceback.format_exception(error)) + caplog.text + stored.decode("latin-1")


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (401, f'{{"error": {{"message": "Incorrect API key: {KEY}"}}}}'),
        (200, f'data: {{"model": "m", "error": {{"message": "Bad key {KEY}"}}}}\n\n'),
        (200, f"<html>{'.' * 55}{KEY}</html>"),
    ],
    ids=["refused", "in a stream", "cut short"],
)
def test_a_quoted_key_reaches_no_error_log_or_row(
    alice, mock_server, caplog, tmp_path, status, body
):
    caplog.set_level(logging.DEBUG)
    use(MODEL, mock_server.url)
    mock_server.respond(body.encode(), status=status)

    with pytest.raises(ProviderError, match=r"\[key\]") as raised:
        ask(alice)

    assert KEY[:14] not in everything_kept(raised.value, caplog, tmp_path)


def test_secrets_in_a_base_url_are_sent_and_not_kept(alice, mock_server, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    url = mock_server.url.replace("//", "//me:hidden%2Fword@")
    use(MODEL, f"{url}?api-version=1&key=hidden-in-query")
    mock_server.respond(b"No hidden/word or hidden-in-query here", status=403)

    with pytest.raises(ProviderError) as raised:
        ask(alice)

    basic = base64.b64encode(b"me:hidden/word").decode()
    assert mock_server.headers[0]["Authorization"] == f"Basic {basic}"
    assert mock_server.paths == ["/v1/chat/completions?api-version=1&key=hidden-in-query"]
    assert "hidden" not in everything_kept(raised.value, caplog, tmp_path)


def test_a_providers_models_are_listed_or_its_refusal_is_explained(database, mock_server):
    assert environment.catalog.transport(PRESETS["openai"]).list_models() == [
        "gpt-4o-mini",
        "gpt-4o",
    ]

    refusal = f"HTTP/1.1 401 No\r\nContent-Length: {len(KEY)}\r\n\r\n{KEY}".encode()
    with Wire(lambda connection: connection.sendall(refusal)) as server:
        use(MODEL, server.url)
        with pytest.raises(ProviderError, match="did not accept the API key") as raised:
            environment.catalog.transport(PRESETS["openai"]).list_models()

    assert KEY not in "".join(traceback.format_exception(raised.value))
