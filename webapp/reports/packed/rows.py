"""Some of a table's rows, to narrow down, add up and rank."""

from __future__ import annotations

import functools
import itertools
from collections import namedtuple
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from sqlalchemy import select

from webapp.reports.packed.columns import Columns, Numbers
from webapp.storage.expressions import one_of, unplanned

Label = TypeVar("Label", bound=Hashable)
Kind = Any  # A named tuple of the columns of its source's `kind`.


@functools.cache
def _named_tuple(*names: str) -> Any:
    """Its fields are read many times sooner than a `Row`'s."""
    return namedtuple("Kind", names)


@dataclass(frozen=True, slots=True)
class Rows:
    columns: Columns
    kinds: Sequence[Kind]  # Some may have no rows here.
    kind: Numbers  # Of each row, as a place in `kinds`.
    places: Numbers | None = None  # In `columns`, unless these are all of its rows.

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

    def of_kinds(self, wanted: Callable[[Kind], object]) -> Rows:
        return self.where(np.array([bool(wanted(k)) for k in self.kinds], bool).take(self.kind))

    def among(self, name: str, values: Any) -> Rows:
        return self.where(np.isin(self[name], values))

    def between(self, name: str, low: int, high: int) -> Rows:
        values = self[name]
        return self.where((values >= low) & (values <= high))

    def _groups(
        self, label: Callable[[Kind], Label], edges: Sequence[int]
    ) -> tuple[list[tuple[int, Label]], Numbers]:
        """Each bar with each label, and for each row the place of its own among those."""
        known: dict[Label, int] = {}
        places = [known.setdefault(label(kind), len(known)) for kind in self.kinds]
        group = np.array(places, np.intp).take(self.kind)
        if inner := edges[1:-1]:
            group += np.searchsorted(inner, self["time"], "right") * len(known)
        return list(itertools.product(range(len(inner) + 1), known)), group

    def sums(
        self, label: Callable[[Kind], Label], names: Sequence[str], edges: Sequence[int] = ()
    ) -> Iterator[tuple[int, Label, list[int]]]:
        """For each bar and label that has rows: how many, and then the sum of each column.

        `edges` are times, and every row must lie between the first and the last.
        """
        groups, group = self._groups(label, edges)
        totals = np.zeros((len(names) + 1, len(groups)), np.int64)
        totals[0] = np.bincount(group, minlength=len(groups))
        for total, name in zip(totals[1:], names, strict=True):
            np.add.at(total, group, self[name].astype(np.int64, copy=False))
        used = np.flatnonzero(totals[0])
        for place, figures in zip(used.tolist(), totals.T[used].tolist(), strict=True):
            yield *groups[place], figures

    def split(
        self, label: Callable[[Kind], Label], edges: Sequence[int] = ()
    ) -> Iterator[tuple[int, Label, Rows]]:
        """The rows of each bar and label that has any."""
        groups, group = self._groups(label, edges)
        order = np.argsort(group.astype(np.min_scalar_type(len(groups))), kind="stable")
        ends = np.cumsum(np.bincount(group, minlength=len(groups))).tolist()
        for named, (start, end) in zip(groups, itertools.pairwise([0, *ends]), strict=True):
            if end > start:
                yield *named, self._at(order[start:end])

    def ranked(self, name: str, *percents: int) -> list[int]:
        """Percentiles by nearest rank, of the values that are not negative. With none, none."""
        values = self[name]
        values = np.sort(values[values >= 0])
        return [int(values[-(-len(values) * p // 100) - 1]) for p in percents if len(values)]

    def first(self, name: str, count: int, *, descending: bool) -> Rows:
        """In the order of this column, and then of their ids."""
        values = -self[name].astype(np.int64) if descending else self[name]
        some = np.arange(len(values))
        if count < len(values):
            some = np.flatnonzero(values <= np.partition(values, count - 1)[count - 1])
        some = some[::-1] if descending else some
        return self._at(some[np.argsort(values[some], kind="stable")[:count]])

    def largest(self, name: str, by: str, count: int) -> dict[int, int]:
        """The values of `by` with the largest sums of `name`. The lesser wins a tie."""
        order = np.argsort(keys := self[by], kind="stable")
        keys = keys[order]
        starts = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))
        totals = np.add.reduceat(self[name][order], starts, dtype=np.int64)
        top = np.argsort(-totals, kind="stable")[:count]
        return dict(zip(keys[starts[top]].tolist(), totals[top].tolist(), strict=True))
