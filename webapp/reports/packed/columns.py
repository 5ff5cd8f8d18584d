"""Reads a table's columns: from the blocks that are up to date, and otherwise from its rows."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, Select, bindparam, select

from webapp.reports.packed.ranges import BLOCK_ROWS, Range, end_of_block, ranges_of
from webapp.reports.packed.sources import Source
from webapp.storage.blocks import BLOCKS
from webapp.storage.columns import MAX_ID
from webapp.storage.expressions import Joined

Numbers = NDArray[Any]
# Beside its source's columns and `id`, a block has `kind`, which is a place in its `kind_hash` and
# its `kind_example`. The example is the id of one of the block's rows.
Block = dict[str, Numbers]
Query = Select[*tuple[Any, ...]]
_NONE = np.zeros(0, np.int8)


def _as_texts(query: Any) -> Query:
    return select(*map(Joined, query.subquery().c))


def _parsed(text: str | None) -> Numbers:
    return np.fromstring(text or "", dtype=np.int64, sep=",")


def _narrowed(values: Numbers) -> Numbers:
    most = max(-int(values.min(initial=0)), int(values.max(initial=0)))
    return values.astype(next(f"<i{n}" for n in (1, 2, 4, 8) if n == 8 or most < 256**n // 2))


@functools.cache
def _queries(source: Source) -> tuple[Query, Query]:
    key = source.table.c.id
    inside = key > bindparam("after"), key <= bindparam("last")
    named = (column.label(name) for name, column in source.columns.items())
    kinds = select(Joined(key), *source.kind).where(*inside).group_by(*source.kind)
    return _as_texts(select(key, *named).where(*inside)), kinds


def read_block(connection: Connection, source: Source, ids: Range) -> Block:
    """From the rows themselves."""
    (columns, kinds), ends = _queries(source), {"after": ids.after, "last": ids.last}
    values = [_parsed(text) for text in connection.execute(columns, ends).one()]
    order = np.argsort(values[0])
    block = {name: v[order] for name, v in zip(("id", *source.columns), values, strict=True)}
    if source.kind:
        found = connection.execute(kinds, ends).all()
        members = [_parsed(row[0]) for row in found]
        digests = (hashlib.blake2b(repr(row[1:]).encode(), digest_size=8) for row in found)
        block["kind_hash"] = np.frombuffer(b"".join(d.digest() for d in digests), "<i8")
        block["kind_example"] = np.array([some[0] for some in members], np.int64)
        places = np.repeat(np.arange(len(found)), [len(some) for some in members])
        block["kind"] = places[np.argsort(np.concatenate([_NONE, *members]))]
    return {name: _narrowed(values) for name, values in block.items()}


class Reader:
    """One moment of the database: its connection is a snapshot. Nothing is read twice."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        # Not the `Columns`, which refer back: such a cycle would keep the arrays for long.
        self._columns: dict[tuple[Source, *tuple[Range, ...]], Block] = {}
        self._afresh: dict[tuple[Source, Range], list[Block]] = {}

    def numbers(self, query: Any) -> list[Numbers]:
        """Each column of a query for whole numbers that are never null."""
        return [_parsed(text) for text in self.connection.execute(_as_texts(query)).one()]

    def columns(
        self, source: Source, name: str = "id", low: int = -MAX_ID, high: int = MAX_ID
    ) -> Columns:
        """At least the rows in which this column lies from `low` to `high`."""
        ranges = ranges_of(self.connection, source, name, low, high)
        return Columns(self, source, ranges, self._columns.setdefault((source, *ranges), {}))

    def pieces(self, source: Source, name: str, ranges: Sequence[Range]) -> Iterator[Numbers]:
        which: dict[str, object] = {"source": source.table.name, "name": name}
        which |= {"after": ranges[0].after, "last": ranges[-2:][0].last}
        found = self.connection.execute(_stored(), which).all()
        stored = {last: np.frombuffer(data, f"<i{width}") for last, width, data in found}
        for ids in ranges:
            if ids.is_packed:
                yield stored[ids.last]
                continue
            if (source, ids) not in self._afresh:
                self._afresh[source, ids] = list(self._read(source, ids))
            yield from (block[name] for block in self._afresh[source, ids])

    def _read(self, source: Source, ids: Range) -> Iterator[Block]:
        while last := end_of_block(self.connection, source, ids, 16 * BLOCK_ROWS):
            yield read_block(self.connection, source, ids._replace(last=last))
            ids = ids._replace(after=last)
        yield read_block(self.connection, source, ids)


@functools.cache
def _stored() -> Query:
    query = select(*BLOCKS.c["last_id", "width", "data"])
    query = query.filter_by(source=bindparam("source"), name=bindparam("name"))
    return query.where(BLOCKS.c.last_id.between(bindparam("after"), bindparam("last")))


@dataclass(frozen=True, slots=True)
class Columns:
    """Rows in the order of their ids. Each column is read when it is first asked for."""

    reader: Reader
    source: Source
    ranges: Sequence[Range]
    read: Block

    def __getitem__(self, name: str) -> Numbers:
        if name not in self.read:
            self.read[name] = np.concatenate(list(self._pieces(name)))
        return self.read[name]

    def _pieces(self, name: str) -> Iterator[Numbers]:
        return self.reader.pieces(self.source, name, self.ranges)

    @property
    def kinds(self) -> tuple[Numbers, Numbers]:
        """The id of one row of each kind, and for each row the place of its kind among those."""
        if "examples" not in self.read:
            hashes = list(self._pieces("kind_hash"))
            _, first, places = np.unique(
                np.concatenate(hashes), return_index=True, return_inverse=True
            )
            ends = np.cumsum([len(some) for some in hashes])
            by_block = np.split(places.astype(np.int32), ends[:-1])
            each = map(np.take, by_block, self._pieces("kind"), strict=True)
            self.read["places"] = np.concatenate(list(each))
            self.read["examples"] = self["kind_example"][first]
        return self.read["examples"], self.read["places"]
