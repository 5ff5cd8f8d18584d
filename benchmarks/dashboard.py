"""The dashboard's pages in a real browser, beside Phoenix's on as many spans.

A time runs from asking for the page to the end of the first frame that shows its data, by the
page's own clock. Each is the median of several loads, after one that fills the browser's cache.

python -m benchmarks.dashboard GENERATIONS times more of our pages at that size, and an export.
"""

import sqlite3
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote

from playwright.sync_api import Browser, Page

from benchmarks import phoenix_rig, rig
from benchmarks.adapter import PASSWORD
from benchmarks.table import HEADER, Row

ADMIN = "bench-admin"
LOADS = 7
WORD = "Kathmandu"  # In about one sample turn in thirty.
HELPERS = """
const all = (selector) => [...document.querySelectorAll(selector)];
const says = (selector, text) => all(selector).some((node) => node.textContent.includes(text));
"""
WATCH = """(function watch() {
    if (%s) setTimeout(() => (window.shownAt = performance.now()));
    else requestAnimationFrame(watch);
})()"""
PRESS_MS = 80  # From the button going down to its coming up, which is the click.
CLICKED = "addEventListener('mouseup', (up) => (window.clickedAt = up.timeStamp), true)"
LOADED = "document.readyState !== 'loading'"
OTHER_PAGES = {  # Under the page of Phoenix's that is most like them.
    "Trace list": (
        *("/generations", "/contexts", "/tools/calls", "/traces?sort=-cost", "/traces?model=none"),
        *("/generations?status=failed&sort=-duration", "/tools/calls?agent=none"),
        *("/contexts?sort=-cost", "/contexts?sort=cost"),
    ),
    "Costs": (
        *("/costs?q=the", f"/costs?q={WORD}", "/costs?q=find_order", "/costs?range=30d&q=the"),
        *("/costs?user=sample-sales&q=the", "/costs?by=user&tz=Asia/Kathmandu", "/tools"),
        *("/agents", "/overview", "/overview?range=all", "/overview?range=all&q=the"),
    ),
    "Search": ("/traces?q=the", "/traces?q=the&sort=-cost", "/traces?q=zzzz", "/contexts?q=the"),
}


@dataclass(frozen=True)
class Visit:
    url: str
    shown: str  # JavaScript that is true once the data is on the page.
    click: str | None = None  # Time from a click on this, not from the page's load.


def drawn(selector: str) -> str:
    return f"{LOADED} && all({selector!r}).length"


def glassdesk_visits(url: str, trace_id: str) -> dict[str, Visit]:
    return {
        "Trace list": Visit(f"{url}/traces", drawn("[data-trace]")),
        "Costs": Visit(f"{url}/costs", drawn(".plot rect.s1")),
        "One trace": Visit(f"{url}/traces/{trace_id}", drawn(".step")),
        "One trace, from the list": Visit(f"{url}/traces", drawn("#drawer .step"), "[data-trace]"),
        "Search": Visit(f"{url}/traces?q={WORD}", drawn("[data-trace]")),
    }


def phoenix_visits(project: str, trace_id: str) -> dict[str, Visit]:
    start, end = (datetime.now(UTC) + timedelta(days) for days in (-91, 1))
    during = f"timeRangeStart={start:%Y-%m-%dT%H:00:00Z}&timeRangeEnd={end:%Y-%m-%dT%H:00:00Z}"
    link, search = "tbody tr a[href*='/traces/']", quote(f"'{WORD}' in input.value")
    charted = (
        "['Estimated cost in USD', 'Models ranked by estimated cost'].every((title) => "
        "all('[data-testid=chart-panel]').some((panel) => panel.textContent.includes(title) "
        "&& panel.querySelector('.recharts-bar-rectangle')))"
    )
    tree = drawn("[data-testid=trace-tree]")
    return {
        "Trace list": Visit(f"{project}/traces?{during}", drawn(link)),
        "Costs": Visit(f"{project}/metrics?{during}", charted),
        # With a time range in its address, it shows only the list.
        "One trace": Visit(f"{project}/traces/{trace_id}", tree),
        "One trace, from the list": Visit(f"{project}/traces?{during}", tree, link),
        "Search": Visit(
            f"{project}/spans?{during}&spanFilterCondition={search}", f"says('tbody tr', {WORD!r})"
        ),
    }


def timed(page: Page, visit: Visit) -> float:
    """Milliseconds, in a tab of the same browser profile as `page`."""
    tab, watch, times = page.context.new_page(), HELPERS + WATCH % visit.shown, []
    if not visit.click:
        tab.add_init_script(watch)
    for _ in range(LOADS + 1):
        tab.goto("about:blank")
        tab.goto(visit.url, wait_until="commit")
        if visit.click:
            tab.wait_for_selector(visit.click)
            tab.wait_for_load_state("networkidle")
            tab.evaluate(f"() => {{ {watch}; {CLICKED} }}")
            tab.locator(visit.click).first.click(delay=PRESS_MS)
        tab.wait_for_function("() => window.shownAt", polling=50)
        times.append(tab.evaluate("shownAt - (window.clickedAt ?? 0)"))
        tab.wait_for_load_state("networkidle")  # What it still asks for must not slow the next.
    tab.close()
    return float(statistics.median(times[1:]))


