"""Replays a tool's result, so that the same call does not do its work twice."""

import json
import logging
import threading
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Protocol, cast

from sqlalchemy import Connection, or_, select
from sqlalchemy.exc import SQLAlchemyError

from webapp.agentlib.json_values import jsonable
from webapp.agentlib.running import running_call
from webapp.providers.text import checksum, dump_json
from webapp.storage import CacheEntry
from webapp.storage.base import insert_if_new, record_key
from webapp.storage.columns import now
from webapp.storage.database import database

log = logging.getLogger(__name__)


class CacheStore(Protocol):
    def get(self, key: str) -> Any:
        """The value, or `None` if it is missing or has expired."""

    def set(self, key: str, value: Any, ttl: float) -> None: ...


class TableStore:
    """The default store, which every process shares."""

    def get(self, key: str) -> Any:
        fresh = select(CacheEntry.value).where(CacheEntry.key == key, CacheEntry.expires_at > now())
        with database().read() as connection:
            return connection.scalar(fresh)

    def set(self, key: str, value: Any, ttl: float) -> None:
        table, call = CacheEntry.__table__, running_call.get()
        row = {"key": key, "value": value, "expires_at": now() + timedelta(seconds=ttl)}
        row["run_id"] = call and call.journal.turn_id

        def replace(connection: Connection) -> None:
            stale = or_(table.c.key == key, table.c.expires_at <= now())
            connection.execute(table.delete().where(stale))
            connection.execute(insert_if_new(connection, table), row)

        try:
            database().write(replace, [table.name])
        except SQLAlchemyError:  # The tool has done its work, and its result must not be lost.
            log.exception("A tool's result could not be cached")


class MemoryStore:
    """Keeps the newest `size` entries in this process."""

    def __init__(self, size: int = 1000) -> None:
        self._size = size
        self._entries: dict[str, tuple[float, bytes]] = {}
        self._lock = threading.Lock()

    def get(self, key: str) -> Any:
        expires, value = self._entries.get(key, (0, b""))
        return json.loads(value) if expires > time.monotonic() else None

    def set(self, key: str, value: Any, ttl: float) -> None:
        with self._lock:
            self._entries.pop(key, None)
            self._entries[key] = time.monotonic() + ttl, dump_json(value)
            if len(self._entries) > self._size:
                del self._entries[next(iter(self._entries))]


class ToolCache:
    def __init__(self) -> None:
        self.default_ttl: float = 300
        self.store: CacheStore = TableStore()
        self.enabled = True

    def fetch[T](
        self,
        compute: Callable[[], T],
        *,
        tool: str,
        args: Mapping[str, Any],
        scope: object,
        ttl: float | None = None,
    ) -> T:
        """The stored result, as JSON values, or else that of `compute()`.

        `scope` is the record that the entry is private to. With `None`, any caller shares it.
        """
        if not self.enabled:
            return compute()
        key = checksum([tool, jsonable(args), None if scope is None else record_key(scope)])
        call = running_call.get()
        if (stored := self.store.get(key)) is not None:
            replayed = {**stored, "cached": True} if isinstance(stored, dict) else stored
            if call:
                call.replayed = replayed
            return cast("T", replayed)
        result = compute()
        if call and call.stop.is_set():  # It was given up on, and may have returned early.
            return result
        value = jsonable(result)
        if value is not None and not (isinstance(value, dict) and "error" in value):
            self.store.set(key, value, self.default_ttl if ttl is None else ttl)
        return result


tool_cache = ToolCache()
