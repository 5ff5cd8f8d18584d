"""Moves between a chat's branches, and copies one into a chat of its own."""

from datetime import timedelta
from functools import partial

from sqlalchemy import Connection, select

from webapp.reports.branches import Tree
from webapp.runtime.queueing import Refused, require_idle
from webapp.storage import AgentContext, AgentMessage
from webapp.storage.attachments import copy_files
from webapp.storage.base import Json
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.erasure import erase_contexts
from webapp.storage.message_batches import add_batch, batches
from webapp.storage.messages import OPEN, branch
from webapp.storage.statements import insert_row, update_row

_COPIED_FROM_CHAT = (
    *("owner_id", "contextable_type", "contextable_id", "agent_name", "agent", "action_name"),
    *("name", "is_chat", "model", "tags"),
)
# No page, list or search finds such a context, and an index finds it for `remove_broken_forks`.
_BEING_FILLED = {"is_chat": False, "for_one_call": True, "contextable_type": "unfinished fork"}
_GIVEN_UP_AFTER = timedelta(minutes=2)


def switch_to(chat: AgentContext, end: AgentMessage) -> None:
    """Show the version that ends at this message, and whatever followed it last."""

    def write(connection: Connection) -> None:
        require_idle(connection, chat)
        leaf = Tree(connection, chat.id).newest_leaf(end.id)
        update_row(connection, AgentContext, chat.id, {"leaf_id": leaf})

    database().write(write)


def fork(chat: AgentContext, end: AgentMessage) -> int:
    """Start a new chat from everything up to this message, and return its id.

    The copy is filled in many short writes, and only the last makes it a chat.
    """
    if not (rows := _rows_up_to(end)):
        raise Refused("This chat has been deleted.", 404)
    columns = {name: getattr(chat, name) for name in _COPIED_FROM_CHAT}
    columns |= {"title": f"{chat.title[:190]} (fork)", "for_one_call": False}
    copy_id = database().write(lambda c: insert_row(c, AgentContext, columns | _BEING_FILLED))
    ids: dict[int, int] = {}

    def add(batch: list[Json], connection: Connection) -> None:
        add_batch(connection, copy_id, batch, ids)
        changes: Json = {"updated_at": now(), "read_at": now()}
        if end.id in ids:
            changes |= columns | {"leaf_id": ids[end.id]}
        update_row(connection, AgentContext, copy_id, changes)

    try:
        copy_files(rows, chat.id, copy_id)
        for batch in batches(rows):
            database().write(partial(add, batch), [copy_id])
    except Exception:
        AgentContext(id=copy_id).delete()
        raise
    return copy_id


def _rows_up_to(end: AgentMessage) -> list[Json]:
    """They belong to no run and no generation: what was paid for stays with the original."""
    table = AgentMessage.__table__
    on_branch = select(table).where(table.c.id.in_(select(branch(table).c.id))).order_by(table.c.id)
    with database().read() as connection:
        rows = connection.execute(on_branch, {"leaf": end.id, "root": 0}).mappings()
        return [
            {**row, "run_id": None, "generation_id": None}
            | ({"status": "cancelled"} if row["status"] in OPEN else {})
            for row in rows
        ]


def remove_broken_forks() -> None:
    """Delete the copies whose process died while filling them."""
    stale = AgentContext.updated_at < now() - _GIVEN_UP_AFTER
    broken = select(AgentContext.id).filter_by(**_BEING_FILLED).where(stale)

    def erase(connection: Connection) -> None:
        erase_contexts(connection, AgentContext, connection.scalars(broken).all())

    with database().read() as connection:
        found = connection.scalar(broken)
    if found:
        database().write(erase)
