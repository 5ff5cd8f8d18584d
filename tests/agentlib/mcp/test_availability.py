import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.agentlib.mcp.servers import agent_with, eventually, is_running, names
from tests.agentlib.mcp.shop_server import NAMES
from webapp.agentlib import check_servers, mcp_server
from webapp.agentlib.mcp import pool

pytestmark = pytest.mark.once
ROOT = Path(__file__).parents[3]


def program(code, **options):
    return mcp_server(command=sys.executable, args=["-I", "-S", "-c", code], **options)


def test_a_server_that_is_down_costs_only_its_own_tools_until_it_is_back(start_shop, turn):
    up, down = start_shop(name="up"), start_shop(name="down")
    agent = agent_with(down=mcp_server(url=down.url), up=mcp_server(url=up.url))
    everything = names(agent())
    down.stop()
    eventually(lambda: names(agent()) != everything)

    done = turn(agent(), "up__search")

    assert done.results == ["up ran search"]
    assert done.offered == [name for name in everything if name.startswith("up__")]
    [notice] = done.reply.run.notices
    assert notice.startswith(f"The tools of down are unavailable: 127.0.0.1:{down.port} cannot be")
    down.start()
    eventually(lambda: names(agent()) == everything)


def test_only_the_first_turn_waits_for_a_server_that_hangs(shop, turn, monkeypatch):
    shop.shop.hangs = True
    agent = agent_with(shop=mcp_server(url=shop.url, connect_timeout=0.3))
    first = turn(agent())
    waits, wait = [], pool.concurrent.futures.wait
    monkeypatch.setattr(pool.concurrent.futures, "wait", lambda f, t: waits.append(t) or wait(f, t))

    second = turn(agent())

    expected = ["The tools of shop are unavailable: it did not answer within 0.3 seconds."]
    assert first.notices == second.notices == expected
    assert (second.reply.status, second.offered, sum(waits)) == ("complete", [], 0)
    shop.shop.hangs = False
    eventually(lambda: names(agent()))


def test_turns_do_not_try_a_slow_failure_again(start_shop, turn, monkeypatch, tmp_path):
    monkeypatch.setattr(pool, "FIRST_RETRY_SECONDS", 60)
    starts = tmp_path / "starts"
    agent = agent_with(
        slow=program(f"open('{starts}', 'a').write('x'); import time; time.sleep(.2)")
    )

    notices = [turn(agent()).notices for _ in range(3)]

    assert notices == [["The tools of slow are unavailable: its program ended."]] * 3
    assert starts.read_text() == "x"


def test_a_server_that_never_answers_is_given_up_and_tried_again_unasked(shop, monkeypatch):
    monkeypatch.setattr(pool, "ATTEMPT_SECONDS", 0.2)
    monkeypatch.setattr(pool, "FIRST_RETRY_SECONDS", 0.01)
    shop.shop.hangs = True

    assert names(agent_with(shop=mcp_server(url=shop.url, connect_timeout=0.2))()) == []

    eventually(lambda: len(shop.notes("list")) > 1)


def test_servers_connect_side_by_side(start_shop):
    first, second = start_shop(), start_shop()
    first.shop.hangs = True
    agent = agent_with(
        first=mcp_server(url=first.url, connect_timeout=60), second=mcp_server(url=second.url)
    )

    with ThreadPoolExecutor() as threads:
        offered = threads.submit(names, agent())
        try:
            eventually(lambda: second.notes("list"))
        finally:
            first.shop.hangs = False

    assert len(offered.result()) == 2 * len(NAMES)


def test_turns_that_begin_together_start_one_program(start_shop):
    shop = start_shop("stdio")
    agent = agent_with(shop=mcp_server(**shop.settings))

    with ThreadPoolExecutor(8) as threads:
        counts = set(threads.map(lambda _: len(agent().tools), range(8)))

    assert (counts, len(shop.pids)) == ({len(NAMES)}, 1)


def test_a_server_that_announces_new_tools_is_listed_again(any_shop, turn):
    agent = agent_with(shop=mcp_server(**any_shop.settings))

    assert "shop__sprout" not in turn(agent(), "shop__grow").offered

    eventually(lambda: "shop__sprout" in names(agent()))


def test_an_unannounced_change_is_seen_after_a_while(shop, monkeypatch):
    monkeypatch.setattr(pool, "REFRESH_SECONDS", 0.05)
    agent = agent_with(shop=mcp_server(url=shop.url))
    names(agent())

    shop.shop.names = ["search"]

    eventually(lambda: names(agent()) == ["shop__search"])


def test_reloading_the_tools_asks_the_server_again(shop):
    agent = agent_with(shop=mcp_server(url=shop.url))()
    names(agent)
    shop.shop.names = ["search"]

    agent.reload_tools()

    assert names(agent) == ["shop__search"]


def test_a_program_that_nobody_uses_is_ended(start_shop, monkeypatch):
    monkeypatch.setattr(pool, "REFRESH_SECONDS", 0.05)
    monkeypatch.setattr(pool, "UNUSED_SECONDS", 0.05)
    shop = start_shop("stdio")

    assert names(agent_with(shop=mcp_server(**shop.settings))())

    eventually(lambda: not is_running(shop.pids[0]))


def test_a_session_pushed_out_of_a_full_pool_finishes_its_call(start_shop, turn, monkeypatch):
    shop = start_shop("sessions")
    monkeypatch.setattr(pool, "MAX_CONNECTIONS", 1)
    old, new = (agent_with(shop=mcp_server(url=shop.url, authorization=t)) for t in "ab")

    with ThreadPoolExecutor() as threads:
        counting = threads.submit(turn, old(), ("shop__count", {"to": 3, "pause": 0.1}))
        eventually(lambda: shop.notes("call"))
        assert names(new())

    assert counting.result().results == ["counted"]
    names(old())
    assert len(shop.notes("list")) == 3


