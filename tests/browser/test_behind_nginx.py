import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from playwright.sync_api import expect

from tests.support.exports import talk
from tests.support.nginx import nginx
from tests.support.server import PASSWORD, Served, free_port
from tests.support.web import SHOP, eventually, open_page, write_agent
from webapp.storage import SignIn, User

pytestmark = pytest.mark.once
LINKS = """() => [...document.querySelectorAll("*")].flatMap((element) =>
  ["href", "src", "action", "formaction", "hx-get", "hx-post"]
    .map((name) => element.getAttribute(name))
    .filter((link) => link && !link.startsWith("data:"))
    .map((link) => new URL(link, location).href))"""


@pytest.fixture
def proxy(database, mock_server):
    write_agent(SHOP)
    port, app_port = free_port(), free_port()
    origin = f"https://chat.test:{port}"
    os.environ.update(GLASSDESK_URL=f"{origin}/ai/", GLASSDESK_TRUSTED_PROXIES="127.0.0.1")
    with nginx(port, app_port) as trust, Served(port=app_port) as server:
        yield SimpleNamespace(
            origin=origin, url=f"{origin}/ai", port=port, trust=trust, server=server
        )


def strays(links, proxy):
    return [link for link in links if not f"{link}/".startswith(f"{proxy.url}/")]


def test_everything_keeps_the_scheme_the_port_and_the_prefix(proxy, browser_at):
    page, asked, failed = browser_at(proxy.origin, ignore_https_errors=True), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("response", lambda reply: reply.status >= 400 and failed.append(reply.url))
    link = eventually(lambda: re.search(r"\S+/setup/\w+", proxy.server.log))[0]
    page.goto(link)
    page.fill("[name=username]", "ann")
    page.fill("[name=password]", PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_url(f"{proxy.url}/")
    [cookie] = [cookie for cookie in page.context.cookies() if cookie["name"] == "glassdesk"]
    assert (cookie["path"], cookie["secure"], cookie["httpOnly"]) == ("/ai", True, True)

    page.context.clear_cookies()
    page.goto("/ai/costs?agent=shop")
    page.fill("[name=username]", "ann")
    page.fill("[name=password]", PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_url(f"{proxy.url}/costs?agent=shop")

    with page.expect_websocket() as opened:
        open_page(page, "/ai")
    assert opened.value.url.startswith(f"wss://chat.test:{proxy.port}/ai/socket.io/")
    notes = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"word " * 400_000}
    page.set_input_files("input[type=file]", notes)  # More than nginx takes by default.
    page.fill("#message", "say Through the proxy.")
    page.press("#message", "Enter")
    expect(page.locator(".turn")).to_have_attribute("data-status", "complete", timeout=30_000)
    expect(page).to_have_url(f"{proxy.url}/chats/1")
    page.wait_for_selector("body[data-live]", state="attached")
    page.fill("#message", "say Pushed.")
    page.press("#message", "Enter")
    expect(page.locator(".turn[data-status=complete]")).to_have_count(2)
    assert strays(page.evaluate(LINKS), proxy) == []
    with page.expect_download() as download:
        page.locator("a[href$='export.md']").evaluate("(link) => link.click()")
    assert "Through the proxy." in Path(download.value.path()).read_text()
    page.get_by_role("link", name="Trace", exact=True).last.click()
    page.wait_for_url(f"{proxy.url}/traces/*")
    assert strays(page.evaluate(LINKS), proxy) == []

    open_page(page, "/ai/data")
    export = json.dumps([talk("Why do tides turn?", "The moon.")]).encode()
    file = {"name": "conversations.json", "mimeType": "application/json", "buffer": export}
    page.get_by_label("File to import").set_input_files(file)
    page.get_by_role("button", name="Import", exact=True).click()
    expect(page.locator("#report")).to_contain_text("Added 1 chat")
    open_page(page, "/ai/search")
    with page.expect_request(lambda request: "hx-request" in request.headers):
        page.keyboard.type("moon")
    expect(page.locator("mark")).to_have_text("moon")
    assert strays(page.evaluate(LINKS), proxy) == []

    open_page(page, "/ai/chats/1/shares")
    page.get_by_role("button", name="Make a link").click()
    shared = page.get_by_label("Link", exact=True).input_value()
    visitor = browser_at(proxy.origin, ignore_https_errors=True)
    visitor.goto(shared)
    expect(visitor.locator(".turn")).to_have_count(2)
    assert strays([link, shared, *asked, *visitor.evaluate(LINKS)], proxy) == failed == []


def test_the_throttle_sees_the_real_address_and_the_socket_refuses_other_origins(proxy):
    User.create("ann", PASSWORD)

    def sign_in(address, password, claiming):
        transport = httpx2.HTTPTransport(verify=proxy.trust, local_address=address)
        base, headers = f"https://127.0.0.1:{proxy.port}/ai", {"X-Forwarded-For": claiming}
        with httpx2.Client(transport=transport, base_url=base, headers=headers, timeout=30) as web:
            token = re.search(r'name="csrf-token" content="([^"]+)"', web.get("/login").text)[1]
            form = {"username": "ann", "password": password, "csrf_token": token}
            return web.post("/login", data=form)

    guesses = [sign_in("127.0.0.2", "wrong", f"192.0.2.{n}").status_code for n in range(11)]
    assert guesses == [401] * 10 + [429]
    welcome = sign_in("127.0.0.3", PASSWORD, "127.0.0.2")
    assert (welcome.status_code, welcome.headers["Location"]) == (303, "/ai/")
    assert [row.address for row in SignIn.select()] == ["127.0.0.3"]

    def opens(origin):
        scheme, _, host = origin.partition("://")
        headers = {"Cookie": welcome.headers["Set-Cookie"].partition(";")[0]}
        headers |= {"X-Forwarded-Host": host, "X-Forwarded-Proto": scheme}
        headers |= {"Origin": origin, "Connection": "Upgrade", "Upgrade": "websocket"}
        headers |= {"Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "A" * 22 + "=="}
        address = f"https://127.0.0.1:{proxy.port}/ai/socket.io/?EIO=4&transport=websocket"
        options = {"headers": headers, "verify": proxy.trust, "trust_env": False, "timeout": 30}
        with httpx2.stream("GET", address, **options) as answer:
            return answer.status_code == 101

    others = [f"https://other.test:{proxy.port}", f"http://chat.test:{proxy.port}"]
    assert list(filter(opens, [*others, "https://chat.test", proxy.origin])) == [proxy.origin]
