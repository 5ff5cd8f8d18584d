"""Two web processes and two workers, which start together on an empty PostgreSQL database."""

import itertools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect
from websockets import ConnectionClosed

from tests.support.cluster import Cluster, started_redis
from tests.support.evals import case, run_ended, set_of
from tests.support.mock_provider import MockProvider
from tests.support.server import PASSWORD, Listener, Remote
from tests.support.web import SHOP, eventually, open_page, settled, write_agent
from webapp.agentlib import AgentRun, User, configure
from webapp.runtime.seats import BUSY
from webapp.storage import AgentMessage, LedgerEntry
from webapp.storage.budgets import Meter, set_budget
from webapp.storage.database import database

SEATS = 10
REQUESTS_A_MINUTE = 80
NAMES = (f"person{n}" for n in itertools.count())
SCRIPT = """
import sys
sys.path.insert(0, "agents")
from shop import ShopAgent
from webapp.agentlib import User

user = User.named(sys.argv[1])
agent = ShopAgent(user=user, chat_id=int(sys.argv[2]), stream_id=f"tool_status:{user.id}:script")
agent.answer('call find_order {"number": "slow-script"}\\nsay From the script.').generate()
"""


@pytest.fixture(scope="module")
def running(postgres_server, tmp_path_factory):
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.chdir(directory := tmp_path_factory.mktemp("cluster"))
        write_agent(SHOP)
        provider = stack.enter_context(MockProvider())
        variables = {
            "GLASSDESK_DATA": str(directory / "data"),
            "GLASSDESK_AGENTS": str(directory / "agents"),
            "GLASSDESK_DATABASE_URL": postgres_server.url(
                postgres_server.new_database("template0")
            ),
            "GLASSDESK_REDIS_URL": stack.enter_context(started_redis()).url,
            "GLASSDESK_MODEL": "openai/gpt-4o-mini",
            "GLASSDESK_TITLES": "false",
            "GLASSDESK_MAX_TURNS": str(SEATS),
            "GLASSDESK_MAX_REQUESTS_PER_USER": str(REQUESTS_A_MINUTE),
            "OPENAI_BASE_URL": provider.url,
            "OPENAI_API_KEY": "sk-test-0123456789",
        }
        for name, value in variables.items():
            patch.setenv(name, value)
        cluster = stack.enter_context(Cluster())
        cluster.provider, cluster.variables, cluster.directory = provider, variables, directory
        patch.undo()
        yield cluster


@pytest.fixture
def cluster(running, isolated, monkeypatch):
    os.environ.update(running.variables)
    monkeypatch.chdir(running.directory)
    configure()
    running.provider.reset()
    yield running
    database().engine.dispose()


class Someone:
    """Signs in at the first web process, and uses both."""

    def __init__(self, cluster, **details):
        self.user = User.create(next(NAMES), PASSWORD, **details)
        self.first = Remote(cluster.webs[0].url, self.user.name)
        self.second = Remote(cluster.webs[1].url)
        self.second.cookies = self.first.cookies
        self.cookie = self.first.cookies["glassdesk"]

    def start(self, message, web=0, agent="shop"):
        path = (self.first, self.second)[web].start_chat(message, agent)
        return int(path.rpartition("/")[2])


@pytest.fixture
def ann(cluster):
    return Someone(cluster)


def test_a_turn_sent_to_one_process_is_heard_approved_and_stopped_at_the_other(cluster, ann):
    with Listener(cluster.webs[1].url, ann.cookie) as listener:
        chat = ann.start('call refund {"order": "A1"}\nsay Refunded.\nhold never')
        waiting = listener.until("turn_state", status="waiting")
        approval = re.search(r'"([^"]+/approvals/\d+)"', waiting["html"])[1]
        ann.second.submit(approval, decision="allow")
        ann.first.submit(approval, decision="allow")
        listener.until("turn_text", text="Refunded.")
        ann.second.submit(f"/chats/{chat}/stop")
        listener.until("turn_state", status="cancelled")
    assert settled(chat).output == "Refunded."
    assert (cluster.directory / "refunds").read_text() == "A1\n"
    assert "Traceback" not in cluster.log


def test_workers_share_the_tool_cache_and_read_attachments(cluster, ann):
    for web in (0, 1, 0):
        settled(ann.start('call find_order {"number": "B2"}', web))
    calls = AgentMessage.select().where(tool_name="find_order").all()[-3:]
    assert [call.details["cached"] for call in calls] == [False, True, True]

    token = re.search(r'name="csrf-token" content="([^"]+)"', ann.first.get("/").text)[1]
    form = {"csrf_token": token, "agent": "shop", "message": "Read this."}
    sent = ann.second.post("/chats", data=form, files={"files": ("a.txt", b"The word is heron.")})
    settled(int(sent.headers["Location"].rpartition("/")[2]))
    assert "The word is heron." in str(cluster.provider.requests[-1])


