"""Breaks things while people chat, and then checks that nothing was lost or done twice.

python -m benchmarks.faults            two web processes, two workers, PostgreSQL and Redis
python -m benchmarks.faults --sqlite   one process on SQLite

The seed fixes the messages and the order of the faults. What each fault hits depends on timing.
"""

import argparse
import itertools
import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path

from playwright.sync_api import sync_playwright
from sqlalchemy.exc import SQLAlchemyError

from benchmarks.installation import Person, provider_and_agent, script, servers
from tests.support.chromium import FLAGS, system_chromium
from tests.support.cluster import Cluster
from tests.support.server import PASSWORD
from webapp.agentlib import AgentRun, User
from webapp.agentlib.journal import LEASE
from webapp.storage import AgentMessage, LedgerEntry
from webapp.storage.columns import now
from webapp.storage.database import database

STUCK_SECONDS = 150
# The turns that differ between the page and a fresh load with all its earlier pages.
COMPARE = """async () => {
  const words = (turn, parts) => [...turn.querySelectorAll(parts)].map((part) =>
    [part.dataset.toolStatus, part.textContent.replace(/\\s+/g, "")]);
  const describe = (from) => [...from.querySelectorAll(".turn")].map((turn) =>
    [turn.id, turn.dataset.status, words(turn, ".bubble, .prose, .tool, .failure, .notice")]);
  let fresh = [];
  for (let url = `${location.pathname}/turns`; url; ) {
    const loaded = new DOMParser().parseFromString(await (await fetch(url)).text(), "text/html");
    fresh = [...describe(loaded), ...fresh];
    url = loaded.querySelector(".earlier")?.dataset.url;
  }
  const shown = describe(document);
  const hasAll = !document.querySelector(".earlier");
  const [a, b] = [shown, hasAll ? fresh : fresh.slice(-shown.length)].map((all) => all.map(String));
  return [...a.filter((turn, n) => turn !== b[n]), ...b.filter((turn, n) => turn !== a[n])];
}"""


class Chat:
    """One person's chat. They approve or deny what is asked, and continue what was broken off."""

    def __init__(self, person, name, seed):
        self.person, self.name, self.random = person, name, random.Random(f"{seed} {name}")
        self.accepted, self.denied, self.url = [], set(), None
        self.send()

    def send(self):
        name = f"{self.name}-{len(self.accepted)}"
        message = script(name, self.random.choice(["ship", "refund", None]), 30, 30)
        path = f"{self.url}/turns" if self.url else "/chats"
        for _ in range(self.random.choice([1, 1, 1, 2])):  # A double click.
            sent = self.person.insist("POST", path, agent="depot", message=message, client_id=name)
            assert sent.status_code == 303, sent.text
        self.url = sent.headers["Location"]
        self.accepted.append(message)
        if self.random.random() < 0.2:
            self.denied.add(name)

    def see_through(self):
        name, deadline = self.accepted[-1].partition("\n")[0], time.monotonic() + STUCK_SECONDS
        while (turn := self.person.last_turn(self.url))[0] != "complete":
            status, html = turn
            assert time.monotonic() < deadline, f"{name} is stuck as {status}"
            if status == "waiting":
                decision = "deny" if name in self.denied else "allow"
                self.person.press(html, r"approvals/\d+", decision=decision)
            elif status in ("failed", "interrupted"):
                self.person.press(html, "retry", client_id=f"{name} {hash(html)}")
            time.sleep(0.4)

    def talk(self, enough):
        self.see_through()
        while not enough():
            self.send()
            self.see_through()


def faults_of(cluster, provider, redis, postgres, chance):
    def outage(stop, start):
        stop()
        time.sleep(chance.uniform(0, 2))
        start()

    faults = {
        "web process killed": lambda: chance.choice(cluster.webs).restart(),
        "provider streams cut": provider.cut,
        "sockets cut": cluster.front.cut,
    }
    if redis:
        faults["worker killed"] = lambda: chance.choice(cluster.workers).restart()
        faults["Redis restarted"] = lambda: outage(redis.kill, redis.start)
    if postgres:
        faults["PostgreSQL crashed"] = lambda: outage(lambda: postgres.stop(True), postgres.start)
    return faults


def hurry_leases(done):
    """End a dead worker's leases after 8 s and not 30. A live one renews them every 5 s."""
    runs = AgentRun.__table__
    while not done.wait(1):
        stale = runs.update().where(runs.c.lease_expires_at < now() + LEASE - timedelta(seconds=8))
        with suppress(SQLAlchemyError):
            database().write(lambda c, stale=stale: c.execute(stale, {"lease_expires_at": now()}))


