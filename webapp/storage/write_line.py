"""SQLite's writes wait in line, and whoever is first commits all that are waiting."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, cast

from sqlalchemy import Connection

from webapp.storage.engines import sqlite_of


@dataclass(slots=True)
class _Write:
    job: Callable[[Connection], Any]
    turn: threading.Lock = field(default_factory=threading.Lock)
    finished: bool = False
    result: Any = None
    error: BaseException | None = None


class WriteLine:
    def __init__(self, transaction: Callable[[], AbstractContextManager[Connection]]) -> None:
        self._transaction = transaction
        self._waiting: deque[_Write] = deque()
        self._queueing = threading.Lock()
        self._writing = False

    def write[T](self, job: Callable[[Connection], T]) -> T:
        mine = _Write(job)
        mine.turn.acquire()
        with self._queueing:
            self._waiting.append(mine)
            must_wait, self._writing = self._writing, True
        if must_wait:
            self._wait(mine)
        if not mine.finished:
            self._lead()
        if mine.error:
            raise mine.error
        return cast("T", mine.result)

    def _wait(self, mine: _Write) -> None:
        try:
            mine.turn.acquire()
        except KeyboardInterrupt:  # Leaving the line would strand everyone behind.
            mine.turn.acquire()
            if not mine.finished:
                self._lead()
            raise

    def _lead(self) -> None:
        with self._queueing:
            batch = list(self._waiting)
            self._waiting.clear()
        try:
            with self._transaction() as connection:
                if len(batch) == 1:
                    batch[0].result = batch[0].job(connection)
                else:
                    for write in batch:
                        _run_apart(write, connection)
        except BaseException as error:
            for write in batch:
                write.error = write.error or error
        finally:
            for write in batch:
                write.finished = True
                write.turn.release()
            with self._queueing:
                self._writing = bool(self._waiting)
                if self._waiting:
                    self._waiting[0].turn.release()


def _run_apart(write: _Write, connection: Connection) -> None:
    # SQLAlchemy must know of the savepoint: a session whose flush fails rolls back to it.
    savepoint = connection.begin_nested()
    try:
        write.result = write.job(connection)
        savepoint.commit()
    except Exception as error:
        write.error = error
        if not sqlite_of(connection).in_transaction:  # A full disk undoes it all.
            raise
        savepoint.close()
