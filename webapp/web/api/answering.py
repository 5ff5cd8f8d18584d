"""Runs a request's turn on a thread of its own, while the request's thread watches the client."""

import logging
import queue
import select
import socket
import threading
from collections.abc import Generator
from typing import Any

from webapp.agentlib import (
    GenerationFinished,
    GenerationStarted,
    Prompt,
    StopSignal,
    TextDelta,
    ToolFinished,
    ToolStarted,
    TurnFinished,
    TurnNotice,
)
from webapp.agentlib.events import Event
from webapp.providers.text import dump_json
from webapp.web.api.errors import FAILED_DEPENDENCY, ApiError, turn_failure

log = logging.getLogger(__name__)
_LOOK_EVERY_SECONDS = 0.2
_BETWEEN_STEPS = "\n\n"


class Answer:
    """Its attributes are final once `pieces` has ended."""

    def __init__(self, prompt: Prompt[Any], client: socket.socket | None) -> None:
        self._prompt, self._client = prompt, client
        self._news: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._wrote = self._new_step = False
        self.stop = StopSignal()
        self.run_id = 0
        self.tool_ran = False
        self.finish_reason = "stop"
        self.notices: list[str] = []
        self.failure: ApiError | None = None

    def pieces(self) -> Generator[str]:
        """The new text, or "" now and then while there is none. Closing it stops the turn."""
        threading.Thread(target=self._work, name="turn", daemon=True).start()
        ended = False
        try:
            while not ended:
                try:
                    news = [self._news.get(timeout=_LOOK_EVERY_SECONDS)]
                except queue.Empty:
                    news = [""]
                while not self._news.empty():
                    news.append(self._news.get())
                ended = news[-1] is None
                if not ended and _has_left(self._client):
                    self.stop.set()
                if (text := "".join(filter(None, news))) or not ended:
                    yield text
        finally:
            if not ended:
                self.stop.set()

    def _work(self) -> None:
        try:
            for event in self._prompt.stream(stop=self.stop):
                self._take(event)
        except BaseException as error:
            self.failure = turn_failure(error, tool_ran=self.tool_ran)
            if not self.run_id:  # Otherwise the turn has stored its own failure.
                log.error("An API request's turn could not start", exc_info=error)
        finally:
            self._news.put(None)

    def _take(self, event: Event) -> None:
        self.run_id = event.run_id
        match event:
            case TextDelta(text=text) if not self._prompt.plan.output:
                self._news.put(_BETWEEN_STEPS + text if self._new_step else text)
                self._wrote, self._new_step = True, False
            case GenerationStarted():
                self._new_step = self._wrote
            case GenerationFinished(completion=reply):
                self.finish_reason = "length" if reply.cut_short else "stop"
            case ToolStarted():
                self.tool_ran = True
            case ToolFinished(status="denied"):
                self.notices.append(f"{event.name}: {event.result['error']}")
            case TurnNotice():
                self.notices.append(event.text)
            case TurnFinished(reply=reply) if reply.status != "complete":
                self.failure = ApiError("The turn was stopped.", FAILED_DEPENDENCY, "cancelled")
            case TurnFinished(reply=reply) if self._prompt.plan.output:
                # Held back until now, since a reply that does not fit is asked for again.
                self._news.put(dump_json(reply.output.model_dump(mode="json")).decode())


def _has_left(client: socket.socket | None) -> bool:
    """WSGI tells of a closed connection only by failing a write, and a silent turn makes none."""
    if client is None:
        return False
    try:
        watch = select.poll()
        watch.register(client, select.POLLIN)
        return bool(watch.poll(0)) and not socket.socket.recv(client, 1, socket.MSG_PEEK)
    except OSError, ValueError:
        return True