def test_workers_use_an_agent_as_it_was_last_published(cluster, ann):
    root, url = Someone(cluster, admin=True), "/admin/agents"
    for text in ("Be brief.", "Be kind."):
        form = {"name": "guide", "instructions": text, "who": "everyone", "then": "publish"}
        assert root.first.submit(url, **form).status_code == 303
        url = "/admin/agents/1"
        for web in (0, 1):
            settled(ann.start("Hi", web, "guide"))
            assert cluster.provider.requests[-1]["messages"][0]["content"] == text


def test_a_budget_with_room_for_one_turn_lets_one_of_ten_through(cluster, ann):
    set_budget(Meter("person", "day", str(ann.user.id)), 10**12)
    measured = ann.start("hold measured")
    pending = LedgerEntry.select().where(owner_id=ann.user.id, status="pending")
    reserved = eventually(pending.first).reserved_nano
    cluster.provider.release("measured")
    spent = settled(measured).cost_nano
    set_budget(Meter("person", "day", str(ann.user.id)), spent + reserved * 3 // 2)

    with ThreadPoolExecutor(10) as pool:
        chats = list(pool.map(lambda n: ann.start("hold the-only", n % 2), range(10)))
    eventually(lambda: AgentRun.select().where(error_kind="budget").count() == 9, 30)
    cluster.provider.release("the-only")

    assert sorted(settled(chat).status for chat in chats) == ["complete", *["failed"] * 9]
    assert len(cluster.provider.requests) == 2


def test_a_full_installation_says_so_and_serves_a_newcomer_before_a_burst(cluster, ann):
    bob, provider = Someone(cluster), cluster.provider
    burst = [ann.start(f"hold burst{n}", n % 2) for n in range(SEATS + 3)]
    late = bob.start("hold late")
    queued = AgentRun.select().where(status="pending")
    eventually(lambda: [run.notices for run in queued] == [[BUSY]] * 4, 30)
    eventually(lambda: len(provider.gates) == SEATS)
    assert BUSY in bob.second.get(f"/chats/{late}").text

    provider.release(next(iter(provider.gates)))
    eventually(lambda: "late" in provider.gates)
    assert len(provider.requests) == SEATS + 1

    for gate in ("late", *(f"burst{n}" for n in range(len(burst)))):
        provider.release(gate)
    assert {(run.status, bool(run.notices)) for run in map(settled, [*burst, late])} == {
        ("complete", False)
    }


def test_rate_limits_count_what_every_process_has_seen(cluster, ann):
    visitors = [Remote(web.url) for web in cluster.webs]
    tries = (visitors[n % 2].submit("/login", username="nobody", password="x") for n in range(12))
    assert [response.status_code == 429 for response in tries] == [False] * 10 + [True] * 2

    asked = (
        (ann.first, ann.second)[n % 2].get("/chats/1/meter") for n in range(REQUESTS_A_MINUTE + 1)
    )
    assert 429 in [response.status_code for response in asked]


def test_disabling_someone_closes_their_socket_at_another_process(cluster, ann):
    root = Someone(cluster, admin=True)
    with Listener(cluster.webs[1].url, ann.cookie) as listener:
        root.first.submit(f"/admin/people/{ann.user.id}/disable")
        listener.until("signed_out")
        with pytest.raises((ConnectionClosed, AssertionError)):
            while True:
                assert not listener.socket.recv(10).startswith("41")


def test_a_test_set_and_a_replay_wait_for_a_worker(cluster, ann):
    turn = settled(ann.start("Hi"))
    test_set = set_of(ann.user, case())
    with cluster.workers[0].paused(), cluster.workers[1].paused():
        assert ann.first.submit(f"/turns/{turn.id}/replay").status_code == 303
        started = ann.second.submit(f"/sets/{test_set.id}/run")
        assert started.status_code == 303, started.text
        assert ann.first.get(f"/sets/{test_set.id}").status_code == 200
        assert len(cluster.provider.requests) == 1
    assert run_ended().status == "complete"
    eventually(AgentRun.select().where(source_id=turn.id, status="complete").first)


def test_a_scripts_tool_status_shows_on_the_open_page(cluster, ann, browser_at):
    chat, page = ann.start("Hi"), browser_at(cluster.url)
    settled(chat)
    page.context.add_cookies([{"name": "glassdesk", "value": ann.cookie, "url": cluster.url}])
    open_page(page, f"/chats/{chat}")
    with subprocess.Popen([sys.executable, "-c", SCRIPT, ann.user.name, str(chat)]) as script:
        try:
            expect(page.locator(".tool")).to_contain_text("Asking the warehouse", timeout=60_000)
        finally:
            (cluster.directory / "slow-script").touch()
    assert script.returncode == 0
    expect(page.locator(".turn").last).to_contain_text("From the script.")
