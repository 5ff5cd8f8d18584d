"""The people, agents and models that the filter bar offers."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from sqlalchemy import func, select

from webapp.reports.dashboard.conditions import ledger
from webapp.storage import User
from webapp.storage.database import Database, database

_Seen = frozenset[tuple[int | None, str, str, str]]
# The ledger only grows, so each page reads just the rows since the last one that was read.
_seen: WeakKeyDictionary[Database, tuple[int, _Seen]] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class Choices:
    people: list[str]
    agents: list[str]
    models: list[str]


def choices_for(viewer: User) -> Choices:
    mark, seen = _seen.get(database(), (0, frozenset()))
    with database().snapshot() as connection:
        if (last := connection.scalar(select(func.max(ledger.id))) or 0) != mark:
            kinds = ledger["owner_id", "agent", "provider", "model"]
            new = select(*kinds).where(ledger.id > mark) if mark else select(*kinds)
            seen |= {tuple(row) for row in connection.execute(new.distinct())}
            _seen[database()] = last, seen
        names = select(User.name).order_by(User.name_key)
        people = list(connection.scalars(names)) if viewer.is_admin else []
    used = [kind for kind in seen if viewer.is_admin or kind[0] == viewer.id]
    return Choices(people, sorted({k[1] for k in used}), sorted({f"{k[2]}/{k[3]}" for k in used}))
