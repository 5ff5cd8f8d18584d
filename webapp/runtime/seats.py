"""Caps the turns that run at once, overall and for one person. The rest wait, on no thread."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from webapp.storage import AgentRun
from webapp.storage.database import database

WAITING = "You have as many replies running as this server allows. This one starts when one ends."
BUSY = "The server is busy. This reply is in the queue, and starts by itself."
Wake = Callable[[int], object]  # Takes the id of a chat that has been given a seat.


@dataclass(slots=True)
class Line:
    """A free seat goes to whoever has the fewest, and among those, people take turns."""

    most: int
    per_user: int
    held: Counter[int] = field(default_factory=Counter)
    # Each person's waiting chats, oldest first. Whoever was served last is at the end.
    waiting: dict[int, dict[int, None]] = field(default_factory=dict)

    def join(self, user_id: int, chat_id: int) -> None:
        self.waiting.setdefault(user_id, {})[chat_id] = None

    def fill(self) -> dict[int, int]:
        """Give out the free seats. Returns each chat that got one, with its owner."""
        seated = {}
        for _ in range(self.most - self.held.total()):
            user_id = min(self.waiting, key=self.held.__getitem__, default=None)
            if user_id is None or self.held[user_id] >= self.per_user:
                break
            chats = self.waiting.pop(user_id)
            del chats[chat_id := next(iter(chats))]
            if chats:
                self.waiting[user_id] = chats
            self.held[user_id] += 1
            seated[chat_id] = user_id
        return seated

    def reason(self, user_id: int) -> str:
        return WAITING if self.held[user_id] >= self.per_user else BUSY


class Seats(Protocol):
    def take(self, run: AgentRun) -> str | None:
        """Why the run must wait, if it must. Its chat is then woken when it has a seat."""

    def leave(self, chat_id: int) -> None:
        """Give up the chat's seat, or its place in the line."""

    def waiting(self) -> set[int]:
        """The chats that are in line."""


class LocalSeats:
    def __init__(self, most: int, per_user: int, wake: Wake) -> None:
        self._line, self._wake = Line(most, per_user), wake
        self._seated: dict[int, int] = {}  # Owners, by chat.
        self._in_line: dict[int, int] = {}
        self._lock = threading.Lock()

    def take(self, run: AgentRun) -> str | None:
        user_id, chat_id = run.owner_id or 0, run.context_id or 0
        with self._lock:
            if chat_id not in self._seated:
                self._line.join(user_id, chat_id)
                self._in_line[chat_id] = user_id
                self._fill()  # Nobody else who is in line could have had this seat.
            return None if chat_id in self._seated else self._line.reason(user_id)

    def leave(self, chat_id: int) -> None:
        with self._lock:
            if (user_id := self._seated.pop(chat_id, None)) is not None:
                self._line.held[user_id] -= 1
                if not self._line.held[user_id]:
                    del self._line.held[user_id]
            elif (user_id := self._in_line.pop(chat_id, None)) is not None:
                del self._line.waiting[user_id][chat_id]
                if not self._line.waiting[user_id]:
                    del self._line.waiting[user_id]
            following = self._fill()
        for chat in following:
            self._wake(chat)

    def waiting(self) -> set[int]:
        with self._lock:
            return set(self._in_line)

    def _fill(self) -> dict[int, int]:
        self._seated |= (seated := self._line.fill())
        for chat_id in seated:
            del self._in_line[chat_id]
        return seated


def show_waiting(run: AgentRun, reason: str | None) -> bool:
    """Set or remove the turn's notice. Returns whether that changed anything."""
    before = run.notices or []
    after = [n for n in before if n not in (WAITING, BUSY)] + ([reason] if reason else [])
    if after == before:
        return False
    run.notices = after
    change = AgentRun.__table__.update().filter_by(id=run.id, status=run.status)
    database().write(lambda c: c.execute(change, {"notices": after}), [run.context_id or 0])
    return True
