"""Runs the calls of one step side by side, and reports on them from the turn's own thread."""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence

from webapp.agentlib.events import Event, ToolProgress
from webapp.agentlib.hung_calls import hung_calls
from webapp.agentlib.journal import Journal
from webapp.agentlib.running import RunningCall
from webapp.agentlib.stopping import Stopped
from webapp.agentlib.tool_calls import Invocation, status_line
from webapp.agentlib.tool_execution import Outcome, execute, failure
from webapp.providers.exchange import Json

MAX_PARALLEL_CALLS = 16
KEPT_PROGRESS_LINES = 50
STOPPED = failure("Cancelled: the turn was stopped before this call finished.", "cancelled")
_HUNG = failure("Not run: too many earlier calls of this tool have not returned. Try it later.")


class ToolBatch:
    def __init__(self, journal: Journal, invocations: Sequence[Invocation]) -> None:
        self._journal = journal
        self._queued = deque(invocations)
        self._running: dict[Invocation, RunningCall | None] = {}
        # Outcomes and their seconds, in the order that the tools' threads leave them.
        self._done: deque[tuple[Invocation, Outcome, float]] = deque()
        self._news = threading.Event()
        self._threads: dict[Invocation, threading.Thread] = {}
        # A tool that reports faster than anyone can read loses its oldest lines, not our memory.
        self._lines = {call: deque[Json](maxlen=KEPT_PROGRESS_LINES) for call in invocations}

    def run(self) -> Iterator[Event]:
        """However this ends, every call has an answer. The last one awaits the next commit."""
        try:
            with self._journal.stop.calling(self._news.set):
                while self._queued or self._running:
                    yield from self._start_more()
                    if self._running:
                        yield from self._await_any()
        finally:
            self._collect(len(self._done))  # Work that is done is kept, even after a stop.
            for invocation in [*self._running, *self._queued]:
                self._finish(invocation, STOPPED)

    def _start_more(self) -> Iterator[Event]:
        if self._journal.stop.is_set():
            raise Stopped
        starting = []
        while self._queued and len(self._running) < MAX_PARALLEL_CALLS:
            invocation = self._queued.popleft()
            invocation.start()
            if hung_calls.too_many(self._journal.owner_id, invocation.call.name):
                invocation.refuse(_HUNG)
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
            self._news.set()

        def work() -> None:
            outcome = execute(invocation.agent, tool, invocation.arguments, call)
            self._done.append((invocation, outcome, time.monotonic() - invocation.started))
            self._news.set()

        call = RunningCall(tool.name, self._journal, invocation.span_id, report)
        self._running[invocation], invocation.started = call, time.monotonic()
        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=[work], name=tool.name, daemon=True)
        thread.start()
        self._threads[invocation] = thread

    def _await_any(self) -> Iterator[Event]:
        """Pass on progress until some call has its answer."""
        running = len(self._running)
        while True:
            self._news.clear()
            done = len(self._done)  # Counted first, so that no last line is left behind.
            yield from self._progress()
            self._collect(done)
            if len(self._running) < running:
                return
            if self._journal.stop.is_set():
                raise Stopped
            first = min(self._running, key=_deadline)
            if (left := _deadline(first) - time.monotonic()) > 0:
                self._news.wait(left)
            elif not self._done:  # A slow reader of the stream must not make a tool late.
                self._finish(first, failure(f"Timed out after {_timeout(first):g} seconds."))
                return

    def _collect(self, count: int) -> None:
        for _ in range(count):
            invocation, outcome, seconds = self._done.popleft()
            if invocation in self._running:
                self._finish(invocation, outcome, seconds)

    def _progress(self) -> Iterator[Event]:
        for invocation in self._running:
            lines, call = self._lines[invocation], invocation.call
            for _ in range(len(lines)):
                line = lines.popleft()
                invocation.progress = [*invocation.progress[1 - KEPT_PROGRESS_LINES :], line]
                shown = {**self._journal.streaming.progress, call.id: invocation.progress}
                event = ToolProgress(call.id, call.name, line["text"], line["nested"])
                yield self._journal.live(event, progress=shown)

    def _finish(
        self, invocation: Invocation, outcome: Outcome, seconds: float | None = None
    ) -> None:
        # A thread cannot be killed. One that is given up on is told, and its result is dropped.
        if call := self._running.pop(invocation, None):
            call.stop.set()
        if (thread := self._threads.pop(invocation, None)) and seconds is None:
            hung_calls.add(self._journal.owner_id, invocation.call.name, thread)
        invocation.finish(outcome, seconds)


def _timeout(invocation: Invocation) -> float:
    return (invocation.tool and invocation.tool.marks.timeout) or invocation.agent.tool_timeout


def _deadline(invocation: Invocation) -> float:
    return invocation.started + _timeout(invocation)
