import os

import pytest
from werkzeug import Request, Response
from werkzeug.test import Client

from tests.support.web import settled
from webapp.app import create_app
from webapp.config import Settings, SettingsError, load_settings
from webapp.runtime.queueing import Sending
from webapp.web.proxy import BehindProxy


def seen(path="/", peer="10.0.0.1", headers=None, **settings):
    @Request.application
    def echo(request):
        return Response(f"{request.remote_addr} {request.root_url} {request.path}")

    client = Client(BehindProxy(echo, Settings(**settings)))
    return client.get(path, headers=headers, environ_base={"REMOTE_ADDR": peer}).text.split()


@pytest.mark.parametrize(
    ("trusted", "peer", "chain", "visitor"),
    [
        ("", "127.0.0.1", "192.0.2.1", "127.0.0.1"),
        ("10.0.0.0/8", "198.51.100.9", "192.0.2.1", "198.51.100.9"),
        ("10.0.0.0/8", "10.0.0.1", "203.0.113.5, 192.0.2.1", "192.0.2.1"),
        ("10.0.0.1, 10.0.0.2", "10.0.0.1", "203.0.113.5,192.0.2.1, 10.0.0.2", "192.0.2.1"),
        ("10.0.0.1", "::ffff:10.0.0.1", "192.0.2.1:51000", "192.0.2.1"),
        ("::1", "::1", "[2001:db8::1]:51000", "2001:db8::1"),
        ("127.0.0.1", "", "192.0.2.1", "192.0.2.1"),
        ("10.0.0.1", "10.0.0.1", "192.0.2.1, unknown", "10.0.0.1"),
    ],
)
def test_only_a_trusted_proxy_names_the_visitor(trusted, peer, chain, visitor):
    assert seen("/", peer, {"X-Forwarded-For": chain}, trusted_proxies=trusted)[0] == visitor


@pytest.mark.parametrize(
    ("asked", "path"), [("/ai/x", "/x"), ("/x", "/x"), ("/ai", "/"), ("/aid", "/aid")]
)
def test_the_proxy_may_leave_the_prefix_on_or_take_it_off(asked, path):
    assert seen(asked, url="HTTPS://Chat.Test:443/ai/")[1:] == ["https://chat.test/ai/", path]


def test_an_unannounced_proxy_changes_nothing_and_the_log_says_what_to_set(caplog):
    headers = {f"X-Forwarded-{name}": "https" for name in ("Proto", "Host", "Prefix", "For")}

    assert seen(headers=headers) == ["10.0.0.1", "http://localhost/", "/"]
    assert "GLASSDESK_URL" in caplog.text and "GLASSDESK_TRUSTED_PROXIES" in caplog.text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GLASSDESK_URL", "chat.test/ai"),
        ("GLASSDESK_URL", "https://chat.test/ai?x=1"),
        ("GLASSDESK_URL", "https://chat.test:99999"),
        ("GLASSDESK_TRUSTED_PROXIES", "nginx"),
    ],
)
def test_a_setting_that_cannot_be_right_is_refused_by_name(name, value):
    os.environ[name] = value
    with pytest.raises(SettingsError, match=f"^{name}: [^\n]+$"):
        load_settings()


def test_a_turn_picked_up_after_a_restart_is_pushed_with_the_prefix(alice, mock_server):
    app, pushed = create_app(Settings(url="https://chat.test/ai", titles=False)), []
    app.extensions["sockets"].server.emit = lambda name, payload, room: pushed.append(payload)
    runtime = app.extensions["runtime"]
    accepted = Sending(alice, runtime.registry.default).new_chat("Hi")

    runtime.start()
    run = settled(accepted.chat_id)
    runtime.drain(5)
    runtime.close()

    assert f'href="/ai/traces/{run.trace_id}"' in pushed[-1]["html"]