def breaches(chats, provider, pages):
    """How often each promise was broken."""
    accepted = Counter(message for chat in chats for message in chat.accepted)
    stored = Counter(message.content for message in AgentMessage.select().where(role="user"))
    effects = Counter(Path("effects").read_text().split())
    refused = {n for c in chats for m in c.accepted if "call refund" in m for n in m.split()[:1]}
    refused &= {name for chat in chats for name in chat.denied}
    asked = {run.id: run.input_prompt for run in AgentRun.select()}
    entries = LedgerEntry.select().all()
    received = Counter(
        next(m["content"] for m in reversed(request["messages"]) if m["role"] == "user")
        for request in provider.requests
    )
    deadline = time.monotonic() + 15
    while (
        stale := [d for p in pages if (d := p.evaluate(COMPARE))]
    ) and time.monotonic() < deadline:
        time.sleep(1)
    for differences in stale:
        print(*differences, sep="\n")
    return {
        "messages missing": (accepted - stored).total(),
        "messages doubled": (stored - accepted).total(),
        "side effects repeated": effects.total() - len(effects),
        "denied calls run": len(refused & effects.keys()),
        "turns stuck": len(AgentRun.select().where(finished_at=None).all()),
        "requests not in the ledger": (
            received - Counter(asked[e.run_id] for e in entries)
        ).total(),
        "ledger rows unsettled": sum(entry.status == "pending" for entry in entries),
        "pages unlike a fresh load": len(stale),
    }


def run(browser, redis, postgres, *, seed, chats, turns, faults, hurry=False):
    """The database is open, and the environment names it and Redis, if there is one."""
    chance, done, began = random.Random(seed), threading.Event(), time.monotonic()
    with ExitStack() as stack:
        provider = stack.enter_context(provider_and_agent())
        cluster = stack.enter_context(Cluster() if redis else Cluster(webs=1, workers=0))
        names = [User.create(f"person{n}", PASSWORD).name for n in range((chats + 2) // 3)]
        people = [stack.enter_context(Person(cluster.url, name)) for name in names]
        talks = [Chat(people[n % len(people)], f"chat{n}", seed) for n in range(chats)]
        pages = []
        for chat in talks:
            context = stack.enter_context(browser.new_context(reduced_motion="reduce"))
            cookie = {"name": "glassdesk", "value": chat.person.cookies["glassdesk"]}
            context.add_cookies([cookie | {"url": cluster.url}])
            pages.append(context.new_page())
            pages[-1].goto(cluster.url + chat.url)

        def sent():
            return sum(len(chat.accepted) for chat in talks)

        def is_broken():
            return any(talk.done() for talk in talking)

        pool = stack.enter_context(ThreadPoolExecutor(chats + 1))
        stack.callback(done.set)
        calm = threading.Event()
        stack.callback(calm.set)
        talking = [pool.submit(chat.talk, calm.is_set) for chat in talks]
        if hurry:
            pool.submit(hurry_leases, done)
        kinds, dealt = faults_of(cluster, provider, redis, postgres, chance), Counter()
        rounds = (chance.sample(sorted(kinds), len(kinds)) for _ in itertools.count())
        for kind in itertools.chain.from_iterable(rounds):
            # By progress and not by the clock, or on a slow machine no turn would ever finish.
            while sent() < turns * min(1, (dealt.total() + 1) / faults) and not is_broken():
                time.sleep(0.05)
            if dealt.total() >= faults or is_broken():
                break
            time.sleep(chance.uniform(0, 1.5))
            kinds[kind]()
            dealt[kind] += 1
        calm.set()
        for talk in talking:
            talk.result()
        return {
            "seconds": round(time.monotonic() - began),
            "messages": sent(),
            "faults": dict(dealt),
            "runs": dict(Counter(run.status for run in AgentRun.select())),
            "side effects": len(Path("effects").read_text().split()),
            "provider requests": len(provider.requests),
            "ledger rows": dict(Counter(entry.cost_source for entry in LedgerEntry.select())),
            "answers with status 500": sum(person.server_errors for person in people),
            "breaches": breaches(talks, provider, pages),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sqlite", action="store_true")
    for name, default in {"seed": 1, "chats": 15, "turns": 500, "faults": 54}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = vars(parser.parse_args())
    with servers(not options.pop("sqlite")) as (redis, postgres), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=system_chromium(), args=FLAGS)
        report = run(browser, redis, postgres, **options)
        print(json.dumps(report, indent=2))
        if any(report["breaches"].values()):
            raise SystemExit("A promise was broken.")


if __name__ == "__main__":
    main()
