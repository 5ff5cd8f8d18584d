import logging
import os
import subprocess
import sys

import pytest

from tests.agentlib.samples import stored_bytes
from tests.support.mock_provider import MockProvider
from tests.support.web import eventually, settled
from webapp.agentlib.environment import environment
from webapp.config import Settings
from webapp.providers.catalog import Catalog
from webapp.providers.embedded import EmbeddedModel
from webapp.providers.errors import SetupError
from webapp.providers.presets import PRESETS
from webapp.storage import AuditEntry
from webapp.storage.provider_settings import ProviderSettings

pytestmark = pytest.mark.once
KEY = "gsk-very-secret-0123456789"
PAGE = "/admin/providers/groq"


@pytest.fixture(autouse=True)
def no_model_in_the_environment(isolated):
    del os.environ["GLASSDESK_MODEL"]


@pytest.fixture
def groq():
    """A second provider, which also notes who asks for its models."""
    with MockProvider() as server:
        server.listings, server.refuses = [], False

        class Handler(server.RequestHandlerClass):
            def do_GET(self):
                server.listings.append(sent := self.headers["Authorization"])
                if server.refuses:
                    return self._json(401, {"error": {"message": f"Incorrect API key: {sent}"}})
                return super().do_GET()

        server.RequestHandlerClass = Handler
        yield server


@pytest.fixture
def boss(client_for, admin):
    return client_for(admin)


@pytest.fixture
def connected(boss, groq):
    assert boss.submit(PAGE, base_url=groq.url, api_key=f" {KEY}\n").status_code == 303
    boss.submit(f"{PAGE}/models", models=["gpt-4o"], more="groq/small, tiny")
    assert boss.submit("/admin/providers", default="groq/gpt-4o").status_code == 303


def another_process(secret_key=None):
    settings = Settings()
    return Catalog(settings, load_choices=ProviderSettings(secret_key or settings.secret_key).load)


def test_a_saved_provider_answers_the_next_turn_and_is_never_probed(connected, client, groq):
    assert settled(client.start_chat("hi")).status == "complete"
    client.start_chat("hi", model="groq/tiny")
    assert [request["model"] for request in groq.requests] == ["gpt-4o", "tiny"]
    assert groq.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert groq.listings == []
    assert client.submit("/chats", agent="shop", message="hi", model="groq/big").status_code == 422


def test_no_secret_is_shown_logged_or_stored_in_the_clear(boss, groq, caplog):
    caplog.set_level(logging.DEBUG)
    saved = boss.submit(PAGE, base_url=f"{groq.url}?token=in-the-query", api_key=KEY, test="1")
    assert "lists 2 models" in saved.text
    groq.refuses = True
    refused = boss.submit(PAGE, base_url=groq.url, test="1")
    assert "did not accept the API key" in refused.text
    assert groq.listings == [f"Bearer {KEY}"] * 2

    pages = [saved, refused, *map(boss.get, (PAGE, "/admin/providers", "/admin/audit"))]
    stored = stored_bytes()
    everything = "".join([*(page.text for page in pages), caplog.text, stored.decode("latin-1")])
    assert "Saved a provider" in everything
    assert "very-secret" not in everything and "in-the-query" not in everything


def test_a_saved_key_does_not_follow_a_changed_base_url(connected, boss, groq, client):
    for url in (f"{groq.url}/other", f"{groq.url}?to=other"):
        assert "Paste the key again" in boss.submit(PAGE, base_url=url, test="1").text
    assert "Paste the key again" in boss.submit(PAGE, base_url="").text
    assert groq.listings == []

    boss.submit(PAGE, base_url=f"{groq.url}/other", no_key="1")
    client.start_chat("hi")
    assert groq.paths == ["/v1/other/chat/completions"]
    assert KEY not in groq.headers[0]["Authorization"]


def test_a_key_that_fails_its_test_does_not_replace_one_that_works(connected, boss, groq, client):
    groq.refuses = True
    assert boss.submit(PAGE, base_url=groq.url, api_key="wrong-one", test="1").status_code == 422
    client.start_chat("hi")
    boss.submit(PAGE, base_url=groq.url, api_key='GROQ_API_KEY="the-next-one"')
    client.start_chat("hi")
    assert [h["Authorization"] for h in groq.headers] == [f"Bearer {KEY}", "Bearer the-next-one"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "needs a key"),
        ({"api_key": "two words"}, "no key has"),
        ({"api_key": "kéy"}, "no key has"),
        ({"api_key": KEY, "base_url": "example.test/v1"}, "must begin with http"),
        ({"api_key": KEY, "base_url": "http://[broken"}, "must begin with http"),
    ],
)
def test_bad_input_is_named_and_nothing_is_saved(boss, fields, cause):
    assert cause in boss.submit(PAGE, **fields).text
    assert AuditEntry.select().count() == 0


def test_the_environment_wins_whole_and_the_page_says_so(connected, boss, mock_server, monkeypatch):
    monkeypatch.setenv("GROQ_BASE_URL", mock_server.url)
    endpoint = another_process().transport(PRESETS["groq"]).endpoint
    assert endpoint.url == mock_server.url and KEY not in endpoint.authorization
    assert "the environment wins" in boss.get(PAGE).text
    assert boss.submit(PAGE, api_key="another-key").status_code == 409
    assert "lists 2 models" in boss.submit(f"{PAGE}/test").text

    monkeypatch.setattr(environment.settings, "model", "openai/gpt-4o")
    monkeypatch.setattr(environment.settings, "models", "openai/o3")
    page = boss.get("/admin/providers").text
    assert "GLASSDESK_MODEL</code>" in page and "here: openai/gpt-4o, openai/o3." in page
    assert boss.submit("/admin/providers", default="groq/tiny").status_code == 409


def test_another_process_follows_a_change_without_reading_for_every_turn(connected, boss):
    load, reads = ProviderSettings(Settings().secret_key).load, []
    other = Catalog(Settings(), load_choices=lambda: reads.append(1) or load())
    assert {other.default_name() for _ in range(1000)} == {"groq/gpt-4o"}
    assert len(reads) < 10

    boss.submit(f"{PAGE}/delete")
    eventually(lambda: other.default_name() == "openai/gpt-5.4-mini")
    with pytest.raises(SetupError):
        other.find("groq/gpt-4o")


def test_a_script_uses_what_was_saved(connected, groq):
    script = "from webapp.agentlib import *; ApplicationAgent().prompt('hi').generate()"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert groq.headers[0]["Authorization"] == f"Bearer {KEY}"


def test_under_another_secret_key_the_error_says_what_to_do(connected):
    with pytest.raises(SetupError, match="enter it again"):
        another_process(lambda: "another key").find("groq/gpt-4o")


def test_the_embedded_model_runs_only_while_it_is_the_default(connected, boss, client, monkeypatch):
    calls = []
    monkeypatch.setattr(EmbeddedModel, "start", lambda self: calls.append("start"))
    monkeypatch.setattr(EmbeddedModel, "stop", lambda self: calls.append("stop"))
    boss.submit("/admin/providers", default="local/default")
    assert calls == ["start"]
    boss.submit("/admin/providers", default="groq/tiny")
    assert calls == ["start", "stop"]
    assert client.get("/model/status").text.strip() == ""
