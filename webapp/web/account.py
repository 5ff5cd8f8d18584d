"""A person's own password and sign-ins."""

import re

from flask import Blueprint, abort, flash, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_login import current_user

from webapp.storage import Identity, SignIn, accounts
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.users import AccountError
from webapp.web.access import me
from webapp.web.extensions import go_to, runtime
from webapp.web.sign_on import leave_to_connect
from webapp.web.sockets import close_ended_sockets
from webapp.web.throttle import check_password

bp = Blueprint("account", __name__, url_prefix="/account")
SHOWN_SIGN_INS = 100
# Most browsers also claim to be the ones after them.
_BROWSERS = {
    "Edg": "Edge",
    "Firefox|FxiOS": "Firefox",
    "Chrome|CriOS": "Chrome",
    "Safari": "Safari",
}
_SYSTEMS = {name: name for name in ("iPhone", "iPad", "Android", "Windows", "Mac", "Linux")}


@bp.app_template_filter()
def browser_name(user_agent: str | None) -> str:
    browser, system = (
        next((name for sign, name in names.items() if re.search(sign, user_agent or "")), None)
        for names in (_BROWSERS, _SYSTEMS)
    )
    return (browser or "Unknown browser") + (f" on {system}" if system else "")


def _page(error: str | None = None) -> str:
    settings = runtime().settings
    mine = SignIn.select().where(SignIn.expires_at > now(), user_id=me().id)
    here_first = (SignIn.id != current_user.sign_in_id, SignIn.id.desc())
    return render_template(
        "auth/account.html",
        sign_ins=mine.order_by(*here_first).limit(SHOWN_SIGN_INS).all(),
        sign_on=settings.oidc_issuer and settings.oidc_name,
        connected=Identity.select().where(user_id=me().id).first(),
        error=error,
    )


@bp.errorhandler(AccountError)
def _not_changed(error: AccountError) -> ResponseReturnValue:
    return _page(str(error)), 422


def _check_current_password() -> None:
    """Throttled as signing in is, so that a borrowed browser is no place to guess it."""
    if not check_password(me().name, request.form.get("current", "")):
        raise AccountError("That is not your current password.")


def _done(message: str) -> ResponseReturnValue:
    close_ended_sockets()
    flash(message)
    return go_to(url_for(".index"))


@bp.get("")
def index() -> str:
    return _page()


@bp.post("/password")
def change_password() -> ResponseReturnValue:
    _check_current_password()
    accounts.change_own_password(me(), request.form.get("password", ""), current_user.sign_in_id)
    return _done("Your password is changed, and your other browsers are signed out.")


@bp.post("/sign-ins/<int:sign_in_id>/delete")
def end_sign_in(sign_in_id: int) -> ResponseReturnValue:
    (SignIn.select().where(id=sign_in_id, user_id=me().id).first() or abort(404)).delete()
    return _done("That browser is signed out.")


@bp.post("/sign-ins/delete")
def end_other_sign_ins() -> ResponseReturnValue:
    mine = SignIn.__table__.delete().filter_by(user_id=me().id)
    others = mine.where(SignIn.id != current_user.sign_in_id)
    database().write(lambda connection: connection.execute(others))
    return _done("Your other browsers are signed out.")


@bp.post("/sign-on")
def connect_sign_on() -> ResponseReturnValue:
    _check_current_password()
    return leave_to_connect()


@bp.post("/sign-on/delete")
def disconnect_sign_on() -> ResponseReturnValue:
    _check_current_password()
    mine = Identity.__table__.delete().filter_by(user_id=me().id)
    database().write(lambda connection: connection.execute(mine))
    return _done("Only your password signs you in now.")
