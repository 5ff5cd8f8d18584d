import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.agentlib.mcp.servers import agent_with, names
from webapp.agentlib import (
    ApplicationAgent,
    DeclarationError,
    agent_tool,
    cached,
    check_servers,
    mcp_server,
    mcp_servers,
    tool,
)
from webapp.agentlib.mcp.names import offered_name

pytestmark = pytest.mark.once
URL = "http://127.0.0.1/never-opened"


def test_several_servers_mix_with_local_tools_and_cache_alike(start_shop, turn, alice, bob):
    north, south, searches = start_shop("stdio", "north"), start_shop("http", "south"), []

    @tool
    @cached(ttl=60)
    def search(self):
        searches.append(self.user.name)
        return "local"

    agent = agent_with(
        search=search,
        north=mcp_server(**north.settings, cache=60),
        south=mcp_server(**south.settings, cache=60, shared=True),
    )
    calls = ("search", "north__search", "south__search")

    turns = [turn(agent(user=user), *calls) for user in (alice, alice, bob)]

    assert [t.results for t in turns] == [["local", "north ran search", "south ran search"]] * 3
    replayed = [[event.cached for event in t.finished] for t in turns]
    assert replayed == [[False] * 3, [True] * 3, [False, False, True]]
    assert [len(searches), len(north.notes("call")), len(south.notes("call"))] == [2, 2, 1]


def test_failures_and_tools_that_write_are_not_replayed(shop, turn, alice):
    everything = agent_with(shop=mcp_server(url=shop.url, cache=True))
    named = agent_with(shop=mcp_server(url=shop.url, cache={"whoami": 60}))
    failing = ("shop__answer", {"content": [], "isError": True})

    for _ in range(2):
        turn(everything(user=alice), "shop__refund", failing)
        turn(named(user=alice), "shop__whoami", "shop__search")

    ran = [len(shop.notes(f"call {name}")) for name in ("refund", "answer", "whoami", "search")]
    assert ran == [2, 2, 1, 2]


def test_a_tool_that_is_not_chosen_is_neither_offered_nor_called(shop, turn):
    chosen = mcp_server(url=shop.url, tools=["search", "re*"], exclude=["shop__refund", "report*"])

    done = turn(agent_with(shop=chosen)(), "shop__refund")

    assert done.offered == ["shop__reject", "shop__search"]
    assert (done.finished[0].status, shop.notes("call")) == ("error", [])


def test_a_local_tool_keeps_its_name_and_the_servers_is_still_reached(shop, turn):
    @tool
    def shop__search(self):
        return "local"

    agent = agent_with(shop__search=shop__search, shop=mcp_server(url=shop.url, tools=["search"]))

    assert turn(agent(), *names(agent())).results == ["local", "shop ran search"]


@pytest.mark.parametrize("option", ["approval", "exclude"])
def test_a_misspelt_name_makes_every_tool_ask(option, shop, turn):
    agent = agent_with(shop=mcp_server(url=shop.url, **{option: ["refnud"]}))

    done = turn(agent(), "shop__refund")

    mistake = f"has no tool 'refnud' (named in `{option}`), so all of its tools need approval"
    assert (done.reply.status, done.notices) == ("waiting", [f"The MCP server shop {mistake}."])
    assert check_servers(agent) == [("shop", False, mistake)]


def test_a_denied_call_never_reaches_the_server_or_the_cache(shop, turn, alice):
    agent = agent_with(shop=mcp_server(url=shop.url, approval=True, cache=60))
    waiting = turn(agent(user=alice), "shop__search").reply

    reply = agent(user=alice).resume(waiting.run_id, {waiting.pending[0].id: False}).generate()

    assert (reply.status, shop.notes("call")) == ("complete", [])


def test_an_agent_whose_server_needs_approval_cannot_be_a_tool():
    inner = agent_with(shop=mcp_server(url=URL, approval=["refund"]))

    assert (inner.shop.approval, mcp_servers(approval=[]).approval) == (True, False)
    with pytest.raises(DeclarationError, match="needs approval"):
        agent_with(ask=agent_tool(inner.answer))


@pytest.mark.parametrize(
    ("declare", "fix"),
    [
        (lambda: mcp_server(), "either a url or a command"),
        (lambda: mcp_server(url=URL, command="x"), "not both"),
        (lambda: mcp_server(URL), "mcp_server(url=...)"),
        (lambda: mcp_server("docs", url=URL), "from the file"),
        (lambda: mcp_server(file="a.json"), "Name a server"),
        (lambda: mcp_server(url="example.com/mcp"), "http:// or https://"),
        (lambda: mcp_server(url=URL, env={"A": "b"}), "`env` is only for a server with a command"),
        (lambda: mcp_server(command="x", authorization=str), "only for a server with a url"),
        (lambda: mcp_server(command="x", args="-y thing"), "`args` must be a list"),
        (lambda: mcp_server(command=" "), "either a url or a command"),
        (lambda: mcp_server(url=URL, headers={"A: b": "c"}), "a name in `headers`"),
        (lambda: mcp_server(url=URL, approval="refund"), 'approval=["search"]'),
        (lambda: mcp_server(url=URL, timeout=0), "above zero"),
        (lambda: mcp_server(url=URL, cache={"search": "1m"}), "above zero"),
        (lambda: mcp_server(url=URL, shared=True), "Add cache="),
        (lambda: mcp_servers(ttl=3), "no option 'ttl'"),
        (lambda: type("Bare", (ApplicationAgent,), {"s": mcp_servers()}), "needs HasTools"),
    ],
)
def test_a_mistake_in_a_declaration_names_the_fix(declare, fix):
    with pytest.raises(DeclarationError, match=re.escape(fix)):
        declare()


WORDS = st.text("ab_-./ é1\n", max_size=4) | st.text("a_", min_size=55, max_size=90)


@given(st.sets(st.tuples(WORDS, WORDS), max_size=30))
def test_names_are_valid_and_distinct_even_from_ones_that_imitate_them(pairs):
    def name(pair):
        return offered_name(*pair, lambda _: False)

    pairs |= {(pair[0], name(pair).partition("__")[2]) for pair in pairs}

    assert len(set(map(name, pairs))) == len(pairs)
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name(pair)) for pair in pairs)
