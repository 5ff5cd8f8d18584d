"""Fixtures that put the app together: in this process, behind a real port, and in a browser."""

import contextlib
import logging
import re
import textwrap
import threading
import time
from pathlib import Path

import pytest
from flask.testing import FlaskClient
from jinja2 import FileSystemBytecodeCache
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from tests.support.chromium import FLAGS, system_chromium
from webapp.agentlib import AgentRun, User
from webapp.app import create_app
from webapp.web.access import sign_in

REPOSITORY = Path(__file__).parents[2]
HX = {"HX-Request": "true"}
SHOP = '''
import time
from pathlib import Path
from typing import Annotated

from webapp.agentlib import ChatAgent, cached, tool, tool_description


class ShopAgent(ChatAgent):
    """Answers questions about orders."""

    instructions = "You help customers."

    @tool
    @tool_description(lambda args: f"Looking up order {args['number']}...")
    @cached(ttl=60)
    def find_order(self, number: Annotated[str, "As printed on the receipt"]) -> dict[str, str]:
        """Find one of this customer's orders. A slow one waits for a file of its name."""
        self.progress("Asking the warehouse")
        while number.startswith("slow") and not Path(number).exists() and not self.stopping:
            time.sleep(0.01)
        return {"status": "shipped", "customer": self.user.name}

    @tool(approval=True)
    def refund(self, order: str) -> dict[str, str]:
        """Refund an order."""
        with Path("refunds").open("a") as file:
            print(order, file=file)
        return {"refunded": order}
'''
expect.set_options(timeout=10_000)


def eventually(check, seconds=15):
    """Wait until `check()` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def write_agent(source, name="shop.py"):
    """Put a file in this test's agents directory."""
    Path("agents").mkdir(exist_ok=True)
    Path("agents", name).write_text(textwrap.dedent(source))


def settled(chat_id):
    """Wait until none of the chat's turns is pending or running, and return the last."""
    turns = AgentRun.select().where(context_id=chat_id, in_chat=True)

    def at_rest():
        statuses = {run.status for run in turns}
        return "waiting" in statuses or not statuses & {"pending", "running"}

    eventually(at_rest)
    return turns.last()


def csrf_token(page):
    return re.search(r'name="csrf-token" content="([^"]+)"', page)[1]


class Client(FlaskClient):
    """Someone with a browser and no scripts."""

    def token(self):
        return csrf_token(self.get("/login", follow_redirects=True).text)

    def submit(self, url, headers=None, **fields):
        return self.post(url, data={"csrf_token": self.token(), **fields}, headers=headers)

    def start_chat(self, message, agent="shop", wait=True, **fields):
        """Return the new chat's id, by default once its first turn has come to rest."""
        response = self.submit("/chats", agent=agent, message=message, **fields)
        assert response.status_code == 303, response.text
        chat_id = int(response.location.rpartition("/")[2])
        if wait:
            settled(chat_id)
        return chat_id

    def send(self, chat_id, message, **fields):
        """Return the turn's run, once it has come to rest."""
        response = self.submit(f"/chats/{chat_id}/turns", message=message, **fields)
        assert response.status_code == 303, response.text
        return settled(chat_id)


def session_cookie(app, user):
    with app.test_request_context():
        sign_in(user)
        return app.process_response(app.response_class()).headers["Set-Cookie"].split(";")[0][10:]


@pytest.fixture(scope="session")
def compiled_templates(tmp_path_factory):
    return FileSystemBytecodeCache(tmp_path_factory.mktemp("templates"))


@pytest.fixture
def app(database, mock_server, monkeypatch, compiled_templates):
    """The app with the `shop` agent, and `mock_server` as its model. Set variables before it."""
    monkeypatch.setenv("GLASSDESK_TITLES", "false")
    write_agent(SHOP)
    application = create_app()
    application.jinja_env.bytecode_cache = compiled_templates
    application.test_client_class = Client
    yield application
    runtime = application.extensions["runtime"]
    for run in AgentRun.select().where(finished_at=None, in_chat=True).recent():
        runtime.workers.stop(run.context_id, run.id)
    runtime.drain(5)
    runtime.close()


@pytest.fixture
def admin(database):
    return User.create("root", admin=True)


@pytest.fixture
def client_for(app):
    """`client_for(alice)` is signed in as alice, and `client_for(None)` is a visitor."""

    def make(user):
        client = app.test_client()
        if user:
            client.set_cookie("glassdesk", session_cookie(app, user))
        return client

    return make


@pytest.fixture
def client(client_for, alice):
    return client_for(alice)


@pytest.fixture
def site(app):
    """The app's URL on a loopback port."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="module")
def chromium():
    """For one module only: while Playwright runs, its thread cannot call `asyncio.run`."""
    # Any name that ends in `.test` is this machine, and no other name resolves at all.
    names = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=system_chromium(), args=[*FLAGS, names]
        )
        yield browser
        browser.close()


@pytest.fixture
def browser_at(chromium):
    """`browser_at(url)` opens a new browser. A script error or a CSP breach fails the test."""
    problems, contexts = [], []

    def watch(page):
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on(
            "console", lambda m: "Content Security Policy" in m.text and problems.append(m.text)
        )

    def make(url, **options):
        context = chromium.new_context(base_url=url, **options)
        context.set_default_timeout(10_000)
        context.on("page", watch)
        contexts.append(context)
        return context.new_page()

    yield make
    for context in contexts:
        with contextlib.suppress(Exception):
            context.close()
    assert problems == []


@pytest.fixture
def page_for(app, site, browser_at):
    """`page_for(alice)` is a signed-in page. Options go to Playwright's `new_context`."""

    def make(user, url=site, **options):
        page = browser_at(url, **options)
        if user:
            cookie = {"name": "glassdesk", "value": session_cookie(app, user), "url": url}
            page.context.add_cookies([cookie])
        return page

    return make


@pytest.fixture
def page(page_for, alice):
    return page_for(alice)


def open_page(page, path):
    """Go to a signed-in page, and wait until its socket is connected."""
    page.goto(path)
    page.wait_for_selector("body[data-live]", state="attached")


def serious_violations(page):
    """What axe finds wrong with the page as it is now."""
    page.evaluate((REPOSITORY / "node_modules/axe-core/axe.min.js").read_text())
    found = page.evaluate("axe.run({preload: false})")["violations"]
    return [
        (rule["id"], node["html"][:200], node["failureSummary"])
        for rule in found
        for node in rule["nodes"]
        if rule["impact"] in ("serious", "critical")
    ]