@contextmanager
def glassdesk(data: Path, generations: int) -> Iterator[rig.Running]:
    """No model is called, so the provider's address is the server's own."""
    port = rig.free_port()
    env = rig.glassdesk_environment(data, f"http://127.0.0.1:{port}/v1")
    if not (data / "glassdesk.db").exists():
        fill = [rig.program(), "sample-data", "--generations", str(generations)]
        subprocess.run(fill, env=env, cwd=data, check=True)
    if not ask(data, f"SELECT count(*) FROM users WHERE name = '{ADMIN}'"):
        add = [rig.program(), "users", "add", ADMIN, "--admin", "--password-stdin"]
        subprocess.run(add, input=PASSWORD.encode(), env=env, cwd=data, check=True)
    with rig.serving([rig.program(), "serve", "--port", port], port, "/login", data, env) as up:
        yield up


def ask(data: Path, query: str) -> object:
    with closing(sqlite3.connect(data / "glassdesk.db")) as database:
        return database.execute(query).fetchone()[0]


def signed_in(browser: Browser, url: str) -> Page:
    context = browser.new_context(viewport={"width": 1440, "height": 1000})
    context.set_default_timeout(120_000)
    page = context.new_page()
    page.goto(f"{url}/login")
    page.fill("[name=username]", ADMIN)
    page.fill("[name=password]", PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_selector("#sidebar")
    page.goto("about:blank")
    return page


def export(page: Page, server: rig.Running) -> str:
    """Reads every generation as CSV, watching the memory of the server's processes."""
    cookie = "; ".join(f"{c['name']}={c['value']}" for c in page.context.cookies(server.url))
    asked = urllib.request.Request(f"{server.url}/generations.csv", headers={"Cookie": cookie})
    sizes, rows, began = [server.memory_mib()], -1, time.monotonic()
    with urllib.request.urlopen(asked) as response:
        while chunk := response.read(2**20):
            rows += chunk.count(b"\n")
            sizes.append(server.memory_mib())
    grown, seconds = max(sizes) - sizes[0], time.monotonic() - began
    return f"Exported {rows:,} rows in {seconds:.1f} s. The server grew by {grown:.0f} MB."


@contextmanager
def filled(generations: int) -> Iterator[tuple[rig.Running, str]]:
    """With a trace's id. The sample is kept, since Phoenix takes many minutes to store its copy."""
    (data := rig.PEERS / f"sample-{generations}").mkdir(parents=True, exist_ok=True)
    with glassdesk(data, generations) as ours:
        busy = "SELECT trace_id FROM agent_runs WHERE generation_count > 2 ORDER BY id DESC"
        yield ours, str(ask(data, busy))


@contextmanager
def side_by_side() -> Iterator[tuple[Page, dict[str, Visit], dict[str, Visit]]]:
    """A signed-in page, and what it can visit in each product at 100,000 generations."""
    with (
        filled(100_000) as (ours, trace_id),
        phoenix_rig.serving(ours.data / "phoenix") as phoenix,
        rig.chromium() as browser,
    ):
        project = phoenix.url + phoenix_rig.fill(phoenix, ours.data / "glassdesk.db")
        visits = glassdesk_visits(ours.url, trace_id), phoenix_visits(project, trace_id)
        yield signed_in(browser, ours.url), *visits


def rows() -> Iterator[Row]:
    with side_by_side() as (page, ours, theirs):
        for name, visit in ours.items():
            peer = {"Phoenix": timed(page, theirs[name])}
            yield Row(f"{name}, at 100,000 generations, ms", timed(page, visit), peer, "1/10")


def main(generations: int) -> None:
    with side_by_side() as (page, small, theirs), filled(generations) as (ours, trace_id):
        assert page.context.browser
        large = signed_in(page.context.browser, ours.url)
        print(HEADER)
        for name, visit in glassdesk_visits(ours.url, trace_id).items():
            peer, time_taken = {"Phoenix": timed(page, theirs[name])}, timed(large, visit)
            print(Row(f"{name}, ms", time_taken, peer, "1/3"), flush=True)
            if name in ("Trace list", "Search"):
                print(Row("The same", time_taken, {"Ours": timed(page, small[name])}, "2"))
            for path in OTHER_PAGES.get(name, ()):
                other = Visit(ours.url + path, drawn("#report :is(.card, .empty)"))
                print(Row(f"`{path}`", timed(large, other), peer, "1/3"), flush=True)
        print(export(large, ours))


if __name__ == "__main__":
    main(int(sys.argv[1]))
