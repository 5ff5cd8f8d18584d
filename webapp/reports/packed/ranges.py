"""Which ids of a table are in which block, and which are in none that is up to date."""

import functools
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, bindparam, select

from webapp.reports.packed.sources import Source
from webapp.storage.blocks import BLOCKS, CHANGES
from webapp.storage.columns import MAX_ID

BLOCK_ROWS = 2048  # A report reads up to this many of the newest rows one by one.


class Range(NamedTuple):
    """The ids above `after`, through `last`."""

    after: int
    last: int
    is_packed: bool = False


def ranges_of(
    connection: Connection, source: Source, name: str, low: int, high: int
) -> list[Range]:
    """Those in which this column may lie from `low` to `high`. The last has no end."""
    named = {"source": source.table.name, "name": name}
    changed, found, after = set(connection.scalars(_changed(), named)), [], 0
    for last, least, most in connection.execute(_blocks(), named).all():
        if last in changed or (least <= high and most >= low):
            found.append(Range(after, last, last not in changed))
        after = last
    return [*found, Range(after, MAX_ID)]


def end_of_block(connection: Connection, source: Source, ids: Range, size: int) -> int | None:
    """The id of the last of its first `size` rows, if it has as many."""
    key = source.table.c.id
    ordered = select(key).where(key > ids.after, key <= ids.last).order_by(key)
    last: int | None = connection.scalar(ordered.offset(size - 1).limit(1))
    return last


@functools.cache
def _changed() -> Select[Any]:
    return select(CHANGES.c.last_id).filter_by(source=bindparam("source"))


@functools.cache
def _blocks() -> Select[*tuple[Any, ...]]:
    query = select(*BLOCKS.c["last_id", "low", "high"]).order_by(BLOCKS.c.last_id)
    return query.filter_by(source=bindparam("source"), name=bindparam("name"))
