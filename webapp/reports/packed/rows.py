"""Some of a table's rows, to narrow down, add up and rank."""

import functools
import itertools
from collections import namedtuple
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sqlalchemy import select

from webapp.reports.packed.columns import Block, Columns, Numbers
from webapp.storage.expressions import one_of, unplanned

Kind = Any  # A named tuple of the columns of its source's `kind`.


@functools.cache
def _named_tuple(*names: str) -> Any:
    """Its fields are read many times sooner than a `Row`'s."""
    return namedtuple("Kind", names)


def _least(values: Numbers, count: int) -> Numbers:
    """The places of the least values, in order. The earlier wins a tie."""
    some = np.arange(len(values))
    if count < len(values):
        some = np.flatnonzero(values <= np.partition(values, count - 1)[count - 1])
    return some[np.argsort(values[some], kind="stable")[:count]]


@dataclass(frozen=True, slots=True)
class Rows:
    columns: Columns | Block
    kinds: Sequence[Kind]  # Some may have no rows here.
    kind: Numbers  # Of each row, as a place in `kinds`.
    places: Numbers | None = None  # In `columns`, unless these are all of its rows.
    _tested: dict[object, Numbers] = field(default_factory=dict)  # Shared with each narrower set.

    @classmethod
    def of(cls, columns: Columns, *conditions: Any) -> Rows:
        """The conditions may read only what the source's `kind` holds."""
        (examples, kind), source = columns.kinds, columns.source
        key = source.table.c.id
        query = select(*source.kind, key).where(one_of(key, examples.tolist()))
        query = query.where(unplanned(*conditions)) if conditions else query
        result = columns.reader.connection.execute(query)
        named = _named_tuple(*result.keys())
        found = {row[-1]: named._make(row) for row in result.all()}
        passed = np.isin(examples, list(found))
        kinds = [found[example] for example in examples[passed].tolist()]
        if passed.all():
            return cls(columns, kinds, kind)
        places = np.flatnonzero(passed.take(kind))
        return cls(columns, kinds, (np.cumsum(passed) - 1).take(kind.take(places)), places)

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, name: str) -> Numbers:
        values = self.columns[name]
        return values if self.places is None else values.take(self.places)

    def _at(self, some: Numbers) -> Rows:
        places = some if self.places is None else self.places.take(some)
        return replace(self, kind=self.kind.take(some), places=places)

    def where(self, wanted: Numbers) -> Rows:
        return self if wanted.all() else self._at(np.flatnonzero(wanted))

    def having(self, name: str, *values: object) -> Rows:
        """Those whose kind has one of these values."""
        if (name, values) not in self._tested:
            found = [getattr(kind, name) in values for kind in self.kinds]
            self._tested[name, values] = np.array(found, bool)
        return self.where(self._tested[name, values].take(self.kind))

    def among(self, name: str, values: Any) -> Rows:
        return self.where(np.isin(self[name], values))

    def between(self, name: str, low: int, high: int) -> Rows:
        values = self[name]
        return self.where((values >= low) & (values <= high))

    def _groups[Label: Hashable](
        self, label: Callable[[Kind], Label], edges: Sequence[int], by: str | None = None
    ) -> tuple[tuple[range, list[int], list[Label]], Numbers]:
        """The bars, the values of `by` and the labels, and each row's place in their product."""
        known: dict[Label, int] = {}
        places = [known.setdefault(label(kind), len(known)) for kind in self.kinds]
        group, values, inner = np.array(places, np.intp).take(self.kind), [0], edges[1:-1]
        if by:
            distinct = np.unique(column := self[by])
            group += np.searchsorted(distinct, column) * len(known)
            values = distinct.tolist()
        if inner:
            group += np.searchsorted(inner, self["time"], "right") * (len(known) * len(values))
        return (range(len(inner) + 1), values, list(known)), group

    def _summed(self, group: Numbers, names: Sequence[str]) -> Iterator[Numbers]:
        """The groups that have rows, how many each has, and then each column's sums."""
        counts = np.bincount(group)
        yield (used := np.flatnonzero(counts))
        yield counts[used]
        for name in names:
            total = np.zeros_like(counts)
            np.add.at(total, group, self[name].astype(np.int64, copy=False))
            yield total[used]

    def folded(self, names: Sequence[str], by: str) -> Rows:
        """One row of sums for each kind and value of `by`, with the `count` that it stands for."""
        (_, values, kinds), group = self._groups(lambda kind: kind, (), by)
        used, *totals = self._summed(group, names)
        value, kind = np.divmod(used, len(kinds) or 1)
        columns = dict(zip(("count", *names), totals, strict=True))
        return Rows(columns | {by: np.array(values, np.int64)[value]}, kinds, kind)

    def sums[Label: Hashable](
        self,
        label: Callable[[Kind], Label],
        names: Sequence[str],
        edges: Sequence[int] = (),
        by: str | None = None,
    ) -> Iterator[tuple[int, int, Label, list[int]]]:
        """For each bar, value of `by` and label that has rows: how many, then each column's sum.

        `edges` are times, and every row must lie between the first and the last.
        """
        (_, values, labels), group = self._groups(label, edges, by)
        used, *totals = (column.tolist() for column in self._summed(group, names))
        for place, *figures in zip(used, *totals, strict=True):
            rest, named = divmod(place, len(labels))
            bar, value = divmod(rest, len(values))
            yield bar, values[value], labels[named], figures

    def split[Label: Hashable](
        self, label: Callable[[Kind], Label], edges: Sequence[int] = ()
    ) -> Iterator[tuple[int, Label, Rows]]:
        """The rows of each bar and label that has any."""
        (bars, _, labels), group = self._groups(label, edges)
        groups = list(itertools.product(bars, labels))
        order = np.argsort(group.astype(np.min_scalar_type(len(groups))), kind="stable")
        ends = np.cumsum(np.bincount(group, minlength=len(groups))).tolist()
        for named, (start, end) in zip(groups, itertools.pairwise([0, *ends]), strict=True):
            if end > start:
                yield *named, self._at(order[start:end])

    def ranked(self, name: str, *percents: int) -> list[int]:
        """Percentiles by nearest rank, of the values that are not negative. With none, none."""
        values = self[name]
        if not len(values := values[values >= 0]):
            return []
        ranks = [-(-len(values) * percent // 100) - 1 for percent in percents]
        found: list[int] = np.partition(values, ranks)[ranks].tolist()
        return found

    def first(self, name: str, count: int, *, descending: bool) -> Rows:
        """In the order of this column, and then of their ids."""
        if not descending:
            return self._at(_least(self[name], count))
        return self._at(len(self) - 1 - _least(~self[name][::-1], count))

    def totals(self, name: str, by: str, ids: Numbers | None = None) -> Rows:
        """A row for each value of `by`, or each of `ids`, with that `id` and its sum of `name`."""
        order = np.argsort(keys := self[by], kind="stable")
        keys = keys[order]
        starts = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))
        keys, sums = keys[starts], np.add.reduceat(self[name][order], starts, dtype=np.int64)
        if ids is not None:
            each = np.zeros(len(ids := np.sort(ids)), np.int64)
            each[np.isin(ids, keys)] = sums[np.isin(keys, ids)]
            keys, sums = ids, each
        return Rows({"id": keys, name: sums}, [None], np.zeros(len(keys), np.int8))
