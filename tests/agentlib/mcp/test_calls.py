import json
import threading

import pytest

from tests.agentlib.mcp.servers import agent_with, eventually, is_running, names
from tests.agentlib.mcp.shop_server import LONG_NAME, NAMES, PICTURE
from webapp.agentlib import StopSignal, ToolProgress, ToolStarted, mcp_server
from webapp.agentlib.tool_schemas import TOOL_NAME
from webapp.storage import Span

pytestmark = pytest.mark.once


def test_turns_share_one_session_and_one_paged_list(any_shop, turn, alice, bob):
    agent = agent_with(shop=mcp_server(**any_shop.settings))

    first, second = (turn(agent(user=user), "shop__search") for user in (alice, bob))

    assert first.results == second.results == ["shop ran search"]
    assert len(first.offered) == len(NAMES)
    assert first.notices == []
    assert any_shop.notes("list") == ["list"]
    assert first.of(ToolStarted)[0].description == "Running Catalogue search on shop..."


@pytest.mark.parametrize("kind", ["stdio", "http"])
def test_awkward_and_equal_names_each_reach_their_own_tool(kind, start_shop, turn):
    shops = {name: mcp_server(**start_shop(kind, name).settings) for name in ("north", "south")}
    agent = agent_with(**shops)
    offered = names(agent())
    awkward = [n for n in offered if any(word in n for word in ("search", "files", "report"))]

    results = turn(agent(), *awkward).results

    assert len(set(offered)) == 2 * len(NAMES)
    assert all(map(TOOL_NAME.fullmatch, offered))
    tools = ["files.read", "files/read", LONG_NAME, "search"]
    assert results == [f"{shop} ran {tool}" for shop in shops for tool in tools]


@pytest.mark.parametrize("kind", ["stdio", "http"])
def test_structured_data_reaches_the_model_the_card_and_the_trace(kind, start_shop, turn, provider):
    agent = agent_with(shop=mcp_server(**start_shop(kind).settings))
    stock = {"content": [], "structuredContent": {"stock": 7}}

    done = turn(agent(), ("shop__answer", stock), ("shop__answer", stock | {"isError": True}))

    expected = [{"stock": 7}, {"error": "The tool reported an error.", "details": {"stock": 7}}]
    assert done.results == expected
    assert [event.status for event in done.finished] == ["done", "error"]
    assert [json.loads(m["content"]) for m in provider.requests[-1]["messages"][-2:]] == expected
    spans = sorted(Span.select().where(kind="tool").all(), key=lambda span: span.id)
    assert [json.loads(span.outcome) for span in spans] == expected


def words(*texts):
    return [{"type": "text", "text": text} for text in texts]


IMAGE = {"type": "image", "data": PICTURE, "mimeType": "image/png"}
DESCRIBED = "[Image, image/png, 3,000 bytes, not shown]"
RESULTS = [
    (words("a", "b"), None, "a\n\nb"),
    ([], None, "The tool returned nothing."),
    (words('{\n "stock": 7\n}'), {"stock": 7}, {"stock": 7}),
    (words("in stock"), {"result": "in stock"}, "in stock"),
    (words("7"), {"result": 7}, {"result": 7}),
    (words("a", '{"b": 1}'), {"result": ["a", {"b": 1}]}, {"result": ["a", {"b": 1}]}),
    (words("Running low"), {"stock": 7}, {"text": "Running low", "data": {"stock": 7}}),
    ([], {"stock": None}, {"stock": None}),
    ([], {"error": 0.02}, {"data": {"error": 0.02}}),
    ([*words("Look:"), IMAGE], None, f"Look:\n\n{DESCRIBED}"),
    ([IMAGE], {"pages": [PICTURE]}, {"text": DESCRIBED, "data": {"pages": [DESCRIBED]}}),
    (
        [{"type": "audio", "data": "AAA=", "mimeType": "audio/wav"}],
        None,
        "[Audio, audio/wav, 2 bytes, not shown]",
    ),
    (
        [{"type": "resource", "resource": {"uri": "file:///a.pdf", "blob": PICTURE}}],
        None,
        "[File file:///a.pdf, binary, 3,000 bytes, not shown]",
    ),
    (
        [{"type": "resource", "resource": {"uri": "file:///a.txt", "text": "Zoë"}}],
        None,
        "[file:///a.txt]\nZoë",
    ),
    (
        [{"type": "resource_link", "uri": "file:///a.txt", "name": "Notes"}],
        None,
        "[Link to Notes at file:///a.txt]",
    ),
]


