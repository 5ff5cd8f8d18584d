"""Running sums of the ledger, so that checking a budget never adds up a month under the lock.

A tally says what a meter's settled rows cost, up to some id, and which rows up to that id were
still open. It is brought up to date from those rows and the later ones alone. Nothing has to tell
it that a call has settled, so a crash, recovery or an import cannot make it wrong.
"""

import functools
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, and_, bindparam, case, func, or_, select
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.base import Base, insert_if_new
from webapp.storage.budgets import Meter
from webapp.storage.columns import Document, now
from webapp.storage.ledger import LedgerEntry

# A process that was given up for dead may only have stalled, and still settle its call.
_MAY_SETTLE_AGAIN = timedelta(days=1)
# Past this many new rows, counting afresh through an index is the shorter way.
_FAR_BEHIND = 100_000
_ledger = LedgerEntry.__table__.c
IS_PENDING = _ledger.status == "pending"
RESERVED = func.coalesce(_ledger.reserved_nano, _ledger.cost_nano)


class StoredTally(Base):
    __tablename__ = "budget_tallies"
    __table_args__ = {"info": {"built_in": True}}

    meter: Mapped[str] = mapped_column(primary_key=True)
    starts: Mapped[datetime]
    ends: Mapped[datetime]
    revision: Mapped[int]  # Rises whenever unpriced rows are filled in.
    through_id: Mapped[int]
    settled: Mapped[int]
    open_ids: Mapped[list[int]] = mapped_column(Document)


@dataclass(frozen=True, slots=True)
class Tally:
    """Amounts are in nano-dollars."""

    meter: Meter
    starts: datetime
    ends: datetime
    revision: int
    through_id: int = 0
    settled: int = 0
    open_ids: tuple[int, ...] = ()
    unsure: int = 0  # What interrupted calls are thought to have cost.
    held: int = 0  # Reserved by calls that are under way.

    @property
    def spent(self) -> int:
        return self.settled + self.unsure

    def recalled(self, connection: Connection) -> Tally:
        """Up to date, from where the stored tally left off. It may be slow, so hold no lock."""
        row = connection.execute(_stored(), {"key": self.meter.key}).first()
        if (
            row is None
            or (row.starts, row.ends, row.revision) != (self.starts, self.ends, self.revision)
            or row.last_id - row.through_id > _FAR_BEHIND
        ):
            return self._counted(connection, afresh=True)
        known = replace(
            self, through_id=row.through_id, settled=row.settled, open_ids=tuple(row.open_ids)
        )
        return known.advanced(connection)

    def advanced(self, connection: Connection) -> Tally:
        return self._counted(connection, afresh=False)

    def _counted(self, connection: Connection, *, afresh: bool) -> Tally:
        meter, last_id = self.meter, connection.scalar(_last_id()) or 0
        values = {
            "subject": int(meter.subject) if meter.scope == "person" else meter.subject,
            "starts": self.starts,
            "ends": self.ends,
            "after": self.through_id,
            "last": last_id,
            "open": self.open_ids,
            "recent": now() - _MAY_SETTLE_AGAIN,
        }
        settled, unsure, held, open_ids = self.settled, 0, 0, []
        for open_id, cost, reserved in connection.execute(_sums(meter.scope, afresh), values):
            held += int(reserved or 0)
            if open_id is None:
                settled += int(cost or 0)
            else:
                unsure += int(cost or 0)
                open_ids.append(open_id)
        sums = (last_id, settled, tuple(open_ids), unsure, held)
        return Tally(meter, self.starts, self.ends, self.revision, *sums)

    def store(self, connection: Connection) -> None:
        names = ("starts", "ends", "revision", "through_id", "settled", "open_ids")
        values = {name: getattr(self, name) for name in names}
        if not connection.execute(_update(), values | {"key": self.meter.key}).rowcount:
            new = insert_if_new(connection, StoredTally.__table__)
            connection.execute(new, values | {"meter": self.meter.key})


@functools.cache
def _last_id() -> Any:
    return select(func.max(_ledger.id))


@functools.cache
def _stored() -> Any:
    table = StoredTally.__table__
    last = func.coalesce(_last_id().scalar_subquery(), 0).label("last_id")
    return select(table, last).where(table.c.meter == bindparam("key"))


@functools.cache
def _update() -> Any:
    return StoredTally.__table__.update().filter_by(meter=bindparam("key"))


@functools.cache
def _sums(scope: str, afresh: bool) -> Any:
    """One row for all that is settled, and one for each call that is open."""
    counts = [_ledger.created_at >= bindparam("starts"), _ledger.created_at < bindparam("ends")]
    if scope != "overall":
        column = _ledger.owner_id if scope == "person" else _ledger.agent
        counts.append(column == bindparam("subject"))
    if afresh:
        wanted = and_(*counts, _ledger.id + 0 <= bindparam("last"))
    else:
        # Inside CASE no index can serve them, so rows are found by id and not by the month.
        new = and_(_ledger.id > bindparam("after"), _ledger.id <= bindparam("last"))
        unseen = or_(new, _ledger.id.in_(bindparam("open", expanding=True)))
        wanted = and_(unseen, case((and_(*counts), 1), else_=0) == 1)
    unsure = and_(_ledger.status == "interrupted", _ledger.created_at > bindparam("recent"))
    return (
        select(
            case((or_(IS_PENDING, unsure), _ledger.id)).label("open_id"),
            func.sum(case((~IS_PENDING, _ledger.cost_nano))),
            func.sum(case((IS_PENDING, RESERVED))),
        )
        .where(wanted)
        .group_by("open_id")
    )
