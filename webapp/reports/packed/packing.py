"""Packs new rows into blocks, and packs again the blocks in which a row has changed."""

from collections.abc import Iterator
from functools import partial

from sqlalchemy import Connection, func, select

from webapp.reports.packed.ranges import BLOCK_ROWS, Range, end_of_block
from webapp.reports.packed.sources import SOURCES, Source
from webapp.storage.blocks import BLOCKS, CHANGES, no_change_is_open
from webapp.storage.columns import MAX_ID
from webapp.storage.database import database


def pack(size: int = BLOCK_ROWS) -> Iterator[None]:
    """One short write for each step. Reports are exact without it, and quick with it."""
    for source in SOURCES:
        with database().read() as connection:
            due = _due(connection, source, size) is not None
        while due:
            due = database().write(partial(_pack_next, source, size))
            yield


def _due(connection: Connection, source: Source, size: int) -> Range | None:
    name = source.table.name
    changed = connection.scalar(select(func.min(CHANGES.c.last_id)).filter_by(source=name))
    before = select(func.max(BLOCKS.c.last_id)).filter_by(source=name, name="id")
    after = connection.scalar(before.where(BLOCKS.c.last_id < (changed or MAX_ID))) or 0
    last = changed or end_of_block(connection, source, Range(after, MAX_ID), size)
    return Range(after, last) if last else None


def _pack_next(source: Source, size: int, connection: Connection) -> bool:
    from webapp.reports.packed.columns import read_block

    if not (database().is_sqlite or no_change_is_open(connection)):
        return False
    if (ids := _due(connection, source, size)) is None:
        return False
    block = read_block(connection, source, ids)
    key = {"source": source.table.name, "last_id": ids.last}
    connection.execute(CHANGES.delete().filter_by(**key))
    connection.execute(BLOCKS.delete().filter_by(**key).where(BLOCKS.c.name.in_(block)))
    if len(block["id"]):
        columns = [
            key
            | {"name": name, "low": int(values.min()), "high": int(values.max())}
            | {"width": values.itemsize, "data": values.tobytes()}
            for name, values in block.items()
        ]
        connection.execute(BLOCKS.insert(), columns)
    return True
