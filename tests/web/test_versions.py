import html
import re
from datetime import timedelta

import pytest

from tests.support.chats import make_chat
from webapp.agentlib import AgentRun
from webapp.storage import Span
from webapp.storage.cohorts import codename
from webapp.storage.columns import now

A, B = "a" * 16, "b" * 16
COMPARE = f"/agents/shop/compare/{A}/{B}"


def turn(owner, version, chat=None, *, seconds=2, spans=(), **columns):
    began = now() - timedelta(days=2 if version == A else 1)
    facts = {"status": "complete", "cost_nano": 10**6, "generation_count": 1, "agent": "shop"}
    run = AgentRun(
        owner_id=owner.id,
        context_id=chat and chat.id,
        agent_name="ShopAgent",
        action_name="answer",
        version_digest=version,
        created_at=began,
        started_at=began,
        finished_at=began + timedelta(seconds=seconds),
        **facts | columns,
    ).save()
    for kind, status in spans:
        Span(run_id=run.id, trace_id="t", kind=kind, label="refund", status=status).save()


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def measure(page, name):
    return words(re.search(f'<tr data-measure="{name}">(.*?)</tr>', page, re.S)[1])


def test_versions_are_found_by_template_and_show_as_a_diff_and_on_the_charts(
    client_for, admin, alice
):
    root, form = client_for(admin), {"name": "guide", "who": "everyone", "then": "publish"}
    root.submit("/admin/agents", instructions="Be brief with {{user.name}}.", **form)
    for person in (admin, alice):
        client_for(person).start_chat("Hi", "guide")
    edit = {"instructions": "Be <kind> with {{user.name}}.", "tools": ["shop.refund"]}
    root.submit("/admin/agents/1", **form | edit)
    root.start_chat("Hi", "guide")
    root.submit("/admin/agents/1", **form | {"instructions": "Untried.", "then": "save"})
    root.start_chat("Hi", "guide:draft")

    page = root.get("/agents/guide").text
    old, same, new, _ = (run.version_digest for run in AgentRun.select())
    assert old == same and re.findall(r'name="a" value="(\w+)"', page) == [new, old]
    assert page.count(f'aria-label="{codename(new)} began"') == 2
    assert f'/{old}/{new}">Instructions, tools<' in page
    compared = root.get(f"/agents/guide/compare?a={old}&b={new}", follow_redirects=True).text
    assert "Be <del>brief</del><ins>&lt;kind&gt;</ins> with {{user.name}}." in compared
    assert "<ins>refund: Refund an order." in compared and "not enough data" in compared


def test_each_measure_counts_the_turns_that_it_should(client, alice):
    chat = make_chat(alice)
    tools = [("tool", "done"), ("tool", "error"), ("tool", "denied"), ("model", "error")]
    turn(alice, A, chat, seconds=1, rating=1, spans=tools, generation_count=3)
    turn(alice, A, chat, seconds=4, rating=-1, cost_nano=4 * 10**6)
    turn(alice, A, seconds=900, rating=1, spans=[("approval", "done")], generation_count=2)
    turn(alice, A, status="failed", cost_nano=0, unpriced_count=1)
    turn(alice, A, purpose="replay", cost_nano=10**9)
    turn(alice, A, agent="shop:draft", cost_nano=10**9)
    turn(alice, B, cost_nano=0, unpriced_count=1)
    turn(alice, "c" * 16, purpose="judge")

    page = client.get(COMPARE).text
    assert "$0.002 3 turns in 2 chats 1 unpriced turn left out unknown" in measure(page, "cost")
    assert "2.0 s 2 turns in 1 chat" in measure(page, "time")
    assert "2.00 3 turns in 2 chats" in measure(page, "steps")
    assert "50.0% 2 calls in 1 chat – 0 calls" in measure(page, "tool_failures")
    assert "25.0% 4 turns in 3 chats" in measure(page, "errors")
    assert "66.7% 3 ratings in 2 chats" in measure(page, "ratings")
    assert "c" * 16 not in client.get("/agents/shop").text


def test_a_version_with_no_price_is_not_cheap_for_its_failures_or_its_fallback(client, alice):
    for _ in range(12):
        turn(alice, A)
        turn(alice, B, status="failed", cost_nano=0)
        turn(alice, B, cost_nano=1)
        turn(alice, B, cost_nano=0, unpriced_count=1), turn(alice, B, cost_nano=0, unpriced_count=1)
    page = client.get(COMPARE).text
    assert "unknown 0 turns in 0 chats 24 unpriced turns left out" in measure(page, "cost")
    assert "less per turn" not in page


@pytest.fixture
def traffic(alice):
    for n in range(12):
        turn(alice, A, cost_nano=(95 + n) * 10**4)
        turn(alice, B, cost_nano=(95 + n) * 15 * 10**3)


def test_people_compare_only_the_traffic_that_they_may_see(client_for, traffic, admin, alice, bob):
    found = f"Compared with {codename(A)}, {codename(B)} costs 50% more per turn."
    for viewer in (alice, admin):
        assert found in client_for(viewer).get(COMPARE).text
    other = client_for(bob)
    assert other.get(COMPARE).status_code == 404 and A not in other.get("/agents/shop").text
    assert client_for(None).get(COMPARE).status_code == 302
    turn(bob, A), turn(bob, B)
    assert measure(other.get(COMPARE).text, "cost").count(" 1 turn in 1 chat") == 2
    assert measure(other.get(f"{COMPARE}?user=alice").text, "cost").count(" 0 turns") == 2


def test_the_filters_narrow_a_comparison_and_a_version_needs_another(client, traffic, monkeypatch):
    assert "not enough data" in client.get(f"{COMPARE}?range=today").text
    assert client.get(f"/agents/shop/compare/{A}/{A}").status_code == 400
    assert client.get(f"/agents/assistant/compare/{A}/{B}").status_code == 404
    assert "its latest" not in client.get(COMPARE).text
    monkeypatch.setattr("webapp.reports.versions.traffic.MAX_TURNS", 11)
    assert client.get(COMPARE).text.count("is measured on its latest 11 turns") == 2
