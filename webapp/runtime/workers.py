"""A thread for each chat that has work, and the controls that reach into a running turn."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import select

from webapp.agentlib import StopSignal
from webapp.agentlib.recovery import end_run
from webapp.agents.registry import Registry
from webapp.config import Settings
from webapp.runtime.announcer import Announcer
from webapp.runtime.seats import LocalSeats, Seats, show_waiting
from webapp.runtime.shared_seats import SharedSeats
from webapp.runtime.titles import wants_title, write_title
from webapp.runtime.turns import next_turn, run_turn
from webapp.scheduling import keep_to_core
from webapp.storage import AgentContext, AgentRun, User
from webapp.storage.attachments import discard
from webapp.storage.database import database

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Worker:
    look_again: bool = True
    signals: dict[int, StopSignal] = field(default_factory=dict)  # By run id.


class Workers:
    def __init__(
        self,
        registry: Registry,
        announcer: Announcer,
        settings: Settings,
        delegate: Callable[[str, int], bool] | None = None,
    ) -> None:
        """`delegate` offers a chat to other processes, and says whether it is now theirs."""
        self._registry, self._announcer, self._delegate = registry, announcer, delegate
        seats = SharedSeats if delegate else LocalSeats
        self._seats: Seats = seats(settings.max_turns, settings.max_turns_per_user, self.wake)
        self._by_chat: dict[int, _Worker] = {}
        self._lock = threading.Lock()
        self.accepting = True  # While false, queued turns wait for the next start of the app.

    @property
    def busy(self) -> bool:
        return bool(self._by_chat)

    def wake(self, chat_id: int) -> None:
        """Have the chat's next turn run, if it has one."""
        if (self._delegate and self._delegate("chat", chat_id)) or not self._enter(chat_id):
            return
        try:
            threading.Thread(target=self._work, args=[chat_id], name="turn", daemon=True).start()
        except RuntimeError:  # Out of threads. The run stays pending, and is picked up later.
            del self._by_chat[chat_id]
            log.exception("Chat %s must wait for a thread", chat_id)

    def work(self, chat_id: int) -> None:
        """As `wake`, on this thread. It is harmless for a chat that has nothing to do."""
        if self._enter(chat_id):
            self._work(chat_id)

    def _enter(self, chat_id: int) -> bool:
        """False if a thread is on this chat already. That one will look at it again."""
        with self._lock:
            if worker := self._by_chat.get(chat_id):
                worker.look_again = True
            else:
                self._by_chat[chat_id] = _Worker()
            return worker is None

    def wake_all(self) -> None:
        """Pick up work that was accepted by an earlier process, or that met a database error."""
        unfinished = select(AgentRun.context_id, AgentRun.client_id).filter_by(finished_at=None)
        with database().read() as connection:
            runs = connection.execute(unfinished.where(AgentRun.status != "running")).all()
        known = self._seats.waiting() | set(self._by_chat)
        for chat_id in sorted({run.context_id for run in runs if run.client_id} - known):
            if next_turn(chat_id):
                self.wake(chat_id)

    def stop(self, chat_id: int, run_id: int | None = None) -> None:
        """Stop the chat's current turn, or the given one, which may still be in the queue."""
        runs = AgentRun.select().where(context_id=chat_id, in_chat=True, finished_at=None).all()
        run = next((run for run in runs if run_id in (None, run.id)), None)
        if run is None:
            return
        request = AgentRun.__table__.update().filter_by(id=run.id, finished_at=None)
        database().write(lambda c: c.execute(request, {"stop_requested": True}))
        if run.status != "running":
            show_waiting(run, None)
        if run.status == "pending" and run is not runs[0] and run.question_id is None:
            self._withdraw(run)
        elif run.status != "running" and end_run(run.id, run.status, "cancelled"):
            self._announcer.turn(run.id)
        if (worker := self._by_chat.get(chat_id)) and (signal := worker.signals.get(run.id)):
            signal.set()
        self.wake(chat_id)

    def _withdraw(self, run: AgentRun) -> None:
        """A queued message was never part of the conversation, so it leaves no turn behind."""
        unsent = AgentRun.__table__.delete().filter_by(id=run.id, status="pending")
        database().write(lambda c: c.execute(unsent).rowcount and discard(c, run.files))
        self._announcer.chat_changed(run.owner_id, run.context_id or 0)

    def delete_chat(self, chat: AgentContext) -> None:
        """A turn that was running still settles its ledger row."""
        chat.delete()
        if worker := self._by_chat.get(chat.id):
            for signal in list(worker.signals.values()):
                signal.set()
        self._announcer.chat_changed(chat.owner_id, chat.id, deleted=True)

    def _work(self, chat_id: int) -> None:
        keep_to_core()
        worker = self._by_chat[chat_id]
        while True:
            with self._lock:
                if not (worker.look_again and self.accepting):
                    del self._by_chat[chat_id]
                    return
                worker.look_again = False
            seated = True
            try:
                if found := next_turn(chat_id):
                    run, chat, user = found
                    seated = not (reason := self._seats.take(run))
                    if show_waiting(run, reason):
                        self._announcer.turn(run.id)
                    if seated:
                        self._take_one(run, chat, user, worker)
            except Exception:
                log.exception("Chat %s could not go on", chat_id)
            try:
                if seated:
                    self._seats.leave(chat_id)
            except Exception:
                log.exception("Chat %s keeps its seat until it lapses", chat_id)

    def _take_one(self, run: AgentRun, chat: AgentContext, user: User, worker: _Worker) -> None:
        if worker.signals.pop(run.id, None) and run.status == "pending":
            return  # It could not even be ended. Trying again at once would only spin.
        worker.signals = {run.id: StopSignal()}
        ran = run_turn(run, chat, user, self._registry, self._announcer, worker.signals[run.id])
        worker.look_again = True
        if ran and wants_title(chat):
            threading.Thread(target=self._title, args=[chat, run.id, user], daemon=True).start()

    def _title(self, chat: AgentContext, run_id: int, user: User) -> None:
        try:
            if write_title(chat, run_id, user):
                self._announcer.chat_changed(user.id, chat.id)
        except Exception:
            log.exception("Chat %s could not be given a title", chat.id)
