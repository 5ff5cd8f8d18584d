"""How long chats are kept."""

from flask import render_template, request, url_for
from flask.typing import ResponseReturnValue

from webapp.storage.retention import MAX_DAYS, age_limit, count_older_than, set_age_limit
from webapp.web.access import admin_pages
from webapp.web.admin.typed import whole_number
from webapp.web.audit import audit
from webapp.web.extensions import go_to, runtime

bp = admin_pages("admin_retention", "/retention")


@bp.get("")
def index() -> str:
    days = age_limit()
    due = count_older_than(days) if days else (0, 0)
    return render_template("admin/retention.html", days=days, due=due, most=MAX_DAYS)


@bp.post("")
def save() -> ResponseReturnValue:
    """A limit that would delete anything at once is shown for what it is, and asked for again."""
    days = None
    if request.form.get("days", "").strip():
        days = whole_number("days", "The number of days", 1, MAX_DAYS)
        if "confirm" not in request.form and any(due := count_older_than(days)):
            return render_template("admin/retention.html", days=days, due=due, asking=True)
    set_age_limit(days)
    audit("Set retention", f"{days:,} days" if days else "No limit")
    runtime().sweeper.wake()
    return go_to(url_for(".index"))
