import re
from pathlib import Path

import pytest
from websockets import InvalidStatus

from tests.support.server import Listener
from tests.support.web import eventually, session_cookie, settled
from webapp.agentlib import AgentRun

SLOW = 'call find_order {"number": "slow"}\nrate 200\nsay One two.\\n\\nThree four five.'


@pytest.fixture
def listen(app, site):
    listeners = []

    def connect(user, **options):
        listeners.append(Listener(site, user and session_cookie(app, user), **options))
        return listeners[-1]

    yield connect
    for listener in listeners:
        listener.__exit__()


def test_a_turns_events_come_in_order_with_no_gaps(listen, client, alice):
    socket = listen(alice)
    chat = client.start_chat(SLOW, wait=False)
    described = socket.until("tool_status")
    assert described["tool_status"]["description"] == "Looking up order slow..."
    assert re.fullmatch(rf"tool_status:{alice.id}:[0-9a-f-]{{36}}", described["stream_id"])
    progress = socket.until("tool_status", progress=True)
    assert progress["tool_status"]["description"] == "Asking the warehouse"

    Path("slow").touch()
    done = socket.until("turn_state", status="complete")
    assert AgentRun.find(done["turn_id"]).status == "complete"
    assert [payload["seq"] for _, payload in socket.events] == list(range(len(socket.events)))
    text = "".join(payload["text"] for name, payload in socket.events if name == "turn_text")
    assert text == "One two.\n\nThree four five."
    assert done["html"] in client.get(f"/chats/{chat}").text


def test_only_the_owner_can_subscribe_or_hears_anything(listen, client, alice, bob, admin):
    owner, others = listen(alice), [listen(bob), listen(admin)]
    chat = client.start_chat(SLOW, wait=False)
    stream = {"stream_id": owner.until("tool_status", progress=True)["stream_id"]}

    state = owner.ask("subscribe", stream)
    assert (state["ok"], state["status"]) == (True, "running")
    assert state["tools"][0]["progress"] == ["Asking the warehouse"]
    Path("slow").touch()
    settled(chat)
    for other in others:
        for asked in (stream, {"stream_id": 7}, "x", None, {"stream_id": f"user:{alice.id}"}):
            assert other.ask("subscribe", asked) == {"ok": False}
        assert other.events == []


def test_a_visitor_and_another_origin_are_refused(listen, alice):
    for user, origin in [(None, None), (alice, "http://evil.test"), (alice, "null")]:
        with pytest.raises(InvalidStatus):
            listen(user, origin=origin)


def test_one_persons_tabs_cannot_take_every_thread(app, listen, alice, bob):
    app.extensions["runtime"].settings.max_sockets_per_user = 2
    first, _ = listen(alice), listen(alice)
    with pytest.raises(InvalidStatus):
        listen(alice)
    assert listen(bob).ask("subscribe", {}) == {"ok": False}

    def connects():
        try:
            return listen(alice)
        except InvalidStatus:
            return None

    first.socket.close()
    assert eventually(connects)


def test_signing_out_closes_that_browsers_socket(site, client):
    with Listener(site, client.get_cookie("glassdesk").value) as socket:
        client.submit("/logout")
        assert socket.socket.recv(5) == "41"
