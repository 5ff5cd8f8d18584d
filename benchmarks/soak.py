"""Keeps chats going for a long time, and shows whether anything keeps growing.

python -m benchmarks.soak            two web processes, two workers, PostgreSQL and Redis
python -m benchmarks.soak --sqlite   one process on SQLite

Each chat opens a socket, takes five turns with tools and approvals, and gives way to a new one.
"""

import argparse
import random
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.installation import Person, provider_and_agent, script, servers
from tests.support.cluster import Cluster
from tests.support.server import PASSWORD, Listener
from webapp.agentlib import User

SAMPLE_SECONDS = 5
_ENDINGS = ("complete", "failed", "interrupted", "cancelled")


def endings(listener, chat_id):
    """Each state in which one of the chat's turns waits or has ended."""
    for name, state in listener.stream(120):
        is_ours = name == "turn_state" and state["chat_id"] == chat_id
        if is_ours and state["status"] in ("waiting", *_ENDINGS):
            yield state


def talk(url, name, done):
    chance, ended = random.Random(name), Counter()
    time.sleep(chance.uniform(0, 15))
    with Person(url, name) as person:
        while not done.is_set():
            with Listener(url, person.cookies["glassdesk"]) as listener:
                path = "/chats"
                for turn in range(5):
                    kind = chance.choice(["ship", "refund", None])
                    message = script(f"{name}-{turn}", kind, 100, 8)
                    sent = person.insist("POST", path, agent="depot", message=message)
                    chat = sent.headers["Location"]
                    path = f"{chat}/turns"
                    person.insist("GET", chat)
                    for state in endings(listener, int(chat.rpartition("/")[2])):
                        if state["status"] in _ENDINGS:
                            ended[state["status"]] += 1
                            break
                        person.press(state["html"], r"approvals/\d+", decision="allow")
                    if done.is_set():
                        break
    return ended


def measure(processes):
    """Summed over these processes and their children."""
    roots = [psutil.Process(process.process.pid) for process in processes]
    family = [member for root in roots for member in (root, *root.children(recursive=True))]
    return {
        "memory (MB)": sum(member.memory_info().rss for member in family) / 2**20,
        "threads": sum(member.num_threads() for member in family),
        "connections": sum(len(member.net_connections()) for member in family),
        "open files": sum(member.num_fds() for member in family),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sqlite", action="store_true")
    parser.add_argument("--chats", type=int, default=50)
    parser.add_argument("--minutes", type=float, default=20)
    options, done = parser.parse_args(), threading.Event()
    with (
        servers(not options.sqlite),
        provider_and_agent() as provider,
        Cluster(webs=1, workers=0) if options.sqlite else Cluster() as cluster,
        ThreadPoolExecutor(options.chats) as pool,
    ):
        names = [User.create(f"person{n}", PASSWORD).name for n in range(options.chats)]
        talking = [pool.submit(talk, cluster.url, name, done) for name in names]
        groups = {"web": cluster.webs} | ({"workers": cluster.workers} if cluster.workers else {})
        samples, deadline = [], time.monotonic() + options.minutes * 60
        try:
            while time.monotonic() < deadline:
                time.sleep(SAMPLE_SECONDS)
                samples.append({group: measure(members) for group, members in groups.items()})
                provider.reset()  # It keeps every request.
        finally:
            done.set()
        print("Medians of each fifth of the run:")
        size = len(samples) // 5
        for group, figures in samples[0].items():
            for name in figures:
                values = [sample[group][name] for sample in samples]
                fifths = [statistics.median(values[n * size :][:size]) for n in range(5)]
                print(f"{group:8}{name:12}", *(f"{value:7.0f}" for value in fifths), flush=True)
        print("Turns:", dict(sum((talk.result() for talk in talking), Counter())))
        print("Tracebacks in the logs:", cluster.log.count("Traceback"))


if __name__ == "__main__":
    main()
