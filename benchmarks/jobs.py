"""Each other thing that people do, at its usual size and at ten times that.

python -m benchmarks.jobs

Everything goes through HTTP or a command, against a mock that answers at once. Meanwhile someone
else chats without a pause, and their longest wait for a first or later token is noted for each job.
"""

import re
import sqlite3
import statistics
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import closing

from benchmarks import inputs, rig
from benchmarks.adapter import PASSWORD
from benchmarks.table import figure
from tests.support.server import Listener, Regular

QUICK = "pace 1 0\nsay Done."


class Person(Regular):
    def __init__(self, server, name):
        super().__init__(server.url, name, PASSWORD)
        self.timeout, self.server, self.name = 600, server, name
        self.listener = Listener(server.url, self.cookies["glassdesk"])

    def read(self, path):
        return self.get(path).raise_for_status()

    def send_form(self, path, files=None, **fields):
        sent = self.post(path, data=fields, files=files)
        assert sent.status_code == 303, sent.text
        return sent.headers["Location"]

    def events(self):
        """Those of a turn, up to its end."""
        for _, event in self.listener.stream(600):
            yield event
            assert event.get("status") != "failed", event
            if event.get("status") == "complete":
                return

    def ask(self, message, agent="assistant", chat=None, files=None):
        path = f"{chat}/turns" if chat else "/chats"
        chat = self.send_form(path, files, agent=agent, message=message)
        self.turn = list(self.events())[-1]["turn_id"]
        return chat

    def reconnect(self):
        """Other jobs leave the server's pings unanswered, and their events unread."""
        self.listener.socket.close()
        self.listener = Listener(self.server.url, self.cookies["glassdesk"])

    def stored(self, query):
        with closing(sqlite3.connect(self.server.data / "glassdesk.db")) as database:
            return database.execute(query).fetchone()[0]

    def wait_until(self, query):
        while not self.stored(query):
            time.sleep(0.005)


class Bystander(threading.Thread):
    def __init__(self, person):
        super().__init__(daemon=True)
        self.person, self.lags, self.leaving = person, [], False

    def run(self):
        while not self.leaving:
            asked = time.monotonic()
            self.person.send_form("/chats", message="pace 21 90")
            for event in self.person.events():
                if asked and event.get("text"):
                    self.lags.append((time.monotonic() - asked) * 1000)
                    asked = None
                for stamp in re.findall(r"\bt(\d+) ", event.get("text", "")):
                    self.lags.append(time.monotonic() * 1000 - int(stamp) / 1000)


