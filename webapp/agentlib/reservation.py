"""What admins allow one provider call: the rates that it pays, and room in each budget."""

from dataclasses import replace
from datetime import datetime

from sqlalchemy import Connection

from webapp.agentlib.errors import BudgetError, UnpricedModelError
from webapp.agentlib.journal import Journal
from webapp.agentlib.recovery import interrupt_lapsed_runs, settle_orphans
from webapp.providers.catalog import Model
from webapp.providers.exchange import Completion, Json, Request, Usage
from webapp.providers.prices import Rates
from webapp.storage import budgets, own_prices
from webapp.storage.admin_settings import lock_setting, read_settings
from webapp.storage.budgets import PERIODS, Budgets, Meter
from webapp.storage.columns import to_nano
from webapp.storage.database import database
from webapp.storage.money import money
from webapp.storage.tallies import Tally

_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class Reservation:
    """With no budget, its one statement is the read of the settings."""

    def __init__(self, journal: Journal, model: Model, at: datetime) -> None:
        self._model, self._at = model, at
        with database().read() as connection:
            rules, prices = read_settings(connection, budgets.KEY, own_prices.KEY)
        self._budgets = Budgets(**rules)
        self._own_rates = own_prices.rates_in(prices, model.name)
        self._revision: int = prices.get("revision", 0)
        self._limits = dict(self._budgets.covering(journal.owner_id, journal.agent))
        self._tallies: list[Tally] = []
        self.reserved: int | None = None  # Nano-dollars.
        self.refusal: BudgetError | None = None

    def rates(self, usage: Usage, reply: Completion | None = None) -> Rates | None:
        return self._own_rates or self._model.rates(usage, self._at, reply)

    def capped(self, request: Request) -> Request:
        """Without a cap on its output, nobody could say what a call may cost."""
        if not self._limits or request.options.max_tokens:
            return request
        cap, window = self._budgets.output_cap, self._model.context_window
        cap = min(cap, max(window // 4, 1)) if window else cap  # What shortening leaves for it.
        return replace(request, options=replace(request.options, max_tokens=cap))

    def prepare(self, input_tokens: int, body: Json) -> str | None:
        """Do the slow part before the write lock is taken. Return a warning, if one is due."""
        if not self._limits:
            return None
        # Read from the body, since some providers' caps are raised to make room for thinking.
        most = Usage(input_tokens, max(body.get(name) or 0 for name in _CAPS))
        if (rates := self.rates(most)) is None:
            self.refusal = UnpricedModelError(
                f"{self._model.name} has no price, so its cost cannot be held to a budget. "
                "An admin can set one under Admin, Prices."
            )
            return None
        self.reserved = to_nano(rates.cost(most))
        if not self.reserved:
            return None
        self._count()
        short = self._short(self._tallies)
        if any(tally.held for tally in short):
            # A script that died holds its reservation, and there may be no server to free it.
            interrupt_lapsed_runs(client_id=None)
            settle_orphans()
        return None if short else self._warning()

    def take(self, connection: Connection) -> bool:
        """Whether the call may go on. Its ledger row must be opened in this same transaction."""
        if self._budgets.limits or not database().is_sqlite:  # One may just have been set.
            # Calls take turns here, which also makes ledger rows appear in the order of their ids.
            lock_setting(connection, budgets.KEY)
        if self._tallies:
            tallies = [tally.advanced(connection) for tally in self._tallies]
            for tally in tallies:
                tally.store(connection)
            short = self._short(tallies)
            self.refusal = self._refusal(max(short, key=lambda t: t.ends)) if short else None
        return self.refusal is None

    def _count(self) -> None:
        with database().read() as connection:
            self._tallies = [
                Tally(
                    meter, *self._budgets.bounds(meter.period, self._at), self._revision
                ).recalled(connection)
                for meter in self._limits
            ]

    def _needed(self, tally: Tally) -> int:
        return tally.spent + tally.held + (self.reserved or 0)

    def _short(self, tallies: list[Tally]) -> list[Tally]:
        return [t for t in tallies if self._needed(t) > self._limits[t.meter]]

    def _name(self, meter: Meter) -> str:
        """Only a person's own budget is given in dollars: what others spend is for admins."""
        every = PERIODS[meter.period]
        if meter.scope == "person":
            return f"Your {every} budget of {money(self._limits[meter])}"
        if meter.scope == "agent":
            return f"The {every} budget of the {meter.subject} agent"
        return f"The overall {every} budget"

    def _resets(self, meter: Meter) -> str:
        return f"It resets on {self._budgets.resets(meter.period, self._at)}."

    def _warning(self) -> str | None:
        tally = max(self._tallies, key=lambda t: self._needed(t) / self._limits[t.meter])
        meter, limit = tally.meter, self._limits[tally.meter]
        if self._needed(tally) * 100 < limit * self._budgets.warn_percent:
            return None
        used = f"{tally.spent * 100 // limit}% is spent"
        return f"{self._name(meter)} is running low: {used}. {self._resets(meter)}"

    def _refusal(self, tally: Tally) -> BudgetError:
        meter, limit, most = tally.meter, self._limits[tally.meter], self.reserved or 0
        left, reply = limit - tally.spent, f"this reply could cost up to {money(most)}"
        if left <= 0:
            what = "has run out."
        elif most > limit:
            what = f"is too small: {reply}. An admin can raise it."
        elif most > left:
            what = f"has too little left: {reply}."
        else:
            what = "is taken up by replies that are being written. Retry when they end."
        error = BudgetError(f"{self._name(meter)} {what} {self._resets(meter)}")
        error.held_by_others = most <= left
        return error
