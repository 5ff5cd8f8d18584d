"""The people, agents and models that the filter bar offers."""

from dataclasses import dataclass
from operator import attrgetter
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, func, select

from webapp.reports.dashboard.conditions import ledger
from webapp.reports.packed.sources import CALLS
from webapp.storage import User
from webapp.storage.database import Database, database

_NAMES = ("agent", "provider", "model")
_Seen = frozenset[tuple[int | None, str, str, str]]
# The ledger only grows, so each page reads just the rows since the last one that was read.
_seen: WeakKeyDictionary[Database, tuple[int, _Seen]] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class Choices:
    people: list[str]
    agents: list[str]
    models: list[str]


def _since(connection: Connection, mark: int) -> _Seen:
    new = select(ledger.owner_id, *ledger[*_NAMES]).where(ledger.id > mark).distinct()
    return frozenset(map(tuple, connection.execute(new)))


def _ever(connection: Connection) -> _Seen:
    from webapp.reports.packed.columns import Reader
    from webapp.reports.packed.rows import Rows

    used = Rows.of(Reader(connection).columns(CALLS)).sums(attrgetter(*_NAMES), [], by="owner")
    return frozenset((owner, *names) for _, owner, names, _ in used)


def choices_for(viewer: User) -> Choices:
    mark, seen = _seen.get(database(), (0, frozenset()))
    with database().snapshot() as connection:
        if (last := connection.scalar(select(func.max(ledger.id))) or 0) != mark:
            seen |= _since(connection, mark) if mark else _ever(connection)
            _seen[database()] = last, seen
        names = select(User.name).order_by(User.name_key)
        people = list(connection.scalars(names)) if viewer.is_admin else []
    used = [kind for kind in seen if viewer.is_admin or kind[0] == viewer.id]
    return Choices(people, sorted({k[1] for k in used}), sorted({f"{k[2]}/{k[3]}" for k in used}))
