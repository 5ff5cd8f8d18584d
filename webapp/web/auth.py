"""Signing in and out, and the links that create an account or reset its password."""

import hmac
import re

from flask import Blueprint, abort, current_app, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_login import current_user
from sqlalchemy import Connection
from werkzeug.exceptions import TooManyRequests

from webapp.storage import AccountLink, User, accounts
from webapp.storage.account_links import DEAD_LINK
from webapp.storage.audit import record
from webapp.storage.database import database
from webapp.storage.users import AccountError
from webapp.web.access import DISABLED, public, sign_in, sign_out, signed_in_user
from webapp.web.extensions import go_to, runtime
from webapp.web.sockets import close_ended_sockets, close_sockets, sign_in_room
from webapp.web.throttle import check_password

bp = Blueprint("auth", __name__)
_LOCAL_PATH = re.compile(r"/(?![/\\])[^\x00-\x20\\]*")
_ADMINS = User.select().where(is_admin=True).limit(1)


def setup_token(secret_key: str) -> str | None:
    """The secret in the first admin's link, or `None` once there is an admin."""
    if _ADMINS.first():
        return None
    return hmac.new(secret_key.encode(), b"first admin", "sha256").hexdigest()[:32]


def destination() -> str:
    wanted = request.args.get("next", "")
    return wanted if _LOCAL_PATH.fullmatch(wanted) else url_for("chats.new")


def login_page(error: str | None = None) -> str:
    settings = runtime().settings
    return render_template(
        "auth/login.html",
        error=error,
        empty=not User.select().where(User.password_hash.is_not(None)).first(),
        sign_on=settings.oidc_issuer and settings.oidc_name,
    )


@bp.route("/login", methods=["GET", "POST"])
@public
def login() -> ResponseReturnValue:
    if request.method != "POST":
        return redirect(destination()) if signed_in_user() else login_page()
    try:
        user = check_password(request.form.get("username", ""), request.form.get("password", ""))
    except TooManyRequests as refusal:
        return login_page(refusal.description), 429, {"Retry-After": str(refusal.retry_after)}
    if user is None:
        return login_page("That name and password do not match."), 401
    if user.disabled:
        return login_page(DISABLED), 403
    sign_in(user)
    return go_to(destination())


@bp.post("/logout")
def logout() -> ResponseReturnValue:
    room = sign_in_room(current_user.sign_in_id)
    sign_out()
    close_sockets(room)
    return go_to(url_for("auth.login"))


@bp.route("/setup/<token>", methods=["GET", "POST"])
@public
def setup(token: str) -> ResponseReturnValue:
    expected = setup_token(current_app.config["SECRET_KEY"])
    if expected is None or not hmac.compare_digest(token.encode(), expected.encode()):
        abort(404, "This link is wrong, or has been used already.")
    if request.method != "POST":
        return render_template("auth/setup.html")
    try:
        form = request.form
        admin = User.build(form.get("username", ""), form.get("password", ""), admin=True)
        database().write(lambda connection: _save_first_admin(connection, admin))
    except AccountError as error:
        return render_template("auth/setup.html", error=error), 422
    sign_in(admin)
    return go_to(url_for("chats.new"))


def _save_first_admin(connection: Connection, admin: User) -> None:
    if connection.scalar(_ADMINS.statement):
        raise AccountError("This link has been used already.")
    accounts.insert_user(connection, admin)
    record(connection, admin, "Became the first admin", admin)


@bp.route("/join/<token>", methods=["GET", "POST"])
@public
def join(token: str) -> ResponseReturnValue:
    """Opening it uses nothing up, since chat apps fetch a link to preview it."""
    if (link := AccountLink.with_token(token)) is None or link.user_id:
        abort(404, DEAD_LINK)
    if request.method != "POST":
        return render_template("auth/join.html", link=link)
    name, password = request.form.get("username", ""), request.form.get("password", "")
    try:
        sign_in(accounts.accept_invitation(link, name, password))
    except AccountError as error:
        return render_template("auth/join.html", link=link, error=error), 422
    return go_to(url_for("chats.new"))


@bp.route("/reset/<token>", methods=["GET", "POST"])
@public
def reset(token: str) -> ResponseReturnValue:
    link = AccountLink.with_token(token) or abort(404, DEAD_LINK)
    user = User.find(link.user_id or 0) or abort(404, DEAD_LINK)
    if request.method != "POST":
        return render_template("auth/reset.html", person=user)
    try:
        sign_in(accounts.use_reset_link(link, user, request.form.get("password", "")))
    except AccountError as error:
        return render_template("auth/reset.html", person=user, error=error), 422
    close_ended_sockets()
    return go_to(url_for("chats.new"))
