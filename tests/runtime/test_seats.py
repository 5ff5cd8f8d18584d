from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.web import eventually, settled
from webapp.runtime.seats import WAITING, LocalSeats


@pytest.fixture(autouse=True)
def one_at_a_time(isolated, monkeypatch):
    monkeypatch.setenv("GLASSDESK_MAX_TURNS_PER_USER", "1")


def start_waiting(client, message):
    chat = client.start_chat(message, wait=False)
    eventually(lambda: WAITING in client.get(f"/chats/{chat}").text)
    return chat


def test_turns_past_the_limit_say_so_and_run_in_order(client, client_for, bob, mock_server):
    client.start_chat("hold first", wait=False)
    eventually(lambda: mock_server.gates)
    two, stopped, deleted, three = (
        start_waiting(client, f"say {word}") for word in ("Two", "Stopped", "Deleted", "Three")
    )
    client.submit(f"/chats/{stopped}/stop")
    client.submit(f"/chats/{deleted}/delete")
    assert settled(client_for(bob).start_chat("say Unhindered")).output == "Unhindered"
    assert len(mock_server.requests) == 2

    mock_server.release("first")

    runs = [settled(chat) for chat in (two, three, stopped)]
    assert [run.status for run in runs] == ["complete", "complete", "cancelled"]
    assert runs[0].finished_at <= runs[1].started_at
    assert not any(run.notices for run in runs) and len(mock_server.requests) == 4


def test_a_turn_that_waits_for_approval_holds_no_seat(client):
    assert settled(client.start_chat('call refund {"order": "A1"}')).status == "waiting"

    assert settled(client.start_chat("Hi")).status == "complete"


@given(
    st.integers(1, 6),
    st.integers(1, 3),
    st.lists(st.tuples(st.booleans(), st.integers(1, 12)), max_size=60),
)
def test_no_limit_is_passed_and_a_free_seat_goes_to_whoever_has_fewest(most, per_user, steps):
    running, waiting = set(), []

    def held(chat):
        return sum(other % 3 == chat % 3 for other in running)

    def wake(chat):
        assert chat == next(other for other in waiting if other % 3 == chat % 3)
        assert held(chat) == min(map(held, waiting))
        waiting.remove(chat)
        running.add(chat)

    seats = LocalSeats(most, per_user, wake)
    for arrives, chat in steps:
        if not arrives:
            running.discard(chat)
            waiting[:] = [other for other in waiting if other != chat]
            seats.leave(chat)
        elif seats.take(SimpleNamespace(owner_id=chat % 3, context_id=chat)) is None:
            running.add(chat)
        else:
            waiting += [chat] * (chat not in waiting)
        assert len(running) <= most and all(held(chat) <= per_user for chat in running)
        assert len(running) == most or all(held(chat) == per_user for chat in waiting)
        assert seats.waiting() == set(waiting)
