"""Moves between a chat's branches, and copies one into a chat of its own."""

from functools import partial

from sqlalchemy import Connection, select

from webapp.reports.branches import Tree
from webapp.runtime.queueing import require_idle
from webapp.storage import AgentContext, AgentMessage
from webapp.storage.attachments import copy_files
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.statements import insert_row, update_row

_COPIED_FROM_CHAT = (
    *("owner_id", "contextable_type", "contextable_id", "agent_name", "agent", "action_name"),
    *("name", "is_chat", "model", "tags"),
)
# A copy belongs to no run and no generation: what was paid for stays with the original.
_NOT_COPIED = {"id", "context_id", "seq", "parent_id", "run_id", "generation_id"}
_ROWS_AT_ONCE = 200  # Other chats wait for each write.


def switch_to(chat: AgentContext, end: AgentMessage) -> None:
    """Show the version that ends at this message, and whatever followed it last."""

    def write(connection: Connection) -> None:
        require_idle(connection, chat)
        leaf = Tree(connection, chat.id).newest_leaf(end.id)
        update_row(connection, AgentContext, chat.id, {"leaf_id": leaf})

    database().write(write)


def fork(chat: AgentContext, end: AgentMessage) -> int:
    """Start a new chat from everything up to this message, and return its id."""
    table = AgentMessage.__table__
    with database().snapshot() as connection:
        exchanges = Tree(connection, chat.id).exchanges(end.id)
        wanted = {message for exchange in exchanges for message in exchange.ids}
        columns = select(table).filter_by(context_id=chat.id).order_by(table.c.seq)
        rows = [
            {name: value for name, value in row.items() if name not in _NOT_COPIED}
            | ({"status": "cancelled"} if row["status"] in ("running", "waiting") else {})
            for row in connection.execute(columns).mappings()
            if row["id"] in wanted
        ]

    def begin(connection: Connection) -> AgentContext:
        values = {name: getattr(chat, name) for name in _COPIED_FROM_CHAT}
        values |= {"title": f"{chat.title[:190]} (fork)", "read_at": now()}
        copy = AgentContext(id=insert_row(connection, AgentContext, values))
        copy_files(connection, rows, chat.id, copy.id)
        copy.append(connection, rows[:_ROWS_AT_ONCE])
        return copy

    copy = database().write(begin)
    try:
        for start in range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE):
            database().write(partial(copy.append, rows=rows[start : start + _ROWS_AT_ONCE]))
    except Exception:
        copy.delete()
        raise
    return copy.id
