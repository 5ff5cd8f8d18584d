"""Keeps the time zone of the browser that sends a message, for tools that work out dates."""

from urllib.parse import unquote

from flask import Blueprint, request

from webapp.reports.dashboard.periods import zone_named
from webapp.storage import User
from webapp.storage.database import database
from webapp.storage.statements import update_row
from webapp.web.access import me

bp = Blueprint("time_zone", __name__)


@bp.before_app_request
def _remember() -> None:
    if request.endpoint not in ("turns.create_chat", "turns.create"):
        return
    user, name = me(), unquote(request.cookies.get("tz", ""))
    if name and name != user.time_zone and (zone := zone_named(name)):
        database().write(lambda c: update_row(c, User, user.id, {"time_zone": zone.key}))
