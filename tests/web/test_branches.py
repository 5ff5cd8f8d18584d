import re
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.chats import make_chat
from tests.support.web import HX, eventually, settled
from webapp.agentlib import AgentContext, AgentMessage
from webapp.reports.transcript import read_page
from webapp.runtime import branching
from webapp.storage import LedgerEntry
from webapp.storage.columns import now
from webapp.storage.message_batches import batches


def shown(chat):
    return [(turn.asked, turn.text) for turn in read_page(chat, limit=None).turns]


def press(client, chat, index, action, **fields):
    end = read_page(chat, limit=None).turns[index].end_id
    response = client.submit(f"/chats/{chat}/messages/{end}/{action}", **fields)
    settled(chat)
    return response


def step(client, chat, index, version):
    end = read_page(chat, limit=None).turns[index].versions[version]
    client.submit(f"/chats/{chat}/messages/{end}/show")


def test_editing_makes_a_branch_and_stepping_back_finds_all_that_followed(client, mock_server):
    chat = client.start_chat("say A")
    client.send(chat, "say B")
    client.send(chat, "say C")
    press(client, chat, 1, "edit", message="say X")

    assert shown(chat) == [("say A", "A"), ("say X", "X")]
    assert [m["content"] for m in mock_server.requests[-1]["messages"][1:]] == [
        "say A",
        "A",
        "say X",
    ]
    assert "2 / 2" in client.get(f"/chats/{chat}").text
    step(client, chat, 1, 0)
    assert shown(chat) == [("say A", "A"), ("say B", "B"), ("say C", "C")]


def test_regenerating_can_use_another_model_and_asks_the_question_once(app, client, mock_server):
    app.extensions["runtime"].settings.models = "openai/gpt-4o"
    chat = client.start_chat("say A")
    client.send(chat, "say B")
    press(client, chat, 0, "regenerate", model="openai/gpt-4o")

    request = mock_server.requests[-1]
    assert (request["model"], [m["content"] for m in request["messages"][1:]]) == (
        "gpt-4o",
        ["say A"],
    )
    assert shown(chat) == [("say A", "A")] and len(read_page(chat).turns[0].versions) == 2


def test_the_meter_shows_the_context_of_the_branch_in_view_and_the_cost_of_all(app, client):
    app.extensions["runtime"].settings.models = "openai/gpt-4.1"
    chat = client.start_chat("say A")
    press(client, chat, 0, "regenerate", model="openai/gpt-4.1")
    second = client.get(f"/chats/{chat}/meter").text
    step(client, chat, 0, 0)
    first = client.get(f"/chats/{chat}/meter").text

    assert "model's 128,000 tokens" in first and re.search("model's 1,0[0-9,]+ tokens", second)
    assert ">$0.00195<" in first and ">$0.00195<" in second


def test_a_fork_copies_the_branch_and_none_of_its_cost(client, mock_server):
    chat = client.start_chat('call find_order {"number": "A1"}\nsay A')
    client.send(chat, "say B")
    fork = int(press(client, chat, 0, "fork").location.rpartition("/")[2])
    assert LedgerEntry.select().count() == 3
    client.submit(f"/chats/{chat}/delete")

    client.send(fork, "say C")
    assert [text for _, text in shown(fork)] == ["A", "C"]
    roles = [m["role"] for m in mock_server.requests[-1]["messages"][1:]]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]
    assert press(client, fork, 0, "regenerate").status_code == 303


def test_a_long_fork_is_whole_and_in_order(client, alice):
    chat = make_chat(alice, *map(str, range(450))).id
    fork = int(press(client, chat, -1, "fork").location.rpartition("/")[2])
    assert shown(fork) == [(str(n), str(n + 1)) for n in range(0, 450, 2)]


def break_fork(monkeypatch, chat, error):
    """After its first batch of messages."""

    def first_only(rows):
        yield next(batches(rows))
        raise error

    monkeypatch.setattr(branching, "batches", first_only)
    with pytest.raises(error):
        branching.fork(chat, chat.messages.last())