def jobs(me, command, scale):
    """Yields a name with the usual size, how often to repeat the work, and the work."""

    def bring_in(export):
        me.send_form("/data/import", {"file": ("conversations.json", export)})

    export = inputs.chatgpt_export(500 * scale)
    yield "Import 500 chats of 20 messages (9 MB)", 1, lambda: bring_in(export)
    yield "Import them again", 1, lambda: bring_in(export)
    yield "Open the start page among them", 5, lambda: me.read("/")
    queries = {"a common word": "the", "a rare word": inputs.WORDS[-1], "Chinese": "北京"}
    for name, query in queries.items():
        yield f"Search them for {name}", 5, lambda query=query: me.read(f"/search?q={query}")
    yield "Download them as an archive", 1, lambda: me.read("/data/archive.zip")
    yield "`glassdesk backup`", 1, lambda: command("backup", f"backup-{scale}")

    bring_in(inputs.chatgpt_export(1, 1000 * scale))
    chat = f"/chats/{me.stored('SELECT max(id) FROM agent_contexts WHERE message_count >= 1000')}"
    yield "Open a chat of 1,000 messages", 5, lambda: me.read(chat)
    for kind in ("json", "md", "csv"):
        yield f"Export it as `.{kind}`", 3, lambda kind=kind: me.read(f"{chat}/export.{kind}")
    me.ask(QUICK, chat=chat)  # What the model's window cannot hold is summarised once.
    yield "Take a turn in it", 5, lambda: me.ask(QUICK, chat=chat)

    def replay():
        run = me.send_form(f"/turns/{me.turn}/replay").rpartition("/")[2]
        me.wait_until(f"SELECT finished_at FROM agent_runs WHERE id = {run}")
        me.read(f"/replays/{run}")

    yield "Replay that turn", 3, replay
    yield "Read its transcript in the dashboard", 3, lambda: me.read(f"/contexts/{chat[7:]}")
    leaf = me.stored(f"SELECT leaf_id FROM agent_contexts WHERE id = {chat[7:]}")
    yield "Fork it", 3, lambda: me.send_form(f"{chat}/messages/{leaf}/fork")
    yield "Delete it", 1, lambda: me.send_form(f"{chat}/delete")

    call = f'call look_up_7 {{"name": "lamp"}}\n{QUICK}'
    yield "A turn with 50 tools on offer", 5, lambda: me.ask(call, f"tools{50 * scale}")
    bulk = f'call read_rows {{"count": {18_000 * scale}}}\n{QUICK}'
    yield "A turn with a 2 MB tool result", 3, lambda: me.ask(bulk, "bulk")
    run = f"FROM agent_runs WHERE id = {me.turn}"
    yield "Open its chat", 3, lambda: me.read(f"/chats/{me.stored(f'SELECT context_id {run}')}")
    yield "Open its trace", 3, lambda: me.read(f"/traces/{me.stored(f'SELECT trace_id {run}')}")
    shapes = {
        "paragraphs": lambda: f"{inputs.words(9)} **bold**.\\n\\n",
        "one list": lambda: f"- {inputs.words(8)} **bold**\\n",
    }
    for shape, line in shapes.items():
        reply = "pace 1 2000\nsay " + "".join(line() for _ in range(100 * scale))
        yield f"1,000 words of {shape}, sent in 0.5 s", 1, lambda reply=reply: me.ask(reply)

    for name, file in {
        "a PDF of 20 pages": ("report.pdf", inputs.pdf(20 * scale)),
        "a Word file of 20 pages": ("report.docx", inputs.word(20 * scale)),
        "a CSV file of 15,000 rows": ("rows.csv", inputs.csv(15_000 * scale)),
    }.items():
        yield f"A turn with {name}", 3, lambda file=file: me.ask(QUICK, files={"files": file})

    key = {"Authorization": f"Bearer {command('keys', 'create', me.name).strip()}"}
    roles = ("user", "assistant")
    said = [{"role": roles[n % 2], "content": inputs.words(30)} for n in range(100 * scale)]
    for stream in (False, True):
        body = {"model": "assistant", "stream": stream}
        body["messages"] = [*said, {"role": "user", "content": QUICK}]
        yield (
            "The same, streamed" if stream else "An API call with 100 messages",
            5,
            lambda b=body: me.post("/v1/chat/completions", json=b, headers=key).raise_for_status(),
        )

    (cases := me.server.data / "cases.json").write_bytes(inputs.test_set(100 * scale))
    test_set = me.send_form("/sets/import", {"file": ("cases.json", cases.read_bytes())})

    def run_set():
        me.send_form(f"{test_set}/run")
        me.wait_until("SELECT finished_at FROM eval_runs ORDER BY id DESC")

    yield "Run a test set of 100 cases", 1, run_set
    yield "Open its grid", 3, lambda: me.read(test_set)
    yield "Run it with `glassdesk eval`", 1, lambda: command("eval", cases)

    if scale == 1:
        for words in (["--help"], ["users", "list"], ["init"], ["ask", "assistant", QUICK]):
            yield f"`glassdesk {words[0]}`", 3, lambda words=words: command(*words)
        importing = [sys.executable, "-c", "import webapp.agentlib"]
        yield "`import webapp.agentlib`", 3, lambda: subprocess.run(importing, check=True)


def main():
    times, lags = defaultdict(list), defaultdict(list)
    with rig.provider() as url, rig.glassdesk(url, 3, inputs.AGENTS) as server:
        env = rig.glassdesk_environment(server.data, url)

        def command(*words):
            return subprocess.check_output(
                [rig.program(), *words], env=env, cwd=server.data, text=True, stderr=subprocess.PIPE
            )

        (bystander := Bystander(Person(server, "user0"))).start()
        time.sleep(5)
        for scale, name in ((1, "user1"), (10, "user2")):
            for job, repeats, work in jobs(me := Person(server, name), command, scale):
                me.reconnect()
                time.sleep(0.3)
                seen, taken = len(bystander.lags), []
                for _ in range(repeats):
                    began = time.perf_counter()
                    work()
                    taken.append((time.perf_counter() - began) * 1000)
                time.sleep(0.25)
                times[job].append(figure(statistics.median(taken)))
                lags[job] += bystander.lags[seen:]
                print(job, times[job], figure(max(lags[job])), file=sys.stderr)
        bystander.leaving = True
        bystander.join()
    print("| Job | ms | At ten times the size | Longest wait in another chat |\n|---|--:|--:|--:|")
    for job, (usual, *large) in times.items():
        print(f"| {job} | {usual} | {''.join(large)} | {figure(max(lags[job]))} |")


if __name__ == "__main__":
    main()
