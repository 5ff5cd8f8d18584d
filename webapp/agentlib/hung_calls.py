"""Counts the threads of calls that were given up on and have not returned, as none can be ended."""

import threading

MAX_HUNG_CALLS = 32  # Of one tool, for one person, so that nobody else loses the tool.


class HungCalls:
    def __init__(self) -> None:
        self._threads: dict[tuple[int | None, str], list[threading.Thread]] = {}
        self._lock = threading.Lock()

    def add(self, owner_id: int | None, tool: str, thread: threading.Thread) -> None:
        with self._lock:
            left = {key: [t for t in old if t.is_alive()] for key, old in self._threads.items()}
            left.setdefault((owner_id, tool), []).append(thread)
            self._threads = {key: threads for key, threads in left.items() if threads}

    def too_many(self, owner_id: int | None, tool: str) -> bool:
        threads = self._threads.get((owner_id, tool), ())
        return sum(thread.is_alive() for thread in threads) >= MAX_HUNG_CALLS


hung_calls = HungCalls()
