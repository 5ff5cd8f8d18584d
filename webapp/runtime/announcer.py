"""Tells a person's open pages what has happened. The database is the truth; this is a courtesy."""

import logging
from collections.abc import Callable

from webapp.agentlib import Event, ReasoningDelta, TextDelta, ToolProgress, ToolStarted, TurnStarted
from webapp.agentlib.rooms import stream_owner, user_room
from webapp.providers.exchange import Json
from webapp.rendering.live_markdown import LiveMarkdown, difference
from webapp.rendering.turns import render_turn
from webapp.reports.transcript import read_turn
from webapp.storage import AgentRun

log = logging.getLogger(__name__)
Emit = Callable[[str, Json, str], object]  # Takes an event's name, its payload and a room.


def _state(chat_id: int, run_id: int, seq: int, status: str) -> Json:
    return {"chat_id": chat_id, "turn_id": run_id, "seq": seq, "status": status}


class Announcer:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self.root = ""  # The path under which the app is served, for links in pushed HTML.

    def send(self, user_id: int | str | None, name: str, payload: Json) -> None:
        try:
            self._emit(name, payload, user_room(user_id))
        except Exception:
            log.exception("%s could not be announced", name)

    def tool_status(self, stream_id: str, payload: Json) -> None:
        if owner := stream_owner(stream_id):
            self.send(owner, "tool_status", payload)

    def turn(self, run_id: int, *, seq: int | None = None) -> None:
        """Push a turn as it is stored now."""
        if (view := read_turn(run_id)) is None or (run := view.run) is None:
            return
        payload = _state(view.chat_id, run.id, run.seq if seq is None else seq, run.status)
        self.send(run.owner_id, "turn_state", payload | {"html": str(render_turn(view, self.root))})

    def new_chat(self, owner_id: int, chat_id: int, run_id: int) -> None:
        """No page shows its first turn yet, so that need not be drawn."""
        self.send(owner_id, "turn_state", _state(chat_id, run_id, 0, "pending"))

    def chat_changed(self, owner_id: int | None, chat_id: int, **details: object) -> None:
        """For what no turn's event covers, such as a new title or another branch."""
        self.send(owner_id, "chat_changed", {"chat_id": chat_id, **details})


class TurnAnnouncer:
    """Turns each visible event of one run into one socket event, so that `seq` has no gaps."""

    def __init__(self, announcer: Announcer, run: AgentRun) -> None:
        self._announcer, self._run = announcer, run
        self._head = {"chat_id": run.context_id, "turn_id": run.id}
        self._markdown = LiveMarkdown()

    def __call__(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self._text(event)
        elif isinstance(event, ReasoningDelta):
            self._send("turn_text", event, {"text": "", "reasoning": event.text})
        elif isinstance(event, TurnStarted) and not event.resumed:
            self._send("turn_state", event, {"status": "running"})  # Nothing else looks different.
        elif isinstance(event, ToolStarted | ToolProgress):
            pass  # The agent broadcasts these itself.
        elif event.visible:
            self._markdown = LiveMarkdown()
            try:
                self._announcer.turn(self._run.id, seq=event.seq)
            except Exception:  # A page that sees the gap asks for the turn itself.
                log.exception("Turn %s could not be drawn", self._run.id)

    def _text(self, event: TextDelta) -> None:
        before = self._markdown.open_html
        finished = self._markdown.add(event.text)
        keep, html = difference(before, self._markdown.open_html)
        payload: Json = {"text": event.text, "html": str(html)}
        if keep:
            payload["keep"] = keep
        if finished:
            payload["finished"] = str(finished)
        self._send("turn_text", event, payload)

    def _send(self, name: str, event: Event, payload: Json) -> None:
        self._announcer.send(self._run.owner_id, name, {**self._head, "seq": event.seq, **payload})
