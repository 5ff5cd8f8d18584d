"""Writes an incoming chat, or the part of it that its owner does not have yet."""

import re
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection, select

from webapp.reports.branches import Tree
from webapp.storage import AgentContext, AgentMessage, AgentRun
from webapp.storage.base import Json
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.message_batches import add_batch, batches
from webapp.storage.statements import update_row
from webapp.transfer.incoming import Chat, Message

CITATION = re.compile(r"/chats/\d+/files/(\d{1,9})\b")
_STATUSES = {"assistant": ("done", "partial"), "tool": ("done", "error", "denied", "cancelled")}

_table = AgentMessage.__table__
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
        for batch in batches(self._row(message, labels) for message in self.missing):
            database().write(partial(self._write, open_chat, batch))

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
            "id": message.id,
            "parent_id": message.parent,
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
        self, open_chat: Callable[[Connection], int], batch: list[Json], connection: Connection
    ) -> None:
        self.chat_id = self.chat_id or open_chat(connection)
        add_batch(connection, self.chat_id, batch, self._ids)
        if (last := self.missing[-1].id) in self._ids:
            theirs = self._ids.get(self.chat.leaf, self._ids[last])
            if changes := self._moved_on(connection, self.chat_id, theirs):
                update_row(connection, AgentContext, self.chat_id, changes)

    def _moved_on(self, connection: Connection, chat_id: int, theirs: int) -> Json:
        """A chat that has gone its own way here stays there, and gains a branch."""
        leaf, _ = AgentContext(id=chat_id).tip(connection)
        if leaf is None:
            return {"leaf_id": theirs}
        at_work = select(AgentRun.id).filter_by(context_id=chat_id, finished_at=None)
        branch = Tree(connection, chat_id).exchanges(theirs)
        if connection.scalar(at_work) or not any(leaf in exchange.ids for exchange in branch):
            return {}
        time = min(self.chat.updated_at or now(), now())
        return {"leaf_id": theirs, "updated_at": time, "read_at": time}
