"""Packed copies of the numbers that reports add up. They hold no text, and can be made again.

A block has the rows of its `source` table that follow the block before it, through `last_id`.
A trigger notes each block in which a row changes, and reports then read those rows themselves.
"""

from sqlalchemy import BigInteger, Column, Connection, Index, LargeBinary, Table, text

from webapp.storage.base import Base
from webapp.storage.columns import CleanText

_OURS = {"built_in": True}
BLOCKS = Table(
    "packed_blocks",
    Base.metadata,
    Column("source", CleanText, primary_key=True),
    Column("name", CleanText, primary_key=True),  # Of a column. Each block has `id`.
    Column("last_id", BigInteger, primary_key=True),
    Column("low", BigInteger, nullable=False),
    Column("high", BigInteger, nullable=False),
    Column("width", BigInteger, nullable=False),  # In bytes, of each little-endian number.
    Column("data", LargeBinary, nullable=False),
    info=_OURS,
)
# Writers only add to this, so that on PostgreSQL none waits for another's lock on a block.
CHANGES = Table(
    "packed_changes",
    Base.metadata,
    Column("source", CleanText, nullable=False),
    Column("last_id", BigInteger, nullable=False),
    Index(None, "source", "last_id"),
    info=_OURS,
)


def no_change_is_open(connection: Connection) -> bool:
    """On PostgreSQL. If true, it stays so until this transaction ends.

    Another program's open change could not note a block that is packed meanwhile, so the trigger
    shares this lock. A lock on the table would do too, but would wait for a vacuum or cancel it.
    """
    return bool(connection.scalar(text("SELECT pg_try_advisory_xact_lock(1735156083, -1)")))