def test_a_server_that_dies_of_an_unknown_greeting_is_not_sent_one(start_shop):
    early = """
import json, sys
for request in map(json.loads, sys.stdin):
    result = {
        "initialize": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "early", "version": "1"}},
        "notifications/initialized": None,
        "tools/list": {"tools": [{"name": "add", "inputSchema": {"type": "object"}}]},
    }[request["method"]]
    if result:
        print("A line that is not JSON.")
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
    assert names(agent_with(early=program(early))()) == ["early__add"]


def test_a_list_over_the_limit_is_refused(shop, monkeypatch):
    monkeypatch.setattr("webapp.agentlib.mcp.session.MAX_TOOLS", 10)

    assert check_servers(agent_with(shop=mcp_server(url=shop.url))) == [
        ("shop", False, "its list of tools is over the limit of 10")
    ]


def test_the_check_names_the_cause_for_each_server(start_shop, turn):
    good, locked, missing = start_shop(), start_shop(), start_shop()
    locked.refusal, missing.refusal = 401, 404
    agent = agent_with(
        good=mcp_server(url=good.url, tools=["search", "files*"]),
        locked=mcp_server(url=locked.url),
        missing=mcp_server(url=missing.url),
        absent=mcp_server(command="no-such-program --flag"),
        lost=mcp_server(command=sys.executable, cwd="/no/such/place"),
        broken=program("raise SystemExit('Set ' + 'SHOP_TOKEN first')"),
        personal=mcp_server(url=good.url, authorization=lambda agent: agent.user.name),
    )

    assert check_servers(agent) == [
        ("good", True, "3 tools"),
        ("locked", False, "it wants other credentials (HTTP 401)"),
        ("missing", False, "it answered HTTP 404, “Not Found”"),
        ("absent", False, "the program no-such-program was not found"),
        ("lost", False, "its working directory, /no/such/place, does not exist"),
        ("broken", False, "its program ended. It wrote: Set SHOP_TOKEN first"),
        ("personal", True, "not tried, since its settings depend on the user"),
    ]
    assert "The tools of broken are unavailable: its program ended." in turn(agent()).notices
    assert check_servers(agent_with()) == []


def app(code):
    source = "from webapp.agentlib import *\n" + textwrap.dedent(code)
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", source], env=env, text=True, **pipes)


STUBBORN = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.fork()
with open(sys.argv[1], "a") as file:
    file.write(f"{os.getpid()} ")
time.sleep(60)
"""


@pytest.mark.parametrize("killed", [False, True], ids=["exits", "is killed"])
def test_even_a_stubborn_program_and_its_child_end_when_the_app(killed, tmp_path):
    (pids := tmp_path / "pids").touch()
    with app(f"""
        import sys
        args = ["-c", {STUBBORN!r}, {str(pids)!r}]
        class Agent(ChatAgent):
            stubborn = mcp_server(command=sys.executable, args=args, connect_timeout=0.1)
        check_servers(Agent)
        sys.stdin.read()
    """) as process:
        eventually(lambda: len(pids.read_text().split()) == 2)
        if killed:
            process.send_signal(signal.SIGKILL)

    eventually(lambda: not any(is_running(int(pid)) for pid in pids.read_text().split()))


def test_the_sdk_is_imported_at_first_use_and_never_on_the_event_loop(start_shop, database):
    shops = [start_shop(kind).settings for kind in ("stdio", "http", "sessions", "sse")]
    with app(f"""
        import sys, threading
        from webapp.agentlib.testing import ScriptedProvider
        servers = {{f"s{{n}}": mcp_server(**shop) for n, shop in enumerate({shops!r})}}
        Agent = type("ShopAgent", (ChatAgent,), servers)
        print([name for name in sys.modules if name.startswith(("mcp", "json5"))])
        before, late = set(sys.modules), set()
        def watch(event, details):
            if event == "import" and threading.current_thread().name == "event-loop":
                late.add(details[0])
        sys.addaudithook(watch)
        with ScriptedProvider() as provider:
            provider.call_tools(*((f"{{name}}__search", {{}}) for name in servers)).reply("Done.")
            Agent().answer("Go").generate()
        print(str(provider.requests[-1]).count("shop ran search"))
        print(sorted(late & set(sys.modules)))
    """) as process:
        assert process.stdout.read().splitlines() == ["[]", "4", "[]"]


def test_an_approved_call_runs_once_when_resumed_in_a_new_process(shop, turn, alice):
    waiting = turn(
        agent_with(shop=mcp_server(url=shop.url, approval=["refund"]))(user=alice),
        *("shop__search", "shop__refund"),
    ).reply
    assert [approval.name for approval in waiting.pending] == ["shop__refund"]
    assert shop.notes("call") == ["call search"]

    with app(f"""
        from webapp.agentlib.testing import ScriptedProvider
        class ShopAgent(ChatAgent):
            shop = mcp_server(url={shop.url!r}, approval=["refund"])
        with ScriptedProvider().reply("Refunded.") as provider:
            agent = ShopAgent(user=User.find({alice.id}))
            agent.resume({waiting.run_id}, {{{waiting.pending[0].id}: True}}).generate()
        print(provider.requests[0]["messages"][-1]["content"])
    """) as process:
        assert process.stdout.read() == "shop ran refund\n"
    assert shop.notes("call") == ["call search", "call refund"]
