import json
from datetime import UTC, datetime

import pytest

from webapp.storage import LedgerEntry


def paid(owner, at, cents, model="gpt-5"):
    call = {"turn_id": 0, "run_id": 0, "trace_id": "t", "agent": "shop", "provider": "openai"}
    LedgerEntry(
        owner_id=owner.id,
        created_at=datetime.fromisoformat(at).replace(tzinfo=UTC),
        model=model,
        purpose="reply",
        status="complete",
        cost_nano=cents and cents * 10**7,
        cost_source="computed" if cents else "unknown",
        **call,
    ).save()


@pytest.fixture
def ask(client_for, mock_server, monkeypatch, alice, bob):
    monkeypatch.setattr("webapp.agents.analyst.now", lambda: datetime(2026, 3, 11, tzinfo=UTC))
    paid(alice, "2026-03-01T20:00", 111)  # Monday in Tokyo.
    paid(alice, "2026-03-04T12:00", 222)
    paid(alice, "2026-03-04T12:00", None, "private")
    paid(bob, "2026-03-04T12:00", 4000)

    def call(user, tool, zone=None, **arguments):
        client = client_for(user)
        if zone:
            client.set_cookie("tz", zone)
        client.start_chat(f"call {tool} {json.dumps(arguments)}", "analyst")
        return json.loads(mock_server.requests[-1]["messages"][-1]["content"])

    return call


def test_last_week_is_in_the_browsers_zone_and_the_link_shows_the_same_figure(ask, alice, client):
    utc = ask(alice, "spending", period="last week")
    assert (utc["period"], utc["by_model"]) == (
        "2026-03-02 to 2026-03-08, UTC time",
        {"openai/gpt-5": "$2.22", "openai/private": "unknown: no price is set"},
    )
    tokyo = ask(alice, "spending", "Asia/Tokyo", period="last week", by="day")
    assert tokyo["total"] == "$3.33, plus unpriced calls: 1"
    assert list(tokyo["by_day"]) == ["2026-03-04", "2026-03-02"]
    assert "$3.33" in client.get(tokyo["link"]).text
    assert "$3.33" not in client.get(utc["link"]).text


def test_only_an_admin_gets_other_peoples_figures(ask, alice, admin):
    refusals = [
        ask(alice, "spending", period="March", who=w) for w in ("bob", "nobody", "everyone")
    ]
    assert {r["error"][:11] for r in refusals} == {"Only admins"}
    assert list(ask(alice, "spending", period="March", by="person")["by_person"]) == ["alice"]
    assert ask(alice, "spending", period="March", who="you")["of"] == "alice"
    assert ask(admin, "spending", period="March")["by_model"] == {}
    everyone = ask(admin, "spending", period="March", who="everyone", by="person")
    assert everyone["by_person"]["bob"] == "$40.00"
    assert ask(admin, "spending", period="March", who="Bob")["total"] == "$40.00"


def test_each_tool_links_to_a_page_and_repeats_nothing_that_was_said(
    ask, client, alice, admin, bob
):
    chat = client.start_chat('call find_order {"number": "A1"}\nsay a secret')
    client.send(chat, "fail 400")
    found = {
        tool: ask(admin, tool, period="all time", who="alice")
        for tool in ("turns", "tool_calls", "costliest_chats")
    }
    assert (found["turns"]["turns"], found["turns"]["by_agent"]["shop"]["failed"]) == (2, 1)
    assert found["tool_calls"]["tools"]["find_order"]["calls"] == 1
    assert [each["chat"] for each in found["costliest_chats"]["chats"]] == [chat]
    assert "secret" not in json.dumps(found) and "A1" not in json.dumps(found)
    assert all(client.get(each["link"]).status_code == 200 for each in found.values())
    assert "find_order" not in ask(bob, "tool_calls", period="all time")["tools"]


def test_it_gives_the_comparisons_own_sentence(ask, app, client, alice, bob):
    client.start_chat("Hi")
    app.extensions["runtime"].registry.agents["shop"].instructions = "Be brief."
    client.start_chat("Hi")
    found = ask(alice, "compare_versions", agent="Shop")
    assert (
        "not enough data" in found["verdict"] and found["verdict"] in client.get(found["link"]).text
    )
    assert "two versions" in ask(bob, "compare_versions", agent="shop")["error"]


def test_a_mistaken_argument_tells_the_model_what_to_try(ask, alice):
    assert "Use today" in ask(alice, "turns", period="lately")["error"]
    assert "Europe/Paris" in ask(alice, "turns", period="today", time_zone="Mars")["error"]
    assert "shop" in ask(alice, "turns", period="today", agent="store")["error"]
