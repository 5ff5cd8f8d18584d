"""The seats of several workers, kept on the runs themselves so that no death leaks one.

A run that is running has a seat. So has one whose `seat_until` lies ahead, and once that has
passed, it is in line.
"""

from collections import Counter
from collections.abc import Callable

from sqlalchemy import Connection, func, select

from webapp.agentlib.journal import LEASE
from webapp.runtime.seats import Line, Wake
from webapp.storage import AgentRun
from webapp.storage.columns import now
from webapp.storage.database import database

_runs = AgentRun.__table__
_UNFINISHED = _runs.c.finished_at.is_(None) & _runs.c.client_id.is_not(None)
_RUNNING = _runs.c.status == "running"


class SharedSeats:
    def __init__(self, most: int, per_user: int, wake: Wake) -> None:
        self._most, self._per_user, self._wake = most, per_user, wake
        self._ours: dict[int, int] = {}  # Runs, by chat.

    def take(self, run: AgentRun) -> str | None:
        chat_id = run.context_id or 0
        join = _runs.update().filter_by(id=run.id, status=run.status, seat_until=None)
        line = self._change(lambda c: c.execute(join, {"seat_until": now()}), chat_id)
        if chat_id in line.waiting.get(run.owner_id or 0, ()):
            return line.reason(run.owner_id or 0)
        self._ours[chat_id] = run.id
        return None

    def leave(self, chat_id: int) -> None:
        if run_id := self._ours.pop(chat_id, None):
            # If it is running, another worker was first, and that one leaves the seat.
            leave = _runs.update().where(_runs.c.id == run_id, ~_RUNNING)
            self._change(lambda connection: connection.execute(leave, {"seat_until": None}))

    def waiting(self) -> set[int]:
        """It first gives out the seats of turns that were cancelled, or whose worker died."""
        line = self._change(lambda connection: None)
        return {chat_id for chats in line.waiting.values() for chat_id in chats}

    def _change(self, change: Callable[[Connection], object], ours: int | None = None) -> Line:
        def write(connection: Connection) -> tuple[Line, dict[int, int]]:
            change(connection)
            return self._fill(connection)

        line, seated = database().write(write, ["seats"])
        for chat_id in seated.keys() - {ours}:
            self._wake(chat_id)
        return line

    def _fill(self, connection: Connection) -> tuple[Line, dict[int, int]]:
        moment = now()
        held = select(_runs.c.owner_id, func.count()).group_by(_runs.c.owner_id)
        held = held.where(_UNFINISHED, _RUNNING | (_runs.c.seat_until > moment))
        counts = Counter(dict(connection.execute(held).all()))
        in_line = select(_runs.c.id, _runs.c.owner_id, _runs.c.context_id, _runs.c.seat_until)
        in_line = in_line.where(_UNFINISHED, ~_RUNNING, _runs.c.seat_until <= moment)
        rows = connection.execute(in_line.order_by(_runs.c.id)).all()
        # A person's place is the time on their oldest run, which is renewed when they are served.
        places = {row.owner_id: row.seat_until for row in reversed(rows)}
        line = Line(self._most, self._per_user, counts)
        for row in sorted(rows, key=lambda row: places[row.owner_id]):
            line.join(row.owner_id, row.context_id)
        seated, run_of = line.fill(), {row.context_id: row.id for row in rows}
        next_up = {next(iter(line.waiting[u])) for u in seated.values() if u in line.waiting}
        for chats, until in ((seated, moment + LEASE), (next_up, moment)):
            if ids := [run_of[chat_id] for chat_id in chats]:
                connection.execute(_runs.update().where(_runs.c.id.in_(ids)), {"seat_until": until})
        return line, seated
