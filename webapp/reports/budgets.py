"""Spend against each budget, and the models that the ledger has no price for."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, case, func, select

from webapp.storage import LedgerEntry, User
from webapp.storage.budgets import PERIODS, SCOPES, Budgets, Meter
from webapp.storage.own_prices import UNPRICED
from webapp.storage.tallies import IS_PENDING, RESERVED


@dataclass(slots=True)
class Use:
    spent: int = 0
    held: int = 0
    unpriced: int = 0


@dataclass(slots=True)
class Standing:
    meter: Meter
    name: str
    limit: int
    use: Use
    # For everyone's budget: the people whom it covers and who have used it, most first.
    people: list[Standing] = field(default_factory=list)


def _uses(
    connection: Connection, budgets: Budgets, at: datetime, *only: ColumnElement[bool]
) -> dict[Meter, Use]:
    uses: dict[Meter, Use] = defaultdict(Use)
    entry = LedgerEntry
    sums = select(
        entry.owner_id,
        entry.agent,
        func.sum(case((~IS_PENDING, entry.cost_nano))),
        func.sum(case((IS_PENDING, RESERVED))),
        func.count() - func.count(entry.cost_nano),
    ).group_by(entry.agent, entry.owner_id)
    for period in {Meter.from_key(key).period for key in budgets.limits}:
        starts, ends = budgets.bounds(period, at)
        within = sums.where(entry.created_at >= starts, entry.created_at < ends, *only)
        for owner_id, agent, spent, held, unpriced in connection.execute(within):
            for scope, subject in (("overall", ""), ("agent", agent), ("person", str(owner_id))):
                use = uses[Meter(scope, period, subject)]
                use.spent += int(spent or 0)
                use.held += int(held or 0)
                use.unpriced += unpriced
    return uses


def standings(connection: Connection, budgets: Budgets, at: datetime) -> list[Standing]:
    uses = _uses(connection, budgets, at)
    names = {str(user.id): user.name for user in connection.execute(select(User.id, User.name))}
    found = []
    for key, limit in budgets.limits.items():
        meter = Meter.from_key(key)
        name = names.get(meter.subject, "Deleted") if meter.scope == "person" else meter.subject
        found.append(standing := Standing(meter, name, limit, uses.get(meter, Use())))
        if meter.scope == "everyone":
            own = (Meter("person", meter.period, user_id) for user_id in names)
            covered = (m for m in own if m in uses and m.key not in budgets.limits)
            standing.people = [Standing(m, names[m.subject], limit, uses[m]) for m in covered]
            standing.people.sort(key=lambda person: -person.use.spent)
    periods = list(PERIODS)
    found.sort(key=lambda s: (SCOPES.index(s.meter.scope), s.name, periods.index(s.meter.period)))
    return found


def own_standings(
    connection: Connection, budgets: Budgets, person: User, at: datetime
) -> list[Standing]:
    """The budgets that count this person's calls alone. The others would tell of other people."""
    own = [(m, limit) for m, limit in budgets.covering(person.id, "") if m.scope == "person"]
    uses = _uses(connection, budgets, at, LedgerEntry.owner_id == person.id) if own else {}
    return [Standing(meter, person.name, limit, uses.get(meter, Use())) for meter, limit in own]


def unpriced_models(connection: Connection) -> Sequence[Row[*tuple[Any, ...]]]:
    entry = LedgerEntry
    models = select(
        (entry.provider + "/" + entry.model).label("name"),
        func.count().label("generations"),
        func.sum(entry.input_tokens).label("input_tokens"),
        func.sum(entry.output_tokens).label("output_tokens"),
    )
    grouped = models.where(UNPRICED).group_by(entry.provider, entry.model)
    return connection.execute(grouped.order_by(func.count().desc(), "name")).all()
