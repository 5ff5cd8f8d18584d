"""Many chats at once. A reply is 300 tokens at 50 a second, and all are asked within a second."""

import json
import sqlite3
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from benchmarks import rig
from benchmarks.table import Row

RUNS = 3  # Of which the median counts.
LADDER = (10, 25, 50, 75, 100, 125, 150, 175, 200, 225, 250, 300, 400, 500)
FIRST_TOKEN_MS, LAG_MS = 1000, 250
Result = dict[str, Any]


def load(server: rig.Running, chats: int, tokens: int = 300, rate: int = 50) -> Result:
    options = {"adapter": server.adapter, "url": server.url, "pid": server.pid, "chats": chats}
    options |= {"tokens": tokens, "rate": rate, "timeout": 120}
    flags = [f"--{name}={value}" for name, value in options.items()]
    command = [sys.executable, "-B", str(rig.HARNESS / "chat_load.py"), *flags]
    before = stored_replies(server)
    found = json.loads(subprocess.check_output(command))
    print(server.name, json.dumps(found), file=sys.stderr)
    intact = found["completed"] - found["corrupt"]
    if server.name == "Glassdesk" and stored_replies(server) - before < intact:
        sys.exit("Glassdesk showed replies that it did not store.")
    return {
        "intact": intact,
        "cpu": found["server_cpu_ms_per_1k_tokens"],
        "first": found["first_token_ms"]["p95"],
        "lag": found["lag_ms"]["p95"],
    }


def stored_replies(server: rig.Running) -> int:
    if server.name != "Glassdesk":
        return 0
    whole = "SELECT count(*) FROM agent_messages WHERE role = 'assistant' AND content LIKE '%END'"
    with closing(sqlite3.connect(server.data / "glassdesk.db")) as database:
        return int(database.execute(whole).fetchone()[0])


def typical(server: rig.Running, chats: int, **reply: int) -> Result:
    runs = [load(server, chats, **reply) for _ in range(RUNS)]
    medians = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    return medians | {"intact": min(run["intact"] for run in runs)}


def most_chats(server: rig.Running, known: dict[Any, Result]) -> int:
    """The last step of the ladder that it holds, climbing from the best one known."""

    def holds(chats: int) -> bool:
        found = known.get(chats) or load(server, chats)
        quick = found["first"] < FIRST_TOKEN_MS and found["lag"] < LAG_MS
        return quick and found["intact"] == chats

    most = max((chats for chats in (50, 200) if holds(chats)), default=0)
    for chats in (step for step in LADDER if step > most):
        if not holds(chats):
            break
        most = chats
    return most


def measure(server: rig.Running) -> dict[Any, Any]:
    load(server, 10, 100)  # The first run after a start is cold.
    found: dict[Any, Any] = {"long": typical(server, 1, tokens=4000, rate=400)}
    found |= {chats: typical(server, chats) for chats in (50, 200)}
    found["most"] = most_chats(server, found)
    if server.name == "Glassdesk":
        found[500] = load(server, 500)
    return found


def rows() -> Iterator[Row]:
    peers = {}
    with rig.provider() as url:
        with rig.glassdesk(url, max(LADDER)) as server:
            ours = measure(server)
        for name in ("Chainlit", "Open WebUI"):
            with rig.peer(name, url) as server:
                peers[name] = measure(server)

    def row(work: str, size: object, key: str, goal: str, *only: str) -> Row:
        theirs = {name: peers[name][size][key] for name in only or peers}
        return Row(work, ours[size][key], theirs, goal)

    yield row("Server CPU per 1,000 tokens, 50 chats, ms", 50, "cpu", "1/3")
    yield row("The same, 200 chats", 200, "cpu", "1/2")
    yield row("The same, one 4,000-token reply at 400 a second", "long", "cpu", "1/3")
    yield row("First token p95, 50 chats, ms", 50, "first", "1/4")
    yield row("The same, 200 chats", 200, "first", "1/2")
    yield row("Token lag p95, 200 chats, ms", 200, "lag", "1/20", "Chainlit")
    yield row("The same", 200, "lag", "1", "Open WebUI")
    most = {name: found["most"] for name, found in peers.items()}
    yield Row("Most chats held: first token under 1 s, lag under 250 ms", ours["most"], most, "≥3")
    for chats in (50, 200, 500):
        intact, work = ours[chats]["intact"], f"Of {chats} replies, complete, intact and stored"
        yield Row(work, intact, goal="all", met=intact == chats)
