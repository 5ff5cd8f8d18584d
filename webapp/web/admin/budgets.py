"""Limits on spending, and how much of each is used."""

from flask import render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import select

from webapp.reports.budgets import standings
from webapp.reports.dashboard.periods import zone_named
from webapp.runtime.queueing import Refused
from webapp.storage import AgentRun, User
from webapp.storage.admin_settings import change_setting
from webapp.storage.budgets import KEY, PERIODS, Budgets, Meter, remove_budget, set_budget
from webapp.storage.columns import now, to_nano
from webapp.storage.database import database
from webapp.web.access import admin_pages
from webapp.web.admin.typed import dollars, whole_number
from webapp.web.audit import audit
from webapp.web.extensions import go_to, runtime

bp = admin_pages("admin_budgets", "/budgets")
MAX_LIMIT = 1_000_000_000
MAX_OUTPUT_CAP = 1_000_000
_RECENT_RUNS = 20_000


def _agents() -> list[str]:
    """Those in the app, and those that scripts and tools have run lately."""
    recent = select(AgentRun.agent).order_by(AgentRun.id.desc()).limit(_RECENT_RUNS).subquery()
    loaded = runtime().registry.agents  # It takes a connection of its own.
    with database().read() as connection:
        return sorted({*loaded, *connection.scalars(select(recent).distinct())})


def _chosen_meter() -> Meter:
    scope, _, subject = request.form.get("who", "").partition(":")
    if (period := request.form.get("period")) not in PERIODS:
        raise Refused("A budget is for a day or for a month.")
    return Meter(scope, period, subject)


def _audit(action: str, meter: Meter, limit: str) -> None:
    person = User.find(int(meter.subject)) if meter.scope == "person" else None
    audit(action, f"{meter.scope} {meter.subject}".strip() + f": {limit}", person)


@bp.get("")
def index() -> str:
    budgets, at = Budgets.load(), now()
    with database().snapshot() as connection:
        found = standings(connection, budgets, at)
    return render_template(
        "admin/budgets.html",
        budgets=budgets,
        standings=found,
        resets={period: budgets.resets(period, at) for period in PERIODS},
        people=User.select().order_by(User.name_key).all(),
        agents=_agents(),
    )


@bp.post("")
def save() -> ResponseReturnValue:
    meter = _chosen_meter()
    match meter.scope:
        case "person":
            is_known = meter.subject in {str(user.id) for user in User.select()}
        case "agent":
            is_known = meter.key in Budgets.load().limits or meter.subject in _agents()
        case _:
            is_known = meter.scope in ("overall", "everyone") and not meter.subject
    if not is_known:
        raise Refused("Choose whom the budget is for. That person or agent is not here.")
    set_budget(meter, to_nano(limit := dollars("limit", "The limit", MAX_LIMIT)))
    _audit("Set a budget", meter, f"${limit:f} a {meter.period}")
    return go_to(url_for(".index"))


@bp.post("/delete")
def delete() -> ResponseReturnValue:
    if (meter := _chosen_meter()).key in Budgets.load().limits:
        _audit("Removed a budget", meter, PERIODS[meter.period])
    remove_budget(meter)
    return go_to(url_for(".index"))


@bp.post("/options")
def options() -> ResponseReturnValue:
    if (zone := zone_named(request.form.get("zone", ""))) is None:
        raise Refused("That time zone is not known. Give a name such as Europe/Paris, or UTC.")
    chosen = {
        "zone": zone.key,
        "warn_percent": whole_number("warn_percent", "The warning", 1, 100),
        "output_cap": whole_number("output_cap", "The output cap", 16, MAX_OUTPUT_CAP),
    }
    change_setting(KEY, lambda budgets: budgets.update(chosen))
    audit("Changed budget options", ", ".join(f"{name} {value}" for name, value in chosen.items()))
    return go_to(url_for(".index"))
