"""Times import, export and search: python benchmarks/your_data.py CHATS

Each chat has 20 messages of words drawn by Zipf's law: 20 in a question and 150 in a reply.
"""

import itertools
import json
import os
import random
import resource
import statistics
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

from webapp.app import create_app
from webapp.reports.chat_search import search_chats
from webapp.storage import AgentContext, User
from webapp.storage.database import database
from webapp.storage.search_index import purge_deleted
from webapp.transfer.archive import archive_of
from webapp.transfer.importing import Import
from webapp.web.downloads import csv_bytes

chance = random.Random(1)
WORDS = [
    "".join(chance.choices("etaoinshrdlucmfwyp", k=chance.randint(3, 9))) for _ in range(30_000)
]
WORDS[0] = "the"
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def words(count):
    return " ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=count))


def conversation(number):
    mapping, parent = {}, None
    for n in range(20):
        text = words(150) + " — 北京" if n % 2 else words(20)
        message = {
            "author": {"role": "assistant" if n % 2 else "user"},
            "create_time": 1_700_000_000 + number * 100 + n,
            "content": {"content_type": "text", "parts": [text]},
        }
        key = str(uuid.UUID(int=chance.getrandbits(128)))
        mapping[key], parent = {"id": key, "parent": parent, "message": message}, key
    return {"id": f"chat-{number}", "title": words(4), "mapping": mapping, "current_node": parent}


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def with_writes_alongside(name, work):
    waits, finished = [], threading.Event()

    def write():
        while not finished.wait(0.02):
            waits.append(timed(lambda: database().write(lambda connection: None)))

    (writer := threading.Thread(target=write)).start()
    seconds = timed(work)
    finished.set()
    writer.join()
    print(f"{name}: {seconds:.2f} s; longest wait to write {max(waits, default=0) * 1000:.0f} ms")


def main(directory, chats):
    os.environ["GLASSDESK_DATA"] = str(directory / "data")
    registry = create_app().extensions["runtime"].registry
    user, export = User.create("reader"), directory / "conversations.json"
    with export.open("w") as file:
        for number in range(chats):
            file.write(("," if number else "[") + json.dumps(conversation(number)))
        file.write("]")
    print(f"{chats * 20:,} messages, {export.stat().st_size / 1e6:.0f} MB")

    def bring_in():
        with export.open("rb") as file:
            report = Import(user, registry.agents, registry.default, "").run(file, export.name)
        assert report.new_chats + report.known_chats == chats, report

    with_writes_alongside("import", bring_in)
    with_writes_alongside("import again", bring_in)
    with_writes_alongside("archive", lambda: sum(map(len, archive_of(user, csv_bytes))))
    for query in ("the", WORDS[3], WORDS[-1], f'"the {WORDS[1]}"', "北京", "absent", ""):
        times = [timed(lambda q=query: search_chats(user.id, q)) for _ in range(5)]
        print(f"search {query!r}: {statistics.median(times) * 1000:.1f} ms")
    AgentContext.select().first().delete()
    with_writes_alongside("purge", lambda: list(purge_deleted()))
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]))
