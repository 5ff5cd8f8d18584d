"""Times the API against a model that answers at once: `python -m benchmarks.api`."""

import os
import statistics
import tempfile
import time

import httpx2

from tests.support.mock_provider import MockProvider
from tests.support.server import Served, glassdesk

SIZES = {1: 100, 100: 40, 1000: 20, 10_000: 5}  # Messages in a request, and how often it is sent.


def history(size):
    roles = ("user", "assistant")
    said = [{"role": roles[n % 2], "content": f"Message {n} on lamps."} for n in range(size - 1)]
    return [*said, {"role": "user", "content": "Hi"}]


def median_ms(http, url, body, times):
    taken = []
    for _ in range(times + 1):
        began = time.perf_counter()
        http.post(url, json=body).raise_for_status()
        taken.append(time.perf_counter() - began)
    return f"{statistics.median(taken[1:]) * 1000:.0f}"


def main():
    with tempfile.TemporaryDirectory() as directory, MockProvider() as model:
        os.chdir(directory)
        os.environ.update(
            GLASSDESK_DATA=directory,
            GLASSDESK_MODEL="openai/gpt-4o-mini",
            OPENAI_BASE_URL=model.url,
            OPENAI_API_KEY="sk-benchmark",
        )
        glassdesk("users", "add", "bench", "--password-stdin", stdin="a long password")
        key = {"Authorization": f"Bearer {glassdesk('keys', 'create', 'bench').stdout.strip()}"}
        with Served() as server, httpx2.Client(headers=key, trust_env=False, timeout=60) as http:
            print("messages\twhole\tstreamed\tthe model alone (median ms)")
            ours, theirs = f"{server.url}/v1/chat/completions", f"{model.url}/chat/completions"
            for size, times in SIZES.items():
                body = {"model": "assistant", "messages": history(size)}
                ways = ((ours, body), (ours, body | {"stream": True}), (theirs, body))
                print(size, *(median_ms(http, *way, times) for way in ways), sep="\t")


if __name__ == "__main__":
    main()
