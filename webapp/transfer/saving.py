"""Writes an incoming chat, or the part of it that its owner does not have yet."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial

from sqlalchemy import Connection, bindparam, select

from webapp.reports.branches import Tree
from webapp.storage import AgentContext, AgentMessage, AgentRun
from webapp.storage.base import Json
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.statements import update_row
from webapp.transfer.incoming import Chat, Message

# Turns wait for the write lock, so no write holds much.
_ROWS_AT_ONCE, _CHARACTERS_AT_ONCE = 200, 100_000
CITATION = re.compile(r"/chats/\d+/files/(\d{1,9})\b")
_STATUSES = {"assistant": ("done", "partial"), "tool": ("done", "error", "denied", "cancelled")}

_table = AgentMessage.__table__
_INSERT = _table.insert().returning(_table.c.seq, _table.c.id)
_LINK = _table.update().where(_table.c.id == bindparam("row"))
_STORED = select(_table.c.id, _table.c.parent_id, _table.c.role, _table.c.content).order_by(
    _table.c.seq
)


class Saving:
    def __init__(self, chat: Chat, chat_id: int | None) -> None:
        self.chat, self.chat_id = chat, chat_id
        self._ids: dict[str | None, int] = {}  # Our row, for each of the file's messages.
        if chat_id:
            self._match_stored()
        self.missing = [message for message in chat.messages if message.id not in self._ids]

    def _match_stored(self) -> None:
        """A message is known if its parent has a child that says the same."""
        stored: defaultdict[tuple[int | None, str, str], deque[int]] = defaultdict(deque)
        with database().read() as connection:
            for row in connection.execute(_STORED.filter_by(context_id=self.chat_id)):
                stored[row.parent_id, row.role, CITATION.sub("", row.content)].append(row.id)
        for message in self.chat.messages:
            if message.parent is None or message.parent in self._ids:
                parent = self._ids.get(message.parent)
                if same := stored[parent, message.role, CITATION.sub("", message.content)]:
                    self._ids[message.id] = same.popleft()

    def write(self, open_chat: Callable[[Connection], int], labels: dict[int, Json]) -> None:
        """Importing the file again finishes a chat that a crash left between two writes."""
        for batch in self._batches():
            rows = [self._row(message, labels) for message in batch]
            database().write(partial(self._write, open_chat, batch, rows))

    def _batches(self) -> Iterator[list[Message]]:
        batch: list[Message] = []
        size = 0
        for message in self.missing:
            batch.append(message)
            size += len(message.content)
            is_last = message is self.missing[-1]
            if is_last or len(batch) == _ROWS_AT_ONCE or size >= _CHARACTERS_AT_ONCE:
                yield batch
                batch, size = [], 0

    def _row(self, message: Message, labels: dict[int, Json]) -> Json:
        def cite(citation: re.Match[str]) -> str:
            label = labels.get(int(citation[1]))
            return f"/chats/{self.chat_id}/files/{label['number']}" if label else citation[0]

        statuses = _STATUSES.get(message.role, ("done",))
        is_reply = message.role == "assistant"
        details = message.details.model_dump(exclude_none=True) if message.details else {}
        details |= {name: v for name in ("reasoning", "model") if (v := getattr(message, name))}
        calls = [call.model_dump() for call in message.tool_calls or () if is_reply]
        files = [labels[file.number] for file in message.files or () if file.number in labels]
        return {
            "created_at": message.created_at or self.chat.created_at or now(),
            "role": message.role,
            "status": message.status if message.status in statuses else statuses[-1],
            "content": CITATION.sub(cite, message.content) if labels else message.content,
            "tool_calls": calls or None,
            "tool_call_id": message.tool_call_id if message.role == "tool" else None,
            "tool_name": message.tool_name,
            "tool_arguments": message.tool_arguments,
            "duration_ms": message.duration_ms,
            "details": details or None,
            "files": files or None,
        }

    def _write(
        self,
        open_chat: Callable[[Connection], int],
        batch: list[Message],
        rows: list[Json],
        connection: Connection,
    ) -> None:
        is_new = self.chat_id is None
        self.chat_id = self.chat_id or open_chat(connection)
        leaf, count = (None, 0) if is_new else self._tip(connection)
        for seq, row in enumerate(rows, count + 1):
            row.update(context_id=self.chat_id, seq=seq)
        # One statement, because the search index is written out after each.
        added = [row_id for _, row_id in sorted(connection.execute(_INSERT, rows))]
        self._ids.update(zip((message.id for message in batch), added, strict=True))
        links = [{"row": self._ids[m.id], "parent_id": self._ids.get(m.parent)} for m in batch]
        connection.execute(_LINK, links)
        changes: Json = {"message_count": count + len(rows)}
        if batch[-1] is self.missing[-1]:
            changes |= self._moved_on(connection, leaf, self._ids.get(self.chat.leaf, added[-1]))
        update_row(connection, AgentContext, self.chat_id, changes)

    def _tip(self, connection: Connection) -> tuple[int | None, int]:
        return AgentContext(id=self.chat_id).tip(connection, lock=True)

    def _moved_on(self, connection: Connection, leaf: int | None, theirs: int) -> Json:
        """A chat that has gone its own way here stays there, and gains a branch."""
        if leaf is None:
            return {"leaf_id": theirs}
        assert self.chat_id
        at_work = select(AgentRun.id).filter_by(context_id=self.chat_id, finished_at=None)
        branch = Tree(connection, self.chat_id).exchanges(theirs)
        if connection.scalar(at_work) or not any(leaf in exchange.ids for exchange in branch):
            return {}
        time = min(self.chat.updated_at or now(), now())
        return {"leaf_id": theirs, "updated_at": time, "read_at": time}
