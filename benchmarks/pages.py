"""Start-up, idle memory, the first load of the chat page, and a very long chat."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Page

from benchmarks import phoenix_rig, rig
from benchmarks.adapter import PASSWORD
from benchmarks.table import Row

LOADS = 7
READY = {"Glassdesk": "#composer[data-ready]", "Chainlit": "#chat-input:not([disabled])"}
LONG_TASKS = """window.longest = 0; new PerformanceObserver((list) => list.getEntries().forEach(
    (task) => longest = Math.max(longest, task.duration))).observe({type: "longtask"})"""
PARAGRAPH = (
    "Some **bold** words, `code` and a [link](https://example.com) in a usual sentence. " * 4
)
SECTION = (
    f"## A heading\n\n{PARAGRAPH}\n\n- one item\n- another\n\n```python\nx = f(1, 'a')\n```\n\n"
)


def signed_in(browser: Browser, server: rig.Running) -> Any:
    page = browser.new_page()
    page.goto(f"{server.url}/login")
    page.locator("input:not([type=password], [type=hidden])").first.fill("user0")
    page.locator("input[type=password]").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_selector(READY[server.name])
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


def first_load(browser: Browser, server: rig.Running) -> tuple[float, float]:
    """Median bytes on the wire and time until typing, each time with an empty cache."""
    state, sizes, times = signed_in(browser, server), [], []
    for _ in range(LOADS):
        page, received = browser.new_page(storage_state=state), list[Any]()
        network = page.context.new_cdp_session(page)
        network.on("Network.loadingFinished", received.append)
        network.send("Network.enable")
        times.append(ready_after(page, server.url, READY[server.name]))
        page.wait_for_timeout(500)
        sizes.append(sum(event["encodedDataLength"] for event in received))
        page.close()
    return statistics.median(sizes), statistics.median(times)


def add_chat(server: rig.Running, messages: int) -> int:
    command = [sys.executable, "-m", __name__, str(messages)]
    env = rig.glassdesk_environment(server.data, "http://127.0.0.1/unused")
    env["PYTHONPATH"] = str(rig.HERE.parent)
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


def long_chats(browser: Browser, server: rig.Running) -> Iterator[Row]:
    context = browser.new_context(storage_state=signed_in(browser, server))
    opens = {}
    for messages in (10, 1000):
        url = f"{server.url}/chats/{add_chat(server, messages)}"

        def opening(url: str = url) -> float:
            with context.new_page() as page:
                return ready_after(page, url, READY[server.name])

        opens[messages] = median_of(opening)
    yield Row("A chat of 1,000 messages opens, ms", opens[1000], {"Ours with 10,": opens[10]}, "2")

    page = context.new_page()
    page.goto(url)
    reply = SECTION * (5000 // len(SECTION.split()) + 1)
    page.fill("#message", "pace 1 400\nsay " + f"{reply}THE END".replace("\n", "\\n"))
    page.wait_for_timeout(500)
    page.evaluate(LONG_TASKS)
    page.keyboard.press("Enter")
    page.wait_for_selector(".working")
    page.wait_for_selector(".working", state="detached", timeout=60_000)
    page.wait_for_timeout(500)
    longest = page.evaluate("window.longest")
    work = "Longest main-thread task as 5,000 words stream into it, ms"
    yield Row(work, longest or "under 50", goal="under 50", met=not longest)


def started(serve: Callable[[], AbstractContextManager[rig.Running]]) -> float:
    """Median seconds from the command to its first page. Each start has an empty database."""

    def once() -> float:
        with serve() as server:
            return server.start_seconds

    return median_of(once)


def idle_memory(server: rig.Running) -> float:
    time.sleep(15)  # Whatever loads in the background, such as our prices, has loaded by then.
    return server.memory_mib()


def rows() -> Iterator[Row]:
    with rig.provider() as url, rig.chromium() as browser:
        ours, theirs = partial(rig.glassdesk, url, 1), partial(rig.peer, "Chainlit", url)
        yield Row("Start to first page, s", started(ours), {"Chainlit": started(theirs)}, "1/2")
        with tempfile.TemporaryDirectory() as data, phoenix_rig.serving(Path(data)) as phoenix:
            pair = idle_memory(phoenix)
        with theirs() as server:
            pair += idle_memory(server)
            their_size, their_time = first_load(browser, server)
        with ours() as server:
            yield Row("Idle memory, MiB", idle_memory(server), {"Chainlit + Phoenix": pair}, "1/3")
            size, ready = first_load(browser, server)
            yield Row("First page, kB", size / 1000, {"Chainlit": their_size / 1000}, "1/10")
            yield Row("Until it takes typing, ms", ready, {"Chainlit": their_time}, "1/2")
            yield from long_chats(browser, server)


if __name__ == "__main__":
    write_chat(int(sys.argv[1]))
