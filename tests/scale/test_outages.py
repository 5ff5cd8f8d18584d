"""One process, whose database fills up or goes away, or which is killed in a tool."""

import json
import re
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect
from sqlalchemy import event
from sqlalchemy.exc import OperationalError

from tests.support.server import PASSWORD, Remote, Served
from tests.support.web import SHOP, eventually, open_page, settled, write_agent
from webapp.agentlib import AgentRun, User, heartbeat, opening
from webapp.runtime.queueing import Sending
from webapp.storage import AgentMessage, LedgerEntry
from webapp.storage.database import Database, database

LONG = "x" * 40_000  # More than the free pages of a full database hold.
STALLED = "The database is full or out of reach. This reply will go on when it is back."


@contextmanager
def full_disk():
    """Past this limit, SQLite fails just as it does when the disk has no room."""
    engine = database().engine

    def limit(connection, *_):
        connection.execute("PRAGMA max_page_count=1")

    event.listen(engine, "checkout", limit)
    try:
        yield
    finally:
        event.remove(engine, "checkout", limit)
        engine.dispose()


@contextmanager
def stopped(postgres):
    postgres.stop(crash=True)
    try:
        yield
    finally:
        postgres.start()


def ride_out(outage, client, page, mock_server):
    chat = client.start_chat("say First.")
    open_page(page, f"/chats/{chat}")
    box, toast = page.get_by_label("Message", exact=True), page.locator("#toast")
    box.fill(f"say So far \nhold end\nsay {LONG}")
    box.press("Enter")
    expect(page.locator(".prose").last).to_have_text("So far")

    with outage:
        mock_server.release("end")
        expect(toast).to_have_text(STALLED)
        box.fill(draft := f"say Kept.\n{LONG}")
        box.press("Enter")
        expect(page.get_by_text("so nothing was saved")).to_be_visible()
        expect(box).to_have_value(draft)

    expect(page.locator(".turn").last).to_have_attribute("data-status", "complete")
    box.press("Enter")
    expect(page.locator(".prose").last).to_have_text("Kept.")
    settled(chat)
    assert [run.output for run in AgentRun.select()] == ["First.", f"So far {LONG}", "Kept."]
    assert [entry.cost_source for entry in LedgerEntry.select()] == ["computed"] * 3


@pytest.mark.sqlite
def test_a_reply_and_a_draft_outlast_a_full_disk(client, page, mock_server):
    ride_out(full_disk(), client, page, mock_server)


def test_a_reply_and_a_draft_outlast_postgresql_crashing(postgres, client, page, mock_server):
    ride_out(stopped(postgres), client, page, mock_server)


def test_without_scripts_the_error_page_hands_the_draft_back(postgres, client):
    chat, token = client.start_chat("Hi"), client.token()
    with stopped(postgres):
        form = {"csrf_token": token, "message": "My long question"}
        response = client.post(f"/chats/{chat}/turns", data=form)
        assert client.get("/healthz").status_code == 503
    assert response.status_code == 503
    assert "out of reach" in response.text and "My long question" in response.text


def test_a_commit_whose_answer_was_lost_is_not_made_twice(client, monkeypatch):
    write, lost = Database.write, set()

    def lose_answer(self, job, about=()):
        result = write(self, job, about)
        run = AgentRun.select().first()
        if "Journal" in job.__qualname__ and run.seq > 1 and run.seq not in lost:
            lost.add(run.seq)
            raise OperationalError("COMMIT", None, OSError(), connection_invalidated=True)
        return result

    monkeypatch.setattr(Database, "write", lose_answer)
    run = settled(client.start_chat('call find_order {"number": "1"}'))

    assert (run.status, run.generation_count, len(lost) >= 2) == ("complete", 2, True)
    roles = [message.role for message in AgentMessage.select()]
    assert roles == ["user", "assistant", "tool", "assistant"]


def test_a_pause_stands_if_the_database_goes_right_after_it(client, monkeypatch):
    write, session, paused = Database.write, Database.session, []

    def note_pause(self, job, about=()):
        result = write(self, job, about)
        if "Journal" in job.__qualname__ and AgentRun.select().first().status == "waiting":
            paused.append(threading.current_thread())
        return result

    def fail_next_read(self, connection=None):
        if paused == [threading.current_thread()]:
            paused.append(None)
            raise OperationalError("SELECT", None, OSError(), connection_invalidated=True)
        return session(self, connection)

    monkeypatch.setattr(Database, "write", note_pause)
    monkeypatch.setattr(Database, "session", fail_next_read)
    chat = client.start_chat('call refund {"order": "A1"}')
    eventually(lambda: None in paused and not paused[0].is_alive())

    approval = re.search(r'"([^"]+/approvals/\d+)"', client.get(f"/chats/{chat}").text)[1]
    client.submit(approval, decision="allow")
    eventually(AgentRun.select().with_status("complete").first)


def test_a_turn_that_is_slow_to_open_is_not_taken_for_stopped(client, monkeypatch):
    open_queued = opening.open_queued

    def after_a_beat(*arguments):
        time.sleep(heartbeat.BEAT_SECONDS * 1.5)
        return open_queued(*arguments)

    monkeypatch.setattr(opening, "open_queued", after_a_beat)

    assert settled(client.start_chat("Hi")).status == "complete"


def test_both_person_and_model_are_told_of_a_tool_that_may_have_acted(database, mock_server):
    write_agent(SHOP)
    User.create("ann", PASSWORD)
    calls = 'call find_order {"number": "quick"}\ncall find_order {"number": "slow"}'
    with Served() as server, Remote(server.url, "ann") as person:
        chat = person.start_chat(calls, "shop")
        eventually(AgentMessage.select().where(role="tool", status="done").first)
        server.kill()
        Path("slow").touch()

        with Served(port=server.port):
            page = person.wait_for(chat, "interrupted")
            assert "It was running find_order, which may have taken effect." in page
            person.submit(re.search(r'formaction="([^"]+/retry)"', page)[1])
            person.wait_for(chat, "complete")
    quick, slow = (json.loads(m["content"]) for m in mock_server.requests[-1]["messages"][-2:])
    assert quick["status"] == "shipped" and "may or may not have taken effect" in slow["error"]
    assert AgentMessage.select().where(role="tool").count() == 2


def test_an_outage_at_start_up_does_not_end_the_sweeps(app, alice, monkeypatch, caplog):
    def away():
        raise OperationalError("SELECT", None, OSError())

    monkeypatch.setattr("webapp.runtime.service.load_prices", away)
    monkeypatch.setattr("webapp.runtime.service._SWEEP_SECONDS", 0.05)
    (runtime := app.extensions["runtime"]).start()
    eventually(lambda: "could not warm up" in caplog.text)
    unannounced = Sending(alice, runtime.registry.default).new_chat("say Found.")
    assert settled(unannounced.chat_id).output == "Found."
