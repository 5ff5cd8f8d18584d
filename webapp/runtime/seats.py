"""Caps the turns that run at once for one person. Their other chats wait in line, on no thread."""

import threading

from webapp.storage import AgentRun
from webapp.storage.database import database

WAITING = "You have as many replies running as this server allows. This one starts when one ends."


class Seats:
    def __init__(self, per_user: int) -> None:
        self._per_user = per_user
        self._lines: dict[int, list[int]] = {}  # Each person's chats. The first ones are seated.
        self._owners: dict[int, int] = {}
        self._lock = threading.Lock()

    def take(self, user_id: int, chat_id: int) -> bool:
        """Whether the chat may run now. If not, it keeps its place until it leaves."""
        with self._lock:
            line = self._lines.setdefault(user_id, [])
            if chat_id not in self._owners:
                self._owners[chat_id] = user_id
                line.append(chat_id)
            return chat_id in line[: self._per_user]

    def leave(self, chat_id: int) -> int | None:
        """Give up a seat or a place in line. Returns the chat that is seated as a result."""
        with self._lock:
            if (user_id := self._owners.pop(chat_id, None)) is None:
                return None
            line = self._lines[user_id]
            del line[place := line.index(chat_id)]
            if not line:
                del self._lines[user_id]
            return line[self._per_user - 1] if place < self._per_user <= len(line) else None

    def waiting(self) -> set[int]:
        with self._lock:
            return {chat for line in self._lines.values() for chat in line[self._per_user :]}


def show_waiting(run: AgentRun, waiting: bool) -> bool:
    """Add or remove the turn's notice. Returns whether that changed anything."""
    before = run.notices or []
    if (WAITING in before) == waiting:
        return False
    run.notices = [*before, WAITING] if waiting else [n for n in before if n != WAITING]
    change = AgentRun.__table__.update().filter_by(id=run.id, status=run.status)
    database().write(lambda connection: connection.execute(change, {"notices": run.notices}))
    return True
