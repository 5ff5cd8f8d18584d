"""Rates for models that the price list lacks, or that cost something else here."""

from decimal import Decimal

from flask import render_template, request, url_for
from flask.typing import ResponseReturnValue

from webapp.providers.catalog import qualified
from webapp.providers.presets import LOCAL, PRESETS
from webapp.providers.prices import Rates
from webapp.reports.budgets import unpriced_models
from webapp.runtime.queueing import Refused
from webapp.storage.database import database
from webapp.storage.own_prices import fill_in, own_prices, remove_price, set_price
from webapp.web.access import admin_pages
from webapp.web.admin.typed import dollars
from webapp.web.audit import audit
from webapp.web.extensions import go_to

bp = admin_pages("admin_prices", "/prices")
MAX_RATE = 100_000
MAX_NAME = 500


def _typed_model() -> str:
    provider, _, model = qualified(request.form.get("model", "").strip()).partition("/")
    provider, model, known = provider.strip().lower(), model.strip(), [*PRESETS, LOCAL.name]
    if provider not in known or not model or not model.isprintable():
        raise Refused(f"Write the model as provider/model, with one of: {', '.join(known)}.")
    if len(model) > MAX_NAME:
        raise Refused(f"A model's name has at most {MAX_NAME} characters.")
    return f"{provider}/{model}"


def _rate(name: str) -> Decimal:
    return dollars(name, f"The {name.replace('_', ' ')} rate", MAX_RATE, is_rate=True)


@bp.get("")
def index() -> str:
    with database().read() as connection:
        unpriced = unpriced_models(connection)
    return render_template(
        "admin/prices.html",
        prices=own_prices(),
        unpriced=unpriced,
        chosen=request.args.get("model", ""),
        filled=request.args.get("filled", type=int),
    )


@bp.post("")
def save() -> ResponseReturnValue:
    model = _typed_model()
    given = [name for name in ("cached", "cache_write") if request.form.get(name, "").strip()]
    rates = {name: _rate(name) for name in ("input", "output", *given)}
    set_price(model, Rates(**rates))
    audit("Set a price", f"{model}: " + ", ".join(f"{n} ${rate:f}" for n, rate in rates.items()))
    return go_to(url_for(".index"))


@bp.post("/delete")
def delete() -> ResponseReturnValue:
    remove_price(model := request.form.get("model", ""))
    audit("Removed a price", model[:MAX_NAME])
    return go_to(url_for(".index"))


@bp.post("/fill")
def fill() -> ResponseReturnValue:
    model = request.form.get("model", "")
    if (rates := own_prices().get(model)) is None:
        raise Refused("Set this model's price first.")
    filled = fill_in(model, rates)
    audit("Priced past calls", f"{model}: {filled:,}")
    return go_to(url_for(".index", filled=filled))
