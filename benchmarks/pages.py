"""The chat page in a real browser: its first load beside Chainlit's, and a very long chat."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import rig
from adapter import PASSWORD
from playwright.sync_api import Browser, Page, sync_playwright

LOADS = 7
READY = {"glassdesk": "#composer[data-ready]", "chainlit": "#chat-input:not([disabled])"}
LONG_TASKS = """window.longest = 0; new PerformanceObserver((list) => list.getEntries().forEach(
    (task) => longest = Math.max(longest, task.duration))).observe({type: "longtask"})"""
PARAGRAPH = (
    "Some **bold** words, `code` and a [link](https://example.com) in a usual sentence. " * 4
)
SECTION = (
    f"## A heading\n\n{PARAGRAPH}\n\n- one item\n- another\n\n```python\nx = f(1, 'a')\n```\n\n"
)


def signed_in(browser: Browser, name: str, url: str) -> Any:
    page = browser.new_page()
    page.goto(f"{url}/login")
    page.locator("input:not([type=password], [type=hidden])").first.fill("user0")
    page.locator("input[type=password]").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_selector(READY[name])
    state = page.context.storage_state()
    page.close()
    return state


def ready_after(page: Page, url: str, selector: str) -> float:
    """Milliseconds from asking for the page until it takes typing, by the page's own clock."""
    page.add_init_script(
        f"new MutationObserver(() => {{ if (document.querySelector({selector!r})) "
        "window.ready ??= performance.now() })"
        ".observe(document, {subtree: true, childList: true, attributes: true})"
    )
    page.goto(url, wait_until="commit")
    return float(page.wait_for_function("() => window.ready").json_value())


def first_load(browser: Browser, name: str, url: str) -> tuple[float, float]:
    """Median bytes on the wire and time until typing, each time with an empty cache."""
    state, sizes, times = signed_in(browser, name, url), [], []
    for _ in range(LOADS):
        page, received = browser.new_page(storage_state=state), list[Any]()
        network = page.context.new_cdp_session(page)
        network.on("Network.loadingFinished", received.append)
        network.send("Network.enable")
        times.append(ready_after(page, url, READY[name]))
        page.wait_for_timeout(500)
        sizes.append(sum(event["encodedDataLength"] for event in received))
        page.close()
    return statistics.median(sizes), statistics.median(times)


def add_chat(server: rig.Running, messages: int) -> int:
    command = [sys.executable, __file__, str(messages)]
    env = rig.glassdesk_environment(server.data, "http://127.0.0.1/unused")
    return int(subprocess.check_output(command, env=env, cwd=server.data))


def write_chat(messages: int) -> None:
    from webapp.agentlib import User
    from webapp.agentlib.testing import ScriptedProvider
    from webapp.agents.assistant import AssistantAgent

    agent = AssistantAgent(user=User.named("user0"))
    with ScriptedProvider(context_window=10**9) as provider:
        for number in range(messages // 2):
            provider.reply(f"{number}. {SECTION}").requests.clear()
            agent.answer(f"Question {number}, of a usual length?").generate()
    print(agent.chat_id)


def median_of(measure: Callable[[], float]) -> float:
    return statistics.median(measure() for _ in range(LOADS))


def long_chats(browser: Browser, server: rig.Running) -> None:
    context = browser.new_context(storage_state=signed_in(browser, "glassdesk", server.url))
    for messages in (10, 1000):
        url = f"{server.url}/chats/{add_chat(server, messages)}"

        def opening(url: str = url) -> float:
            with context.new_page() as page:
                return ready_after(page, url, READY["glassdesk"])

        print(f"A chat of {messages:,} messages opens in {median_of(opening):.0f} ms.")

    page = context.new_page()
    page.goto(url)
    reply = SECTION * (5000 // len(SECTION.split()) + 1)
    page.fill("#message", "pace 1 400\nsay " + f"{reply}THE END".replace("\n", "\\n"))
    page.wait_for_timeout(500)
    page.evaluate(LONG_TASKS)
    began = time.monotonic()
    page.keyboard.press("Enter")
    page.wait_for_selector(".working")
    page.wait_for_selector(".working", state="detached", timeout=60_000)
    late = time.monotonic() - began - len(reply.split()) / 400
    page.wait_for_timeout(500)
    longest = page.evaluate("window.longest")
    print(
        f"A 5,000-word reply streamed into it was whole {late:.2f} s after its last word was due."
    )
    print(f"The longest main-thread task: {f'{longest:.0f} ms' if longest else 'under 50 ms'}.")


def main() -> None:
    with sync_playwright() as playwright, rig.provider() as url:
        browser = playwright.chromium.launch(
            executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"),
            # Chainlit's page asks other hosts for fonts. They are left out, in its favour.
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        print("| Server | Start, s | First page, kB | Until typing, ms |\n|---|--:|--:|--:|")
        for name in ("chainlit", "glassdesk"):
            with rig.glassdesk(url, 1) if name == "glassdesk" else rig.peer(name, url) as server:
                size, ready = first_load(browser, name, server.url)
                print(f"| {name} | {server.start_seconds:.2f} | {size / 1000:.0f} | {ready:.0f} |")
                if name == "glassdesk":
                    long_chats(browser, server)


if __name__ == "__main__":
    write_chat(int(sys.argv[1])) if sys.argv[1:] else main()
