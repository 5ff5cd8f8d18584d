"""Redis and workers come and go. The web process is the test's own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.cluster import Worker
from tests.support.server import glassdesk
from tests.support.web import eventually, open_page, settled
from webapp.agentlib import AgentRun
from webapp.config import SettingsError, load_settings
from webapp.runtime.lock import take_serving_lock
from webapp.storage import LedgerEntry
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.shared_redis import SharedRedis


@pytest.fixture
def worker(redis, app):
    process = Worker("worker")
    try:
        process.start()
        yield process
    finally:
        process.kill()


def test_an_open_page_loses_nothing_while_redis_restarts(worker, redis, client, page, mock_server):
    steps = "say One\nhold a\nsay  two\nhold b\nsay  three\nhold c\nsay  four."
    chat = client.start_chat(steps, wait=False)
    open_page(page, f"/chats/{chat}")
    reply, heard = page.locator(".turn .prose").first, []
    page.expose_function("heard", heard.append)
    page.evaluate("document.body.addEventListener('turn_text', (e) => heard(e.detail.text))")
    expect(reply).to_have_text("One")

    redis.kill()
    mock_server.release("a")
    eventually(lambda: "two" in (AgentRun.select().first().partial or {}).get("text", ""))
    page.evaluate("document.body.addEventListener('catch-up', () => heard('back'))")
    redis.start()
    eventually(lambda: page.evaluate("true") and "back" in heard)
    mock_server.release("b")
    expect(reply).to_have_text("One two three")
    eventually(lambda: page.evaluate("true") and " three" in heard)

    redis.kill()  # So the turn's last event is lost, and no later one shows the gap.
    mock_server.release("c")
    expect(page.locator(".turn")).to_have_attribute("data-status", "complete")
    expect(reply).to_have_text("One two three four.")

    assert client.send(chat, "say Sent without Redis.").output == "Sent without Redis."
    assert len(mock_server.requests) == 2


def test_a_task_that_comes_again_does_nothing(worker, app, client, mock_server):
    tasks, other = app.extensions["runtime"].tasks, Worker("other")

    def redeliver():
        assert all(tasks.send("chat", chat) for _ in range(6))
        assert settled(client.start_chat("say Behind them.")).status == "complete"

    chat = client.start_chat('call find_order {"number": "1"}\nsay So far\nhold end', wait=False)
    eventually(lambda: (AgentRun.select().first().partial or {}).get("text") == "So far")
    try:
        other.start()
        redeliver()
        worker.kill()
        redeliver()
        lapse = AgentRun.__table__.update().filter_by(status="running")
        database().write(lambda connection: connection.execute(lapse, {"lease_expires_at": now()}))
        run = settled(chat)
        redeliver()
        assert (run.status, run.output) == ("interrupted", "So far")
        paid = LedgerEntry.select().where(run_id=run.id)
        assert [entry.cost_source for entry in paid] == ["computed", "estimated"]
        assert len(mock_server.requests) == 2 + 3

        client.submit(f"/chats/{chat}/turns", message="hold term\nsay Finished.")
        eventually(lambda: "term" in mock_server.gates)
        other.process.send_signal(signal.SIGTERM)
        with pytest.raises(subprocess.TimeoutExpired):
            other.process.wait(0.5)
        mock_server.release("term")
        assert other.process.wait(20) == 0
        assert settled(chat).output == "Finished."
    finally:
        other.kill()


def test_a_task_that_was_flushed_is_queued_again(redis, app, client):
    chat = client.start_chat("say Found.", wait=False)
    assert SharedRedis(redis.url).client.flushall()
    worker = Worker("worker")
    try:
        worker.start()
        assert settled(chat).output == "Found."
    finally:
        worker.kill()


def test_a_process_without_redis_cannot_join_those_that_have_it(redis, client, monkeypatch):
    assert client.get("/healthz").status_code == 200
    monkeypatch.delenv("GLASSDESK_REDIS_URL")

    with pytest.raises(SettingsError, match="Another Glassdesk process is serving"):
        take_serving_lock(load_settings(), wait=0)


def test_mistakes_in_setting_it_up_are_named(monkeypatch):
    assert "needs GLASSDESK_REDIS_URL" in glassdesk("worker").stderr
    assert not Path("data").exists()

    os.environ["GLASSDESK_REDIS_URL"] = "localhost:6379"
    with pytest.raises(SettingsError, match="GLASSDESK_REDIS_URL: write it like redis://"):
        load_settings()

    monkeypatch.setitem(sys.modules, "celery", None)
    with pytest.raises(SettingsError, match=r"pip install 'glassdesk\[redis\]'"):
        SharedRedis("redis://127.0.0.1")
