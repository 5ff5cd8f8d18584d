import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from tests.support.server import PASSWORD, Listener, Remote, Served
from tests.support.web import eventually, session_cookie, settled
from webapp.agentlib import AgentRun, ChatAgent, User, hung_calls, tool
from webapp.runtime.seats import BUSY
from webapp.storage import AgentMessage
from webapp.web import stalled_sockets


@pytest.fixture
def one_seat(isolated, monkeypatch):
    monkeypatch.setenv("GLASSDESK_MAX_TURNS", "1")


def test_people_take_turns_when_the_server_is_full(one_seat, client_for, alice, bob, mock_server):
    def queue(user, name):
        chat = client_for(user).start_chat(f"say {name}", wait=False)
        eventually(lambda: BUSY in client_for(user).get(f"/chats/{chat}").text)
        return chat

    client_for(alice).start_chat("hold first", wait=False)
    eventually(lambda: mock_server.gates)
    chats = [queue(user, f"{user.name}{n}") for user in (alice, bob) for n in range(3)]
    mock_server.release("first")

    runs = sorted(map(settled, chats), key=lambda run: run.started_at)
    assert [run.output for run in runs] == ["alice0", "bob0", "alice1", "bob1", "alice2", "bob2"]


@pytest.mark.parametrize(
    "limit", [("STALLED_SECONDS", 1), ("MAX_BACKLOG_CHARACTERS", 2**20)], ids=["time", "size"]
)
def test_a_socket_that_stops_reading_is_dropped_and_others_stay(
    app, site, alice, bob, client_for, monkeypatch, limit
):
    monkeypatch.setattr(stalled_sockets, "STALLED_SECONDS", 1000)
    monkeypatch.setattr(stalled_sockets, "MAX_BACKLOG_CHARACTERS", 2**40)
    monkeypatch.setattr(stalled_sockets, *limit)
    server, address = app.extensions["sockets"].server, urlsplit(site)
    with (
        Listener(site, session_cookie(app, bob)) as reader,
        socket.create_connection((address.hostname, address.port)) as stalled,
    ):
        stalled.sendall(
            f"GET /socket.io/?EIO=4&transport=websocket HTTP/1.1\r\nHost: {address.netloc}\r\n"
            "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\n"
            f"Cookie: glassdesk={session_cookie(app, alice)}\r\n\r\n".encode()
        )
        assert stalled.recv(12).endswith(b"101")
        stalled.sendall(b"\x81\x82\0\0\0\x0040")  # Socket.IO's connect packet, in a masked frame.
        eventually(lambda: list(server.manager.get_participants("/", f"user:{alice.id}")))

        def is_dropped():
            app.extensions["runtime"].announcer.send(alice.id, "filler", {"text": "x" * 100_000})
            return not list(server.manager.get_participants("/", f"user:{alice.id}"))

        eventually(is_dropped)
        client_for(bob).start_chat("say Still here.")
        reader.until("turn_state", status="complete")


def test_a_tool_that_hangs_keeps_only_so_many_threads(provider, alice, bob, monkeypatch):
    monkeypatch.setattr(hung_calls, "MAX_HUNG_CALLS", 2)
    freed, threads = threading.Event(), []

    class StuckAgent(ChatAgent):
        tool_timeout = 0.05

        @tool
        def stick(self) -> None:
            """Never returns."""
            threads.append(threading.current_thread())
            freed.wait()

    def result_for(user):
        provider.call_tool("stick").reply("Oh.")
        StuckAgent(user=user).answer("Go").generate()
        return AgentMessage.select().where(role="tool").last().content

    try:
        results = [result_for(user) for user in (alice, alice, alice, bob)]
    finally:
        freed.set()
    assert ["have not returned" in result for result in results] == [False, False, True, False]
    for thread in threads:
        thread.join()
    assert "have not returned" not in result_for(alice)


@pytest.mark.slow
def test_five_hundred_chats_run_at_once_by_default(database, mock_server):
    User.create("ann", PASSWORD)
    with Served() as server, Remote(server.url, "ann") as person, ThreadPoolExecutor(8) as pool:
        list(pool.map(person.start_chat, ["hold all"] * 500))
        eventually(lambda: len(mock_server.requests) == 500, 60)
        assert AgentRun.select().with_status("running").count() == 500
        mock_server.release("all")
        eventually(lambda: AgentRun.select().with_status("complete").count() == 500, 60)
