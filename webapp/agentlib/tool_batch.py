"""Runs the calls of one step side by side, and reports on them from the turn's own thread."""

import contextvars
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence

from webapp.agentlib.events import Event, ToolProgress
from webapp.agentlib.journal import Journal
from webapp.agentlib.running import RunningCall
from webapp.agentlib.stopping import Stopped
from webapp.agentlib.tool_calls import Invocation, status_line
from webapp.agentlib.tool_execution import Outcome, execute, failure
from webapp.providers.exchange import Json

MAX_PARALLEL_CALLS = 16
KEPT_PROGRESS_LINES = 50
STOPPED = failure("Cancelled: the turn was stopped before this call finished.", "cancelled")


class ToolBatch:
    def __init__(self, journal: Journal, invocations: Sequence[Invocation]) -> None:
        self._journal = journal
        self._queued = deque(invocations)
        self._running: dict[Invocation, RunningCall | None] = {}
        self._inbox: queue.SimpleQueue[tuple[Invocation, Outcome | None] | None] = (
            queue.SimpleQueue()
        )
        # A tool that reports faster than anyone can read loses its oldest lines, not our memory.
        self._lines = {call: deque[Json](maxlen=KEPT_PROGRESS_LINES) for call in invocations}

    def run(self) -> Iterator[Event]:
        """However this ends, every call has an answer. The last one awaits the next commit."""
        try:
            with self._journal.stop.calling(lambda: self._inbox.put(None)):
                while self._queued or self._running:
                    yield from self._start_more()
                    if self._running:
                        yield from self._await_one()
        finally:
            while not self._inbox.empty():  # Work that is done is kept, even after a stop.
                if (item := self._inbox.get()) and item[1] and item[0] in self._running:
                    self._finish(item[0], item[1])
            for invocation in [*self._running, *self._queued]:
                self._finish(invocation, STOPPED)

    def _start_more(self) -> Iterator[Event]:
        if self._journal.stop.is_set():
            raise Stopped
        starting = []
        while self._queued and len(self._running) < MAX_PARALLEL_CALLS:
            invocation = self._queued.popleft()
            invocation.start()
            if invocation.refusal:
                invocation.finish(invocation.refusal)
            else:
                self._running[invocation] = None
                starting.append(invocation)
        if self._running:
            shown = {i.call.id: list(i.progress) for i in self._running if i.progress}
            yield from self._journal.commit(progress=shown)
        for invocation in starting:
            if self._journal.stop.is_set():
                raise Stopped
            self._launch(invocation)

    def _launch(self, invocation: Invocation) -> None:
        lines, tool = self._lines[invocation], invocation.tool
        assert tool is not None

        def report(text: str, nested: bool) -> None:
            lines.append({"text": status_line(text), "nested": nested})
            if self._inbox.empty():
                self._inbox.put((invocation, None))

        def work() -> None:
            self._inbox.put(
                (invocation, execute(invocation.agent, tool, invocation.arguments, call))
            )

        call = RunningCall(tool.name, self._journal, invocation.span_id, report)
        self._running[invocation], invocation.started = call, time.monotonic()
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=[work], name=tool.name, daemon=True).start()

    def _await_one(self) -> Iterator[Event]:
        while True:
            first = min(self._running, key=_deadline)
            try:
                item = self._inbox.get(timeout=max(0, _deadline(first) - time.monotonic()))
            except queue.Empty:
                item = first, failure(f"Timed out after {_timeout(first):g} seconds.")
            if item is None:
                raise Stopped
            if item[1] is None and time.monotonic() > _deadline(first):
                item = first, failure(f"Timed out after {_timeout(first):g} seconds.")
            invocation, outcome = item
            finished = outcome is not None and invocation in self._running
            try:
                yield from self._progress()
            finally:
                if outcome and finished:
                    self._finish(invocation, outcome)
            if finished:
                return

    def _progress(self) -> Iterator[Event]:
        for invocation in self._running:
            lines, call = self._lines[invocation], invocation.call
            for _ in range(len(lines)):
                line = lines.popleft()
                invocation.progress = [*invocation.progress[1 - KEPT_PROGRESS_LINES :], line]
                shown = {**self._journal.streaming.progress, call.id: invocation.progress}
                event = ToolProgress(call.id, call.name, line["text"], line["nested"])
                yield self._journal.live(event, progress=shown)

    def _finish(self, invocation: Invocation, outcome: Outcome) -> None:
        # A thread cannot be killed. One that is given up on is told, and its result is dropped.
        if call := self._running.pop(invocation, None):
            call.stop.set()
        invocation.finish(outcome)


def _timeout(invocation: Invocation) -> float:
    return (invocation.tool and invocation.tool.marks.timeout) or invocation.agent.tool_timeout


def _deadline(invocation: Invocation) -> float:
    return invocation.started + _timeout(invocation)
