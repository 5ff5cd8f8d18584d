"""Adds many messages to a chat in short writes, since every turn waits for the write lock.

Rows come with the `id` and `parent_id` that they have at their source, parents first.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import Connection, bindparam

from webapp.storage.base import Json
from webapp.storage.contexts import AgentContext
from webapp.storage.messages import AgentMessage
from webapp.storage.statements import update_row

_ROWS_AT_ONCE, _CHARACTERS_AT_ONCE = 200, 100_000
_table = AgentMessage.__table__
_INSERT = _table.insert().returning(_table.c.seq, _table.c.id)
_LINK = _table.update().where(_table.c.id == bindparam("row"))


def batches(rows: Iterable[Json]) -> Iterator[list[Json]]:
    batch: list[Json] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += len(row["content"])
        if len(batch) == _ROWS_AT_ONCE or size >= _CHARACTERS_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def add_batch(connection: Connection, chat_id: int, batch: list[Json], ids: dict[Any, int]) -> None:
    """`ids` has our id for each of the source's, and gains this batch's. The leaf stays put."""
    _, count = AgentContext(id=chat_id).tip(connection, lock=True)
    rows = [
        {name: value for name, value in row.items() if name not in ("id", "parent_id")}
        | {"context_id": chat_id, "seq": seq}
        for seq, row in enumerate(batch, count + 1)
    ]
    # One statement, because the search index is written out after each.
    added = sorted(connection.execute(_INSERT, rows))
    ids.update((row["id"], new.id) for row, new in zip(batch, added, strict=True))
    links = [{"row": ids[row["id"]], "parent_id": ids.get(row["parent_id"])} for row in batch]
    connection.execute(_LINK, links)
    update_row(connection, AgentContext, chat_id, {"message_count": count + len(rows)})