def test_each_kind_of_content_is_told_once_and_bytes_are_only_described(shop, turn):
    calls = [("shop__answer", {"content": c, "structuredContent": d}) for c, d, _ in RESULTS]

    done = turn(agent_with(shop=mcp_server(url=shop.url))(), *calls)

    assert done.results == [expected for _, _, expected in RESULTS]
    assert {event.status for event in done.finished} == {"done"}


def test_a_result_of_several_megabytes_arrives_whole(start_shop, turn):
    agent, long = agent_with(shop=mcp_server(url=start_shop("sessions").url)), "ab " * 500_000

    assert turn(agent(), ("shop__answer", {"content": words(long)})).results == [long]


def test_progress_shows_on_the_right_call_and_holds_off_the_idle_timeout(any_shop, turn):
    agent = agent_with(shop=mcp_server(**any_shop.settings, idle_timeout=0.8))

    done = turn(
        agent(), ("shop__count", {"to": 9, "pause": 0.1}), ("shop__count", {"to": 2, "pause": 0.1})
    )

    lines = [
        [p.text for p in done.of(ToolProgress) if p.call_id == c.call_id] for c in done.finished
    ]
    assert lines == [[f"{step}/9" for step in range(1, 10)], ["1/2", "2/2"]]
    assert done.results == ["counted", "counted"]


def test_stop_and_both_timeouts_cancel_the_call_on_the_server(any_shop, turn, provider):
    settings, stop = any_shop.settings, StopSignal()
    agent = agent_with(
        patient=mcp_server(**settings),
        brief=mcp_server(**settings, timeout=0.3),
        quiet=mcp_server(**settings, idle_timeout=0.3),
    )
    threading.Thread(
        target=lambda: eventually(lambda: any_shop.notes("call")) and stop.set()
    ).start()

    provider.call_tool("patient__wait")
    assert agent().answer("Wait").generate(stop=stop).status == "cancelled"
    eventually(lambda: len(any_shop.notes("cancelled")) == 1)

    brief, quiet = turn(agent(), "brief__wait", "quiet__wait").results
    assert "Timed out after 0.3 seconds" in brief["error"]
    assert "no result and no progress for 0.3 seconds" in quiet["error"]
    eventually(lambda: len(any_shop.notes("cancelled")) == 3)
    assert turn(agent(), "patient__search").results == ["shop ran search"]
    assert len(any_shop.notes("call wait")) == 3


@pytest.mark.parametrize("kind", ["sessions", "http", "sse"])
def test_calls_to_a_restarted_server_each_run_once(kind, start_shop, turn):
    shop = start_shop(kind)
    agent = agent_with(shop=mcp_server(url=shop.url))()
    turn(agent, "shop__search")

    shop.stop()
    shop.start()
    done = turn(agent, *["shop__refund"] * 3)

    assert done.results == ["shop ran refund"] * 3
    assert len(shop.notes("call refund")) == 3
    sessions = {headers.get("mcp-session-id") for headers in shop.requests} - {None}
    assert len(sessions) == (2 if kind == "sessions" else 0)


def test_a_program_that_dies_in_a_call_is_started_again_without_that_call(start_shop, turn):
    shop = start_shop("stdio")
    agent = agent_with(shop=mcp_server(**shop.settings))

    crashed = turn(agent(), "shop__crash")

    assert crashed.reply.status == "complete"
    assert "its program ended. The call may have run" in crashed.results[0]["error"]
    assert turn(agent(), "shop__search").results == ["shop ran search"]
    assert shop.notes("call") == ["call crash", "call search"]
    assert [is_running(pid) for pid in shop.pids] == [False, True]


@pytest.mark.parametrize("kind", ["sessions", "http", "sse"])
def test_a_call_whose_connection_breaks_is_not_sent_again(kind, start_shop, turn):
    shop = start_shop(kind)
    agent = agent_with(shop=mcp_server(url=shop.url))

    def restart():
        eventually(lambda: shop.notes("call"))
        shop.stop()
        shop.start()

    (restarting := threading.Thread(target=restart)).start()
    broken = turn(agent(), "shop__wait")
    restarting.join()

    assert "may have run, and was not sent again" in broken.results[0]["error"]
    eventually(lambda: names(agent()))
    assert turn(agent(), "shop__search").results == ["shop ran search"]
    assert shop.notes("call") == ["call wait", "call search"]


def test_arguments_are_checked_and_then_sent_as_the_model_wrote_them(shop, turn):
    agent = agent_with(shop=mcp_server(url=shop.url, tools=["greet"]))
    calls = [("shop__greet", given) for given in ({"times": "x"}, {}, {"name": "Zoë"})]

    refused, bare, named = turn(agent(), *calls).results

    assert "times" in refused["error"]
    assert [json.loads(bare), json.loads(named)] == [{}, {"name": "Zoë"}]
    assert "$schema" not in agent().tools[0]["parameters"]
