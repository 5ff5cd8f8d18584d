"""Counters for Prometheus, summed from the tables, so it does not matter which process ran a turn.

The sums are stored with how far they reach and which rows were still open then. A scrape reads only
those rows and the newer ones, and deleting a chat takes nothing off a counter.
"""

import copy
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, case, func, select

from webapp.providers.exchange import Json
from webapp.reports.dashboard.conditions import IS_OUTERMOST, ledger, not_a_trial, runs, spans
from webapp.reports.packed.sources import MICROSECONDS_TAKEN
from webapp.storage import AgentRun, LedgerEntry, Span
from webapp.storage.admin_settings import edit_setting, read_settings
from webapp.storage.database import database
from webapp.storage.ledger import TOKEN_KINDS

KEY = "metrics"
MAX_LABEL_VALUES = 50  # For each of agent, model and tool. Later ones count as `OTHER`.
OTHER = "(other)"
BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)  # Seconds.
_ROWS_AT_ONCE = 200_000
# On PostgreSQL a row can be committed after others with higher ids.
_MAY_STILL_APPEAR = 1000
_BETWEEN_LABELS = "\n"
_counting = threading.Lock()


class Counts:
    """Whole numbers by name and labels. Money is in nano-dollars and time in milliseconds."""

    def __init__(self, stored: Json) -> None:
        self.stored: Json = copy.deepcopy({"reach": {}, "labels": {}, "sums": {}} | stored)

    def label(self, kind: str, value: str, *, may_be_new: bool = True) -> str:
        known = self.stored["labels"].setdefault(kind, [])
        value = " ".join(value[:100].split())
        if value not in known and may_be_new and len(known) < MAX_LABEL_VALUES:
            known.append(value)
        return value if value in known else OTHER

    def add(self, name: str, amount: Any, *labels: str) -> None:
        sums, key = self.stored["sums"].setdefault(name, {}), _BETWEEN_LABELS.join(labels)
        sums[key] = sums.get(key, 0) + int(amount or 0)

    def time(self, name: str, row: Any, label: str) -> None:
        if row.bucket is not None:
            self.add(f"{name}_buckets", row.number, label, str(row.bucket))
            self.add(name, row.ms, label)

    def series(self, name: str) -> list[tuple[list[str], int]]:
        sums = self.stored["sums"].get(name, {})
        return [(key.split(_BETWEEN_LABELS), sums[key]) for key in sorted(sums)]


def _bucket(ms: Any) -> ColumnElement[Any]:
    within = [(ms <= round(limit * 1000), place) for place, limit in enumerate(BUCKETS)]
    return case(*within, (ms.is_not(None), len(BUCKETS))).label("bucket")


def _add_turns(counts: Counts, row: Any) -> None:
    counts.add("turns", row.number, agent := counts.label("agent", row.agent), row.status)
    counts.time("turn_ms", row, agent)


def _add_generations(counts: Counts, row: Any) -> None:
    agent, model = (
        counts.label("agent", row.agent),
        counts.label("model", f"{row.provider}/{row.model}"),
    )
    counts.add("generations", row.number, agent, model, row.status)
    counts.add("cost_nano", row.cost, agent, model)
    counts.add("unpriced", row.number - row.priced, model)
    for kind in TOKEN_KINDS:
        counts.add("tokens", getattr(row, kind), agent, model, kind)
    counts.time("first_token_ms", row, model)


def _add_calls(counts: Counts, row: Any) -> None:
    # A model can make up any name, so a tool gets a label only once it has been seen to work.
    tool = counts.label("tool", row.label, may_be_new=row.status == "done")
    counts.add("tool_calls", row.number, tool, row.status)


@dataclass(frozen=True, slots=True)
class _Source:
    table: Table
    is_open: ColumnElement[bool]
    counted: list[ColumnElement[bool]]
    groups: list[Any]
    sums: list[Any]
    add: Callable[[Counts, Any], None]


_TURN_MS = MICROSECONDS_TAKEN // 1000
_SOURCES = (
    _Source(
        AgentRun.__table__,
        runs.finished_at.is_(None),
        [IS_OUTERMOST, runs.purpose == "reply"],
        [runs.agent, runs.status, _bucket(_TURN_MS)],
        [func.sum(_TURN_MS).label("ms")],
        _add_turns,
    ),
    _Source(
        LedgerEntry.__table__,
        ledger.status == "pending",
        [],
        [
            ledger.agent,
            ledger.provider,
            ledger.model,
            ledger.status,
            _bucket(ledger.first_token_ms),
        ],
        [
            func.sum(ledger.first_token_ms).label("ms"),
            func.sum(ledger.cost_nano).label("cost"),
            func.count(ledger.cost_nano).label("priced"),
            *(func.sum(ledger[f"{kind}_tokens"]).label(kind) for kind in TOKEN_KINDS),
        ],
        _add_generations,
    ),
    _Source(
        Span.__table__,
        (spans.status == "started") & ~spans.by_hand,
        [spans.kind == "tool", ~spans.by_hand, not_a_trial(spans.run_id)],
        [spans.label, spans.status],
        [],
        _add_calls,
    ),
)


def _count(connection: Connection, counts: Counts, source: _Source, which: Any) -> list[int]:
    """Add the rows that have ended, and return the ids of those that have not."""
    open_id = case((source.is_open, source.table.c.id)).label("open_id")
    query = select(open_id, func.count().label("number"), *source.groups, *source.sums)
    query = query.where(which, *source.counted).group_by(open_id, *source.groups)
    rows = connection.execute(query).all()
    for row in sorted(rows, key=lambda row: row.status != "done"):
        if row.open_id is None:
            source.add(counts, row)
    return [row.open_id for row in rows if row.open_id is not None]


def _advance(connection: Connection, counts: Counts, source: _Source) -> None:
    ids = source.table.c.id
    reached, awaited = counts.stored["reach"].get(source.table.name, (0, []))
    last = max(reached, connection.scalar(select(func.max(ids))) or 0)
    still_open = _count(connection, counts, source, ids.in_(awaited)) if awaited else []
    for start in range(reached, last, _ROWS_AT_ONCE):
        new = (ids > start) & (ids <= min(last, start + _ROWS_AT_ONCE))
        still_open += _count(connection, counts, source, new)
    recent = max(0, last - _MAY_STILL_APPEAR)
    unseen = {*(n for n in awaited if n > recent), *range(max(reached, recent) + 1, last + 1)}
    unseen -= set(connection.scalars(select(ids).where(ids.in_(unseen)))) if unseen else set()
    counts.stored["reach"][source.table.name] = [last, sorted({*still_open, *unseen})]


def read_counts() -> Counts:
    with _counting:  # The first scrape reads every row, and an impatient scraper asks again.
        with database().snapshot() as connection:
            (before,) = read_settings(connection, KEY)
            counts = Counts(before)
            for source in _SOURCES:
                _advance(connection, counts, source)

        def keep(stored: Json) -> None:
            if stored == before:  # Or else another process has counted on, and its sums stand.
                stored.update(counts.stored)

        if counts.stored != before:
            database().write(lambda connection: edit_setting(connection, KEY, keep))
    return counts


def unfinished_turns() -> Iterable[tuple[str, int]]:
    found = select(runs.status, func.count()).where(runs.finished_at.is_(None), IS_OUTERMOST)
    with database().read() as connection:
        counted = dict(connection.execute(found.group_by(runs.status)).all())
    return [(status, counted.get(status, 0)) for status in ("pending", "running", "waiting")]