def test_a_fork_that_fails_leaves_nothing(alice, monkeypatch):
    chat = make_chat(alice, *map(str, range(210)))
    break_fork(monkeypatch, chat, OSError)
    assert (AgentContext.select().count(), AgentMessage.select().count()) == (1, 210)


def test_a_fork_cut_off_by_a_crash_is_never_shown_and_is_removed(app, client, alice, monkeypatch):
    chat = make_chat(alice, *["heron"] * 210, title="Birds")
    whole = int(press(client, make_chat(alice, "a", "b").id, 0, "fork").location.rpartition("/")[2])
    break_fork(monkeypatch, chat, SystemExit)
    broken = AgentContext.select().last()

    assert client.get(f"/chats/{broken.id}").status_code == 404
    for path in ("/", "/search?q=heron", "/search?q=Birds", "/contexts", "/contexts?q=heron"):
        assert "Birds" in (page := client.get(path).text) and "Birds (fork)" not in page, path
    branching.remove_broken_forks()  # It could be another process's, and still growing.
    assert broken.messages.count() == 200

    monkeypatch.setattr(branching, "now", lambda: now() + timedelta(minutes=3))
    app.extensions["runtime"].sweeper.wake()
    eventually(lambda: AgentContext.find(broken.id) is None)
    assert AgentContext.select().last().id == whole
    assert AgentMessage.select().count() == 214


def test_branches_wait_for_a_running_reply(client, mock_server):
    chat = client.start_chat("say A")
    end = read_page(chat).turns[0].end_id
    client.submit(f"/chats/{chat}/turns", message="hold it")
    eventually(lambda: mock_server.gates)
    for action in ("edit", "regenerate", "retry", "show"):
        refused = client.submit(f"/chats/{chat}/messages/{end}/{action}", HX, message="x")
        assert (refused.status_code, "Wait for the reply" in refused.text) == (409, True)


def test_a_long_chat_opens_at_its_end_and_pages_back_to_its_start(client):
    chat = client.start_chat("say 0")
    for number in range(1, 23):
        client.send(chat, f"say {number}")
    pages = [client.get(f"/chats/{chat}").text]
    while earlier := re.search(r'data-url="([^"]+)"', pages[0]):
        pages.insert(0, client.get(earlier[1]).text)
    assert len(pages) == 3
    assert re.findall(r'data-markdown="(\d+)"', "".join(pages)) == [str(n) for n in range(23)]


ACTS = st.sampled_from(["send", "fail", "edit", "regenerate", "retry", "step"])


@settings(max_examples=12)
@given(st.lists(st.tuples(ACTS, st.integers(0, 9)), min_size=4, max_size=10))
def test_every_message_stays_within_reach_whatever_is_done(client, mock_server, acts):
    chat = client.start_chat("say first")
    for number, (act, place) in enumerate(acts):
        turns = read_page(chat, limit=None).turns
        index = place % len(turns)
        if act in ("send", "fail"):
            client.send(chat, "fail 400" if act == "fail" else f"say {number}")
        elif act == "step":
            step(client, chat, index, place % len(turns[index].versions))
        else:
            press(client, chat, index, act, message=f"say {number}")
        if act != "step":  # The model was sent exactly what the page shows.
            *history, _ = [text for pair in shown(chat) for text in pair]
            assert [m["content"] for m in mock_server.requests[-1]["messages"][1:]] == [
                *filter(None, history)
            ]

    reached, visited = set(), set()

    def explore(index):
        turns = read_page(chat, limit=None).turns
        for end in set(turns[index].versions if index < len(turns) else ()) - visited:
            visited.add(end)
            client.submit(f"/chats/{chat}/messages/{end}/show")
            turn = read_page(chat, limit=None).turns[index]
            reached.update(message.id for message in (turn.question, *turn.replies))
            explore(index + 1)

    explore(0)
    assert reached == {message.id for message in AgentMessage.select().where(context_id=chat)}
