"""Rates that admins set for models, and the pricing of ledger rows that had none."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from decimal import Decimal
from functools import partial
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from webapp.providers.exchange import Usage
from webapp.providers.prices import Rates
from webapp.storage.admin_settings import change_setting, edit_setting, setting
from webapp.storage.base import Json
from webapp.storage.database import database
from webapp.storage.ledger import Charge, LedgerEntry
from webapp.storage.runs import refresh_totals

KEY = "prices"
_BATCH = 250
_PAUSE_SECONDS = 0.01  # Another process gets the write lock only if it finds it free.
_ledger = LedgerEntry.__table__
UNPRICED = (_ledger.c.cost_source == "unknown") & (_ledger.c.status != "pending")


def rates_in(prices: Json, model: str) -> Rates | None:
    if (stored := prices.get("models", {}).get(model)) is None:
        return None
    return Rates(**{kind: Decimal(rate) for kind, rate in stored.items()})


def own_prices() -> dict[str, Rates]:
    prices = setting(KEY)
    found = {model: rates_in(prices, model) for model in sorted(prices.get("models", {}))}
    return {model: rates for model, rates in found.items() if rates}


def set_price(model: str, rates: Rates) -> None:
    """For calls that start from now on, in every process. `model` is `provider/model`."""
    stored = {kind: f"{rate:f}" for kind, rate in asdict(rates).items() if rate is not None}
    change_setting(KEY, lambda prices: prices.setdefault("models", {}).update({model: stored}))


def remove_price(model: str) -> None:
    change_setting(KEY, lambda prices: prices.get("models", {}).pop(model, None))


def fill_in(model: str, rates: Rates) -> int:
    """Price this model's rows that have no price, and return how many. No other row changes."""
    provider, _, name = model.partition("/")
    entry = _ledger.c
    usage = [entry[field] for field in Usage().by_name()]
    found = select(entry.id, entry.run_id, entry.turn_id, entry.usage_estimated, *usage)
    found = found.where(UNPRICED, entry.provider == provider, entry.model == name)
    filled = after = 0
    while True:
        with database().read() as connection:
            batch = found.where(entry.id > after).order_by(entry.id).limit(_BATCH)
            rows = connection.execute(batch).all()
        if not rows:
            return filled
        changes = [
            Charge.of(Usage(*row[4:]), rates, estimated=row.usage_estimated).columns()
            | {"row_id": row.id}
            for row in rows
        ]
        filled += database().write(partial(_price, rows, changes))
        after = rows[-1].id
        time.sleep(_PAUSE_SECONDS)


def _price(rows: Sequence[Row[*tuple[Any, ...]]], changes: list[Json], c: Connection) -> int:
    still_unpriced = _ledger.update().where(_ledger.c.id == bindparam("row_id"), UNPRICED)
    count = c.execute(still_unpriced, changes).rowcount
    for run_id, turn_id in {(row.run_id, row.turn_id) for row in rows}:
        refresh_totals(c, run_id, turn_id)
    edit_setting(c, KEY, lambda prices: prices.update(revision=prices.get("revision", 0) + 1))
    return count
