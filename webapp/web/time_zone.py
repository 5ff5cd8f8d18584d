"""The browser's time zone: for the dates on a page, and for tools that work out dates."""

from datetime import UTC, datetime
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from flask import Blueprint, request

from webapp.reports.dashboard.periods import zone_named
from webapp.storage import User
from webapp.storage.database import database
from webapp.storage.statements import update_row
from webapp.web.access import me

bp = Blueprint("time_zone", __name__)


def browser_zone() -> ZoneInfo | None:
    return zone_named(unquote(request.cookies.get("tz", "")))


def _local(moment: datetime) -> datetime:
    return moment.astimezone(browser_zone() or UTC)


@bp.app_template_filter()
def local_date(moment: datetime) -> str:
    return f"{_local(moment):%-d %b %Y}"


@bp.app_template_filter()
def local_time(moment: datetime) -> str:
    return f"{_local(moment):%-d %b %Y, %H:%M %Z}"


@bp.before_app_request
def _remember() -> None:
    if request.endpoint not in ("turns.create_chat", "turns.create"):
        return
    user, zone = me(), browser_zone()
    if zone and zone.key != user.time_zone:
        database().write(lambda c: update_row(c, User, user.id, {"time_zone": zone.key}))
