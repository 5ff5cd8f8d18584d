"""Who is asking, and what is theirs. A view is closed to visitors unless it is marked `public`."""

import secrets
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from flask import Blueprint, abort, current_app, g, redirect, request, session, url_for
from flask_login import LoginManager, UserMixin, current_user, login_user, logout_user
from sqlalchemy import Connection, bindparam, select
from werkzeug import Response

from webapp.storage import AgentContext, SignIn, User
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.statements import insert_row
from webapp.storage.users import hash_token
from webapp.web.extensions import db, is_htmx

SIGN_IN_LASTS = timedelta(days=30)
DISABLED = "This account is disabled. Ask an admin to enable it."
_SIGNED_IN = (
    select(User, SignIn.id)
    .join(SignIn, SignIn.user_id == User.id)
    .where(SignIn.token_hash == bindparam("hash"), SignIn.expires_at > bindparam("now"))
    .where(~User.disabled)
)

logins = LoginManager()
logins.session_protection = None  # It ties a sign-in to an address, and phones change theirs.


class Visitor(UserMixin):  # type: ignore[misc]
    """A signed-in browser. Flask-Login keeps its token in the session cookie."""

    def __init__(self, user: User, sign_in_id: int, token: str) -> None:
        self.user, self.sign_in_id, self.id = user, sign_in_id, token


@logins.user_loader  # type: ignore[untyped-decorator]
def _load_visitor(token: str) -> Visitor | None:
    found = db.session.execute(_SIGNED_IN, {"hash": hash_token(token), "now": now()}).first()
    db.session.close()  # A socket or a download may last long, and must not hold a connection.
    return Visitor(found[0], found[1], token) if found else None


def sign_in(user: User, lasts: timedelta = SIGN_IN_LASTS) -> None:
    token = secrets.token_urlsafe(32)
    row = {
        "user_id": user.id,
        "token_hash": hash_token(token),
        "expires_at": now() + lasts,
        "browser": request.user_agent.string[:300],
        "address": request.remote_addr,
    }
    # Checking a password takes a while, and it may have been changed meanwhile.
    unchanged = select(User.id).filter_by(
        id=user.id, password_hash=user.password_hash, disabled=False
    )

    def store(connection: Connection) -> int | None:
        if not connection.scalar(unchanged.with_for_update()):
            return None
        connection.execute(SignIn.__table__.delete().where(SignIn.expires_at <= now()))
        return insert_row(connection, SignIn, row)

    sign_in_id = database().write(store) or abort(401)
    session.permanent = True
    login_user(Visitor(user, sign_in_id, token))


def sign_out() -> None:
    SignIn(id=current_user.sign_in_id).delete()
    logout_user()
    session.clear()


def signed_in_user() -> User | None:
    return current_user.user if current_user.is_authenticated else None


def me() -> User:
    return signed_in_user() or abort(401)


def _require_admin() -> None:
    if not me().is_admin:
        abort(403)
    g.needed_admin = True  # For the audit log.


def admin_pages(name: str, path: str) -> Blueprint:
    """A blueprint under `/admin` that refuses everyone else."""
    bp = Blueprint(name, __name__, url_prefix=f"/admin{path}")
    bp.before_request(_require_admin)
    return bp


def public[V: Callable[..., Any]](view: V) -> V:
    vars(view)["is_public"] = True
    return view


def is_public_view() -> bool:
    return hasattr(current_app.view_functions.get(request.endpoint or ""), "is_public")


def require_sign_in() -> Response | None:
    if is_public_view() or signed_in_user():
        return None
    if is_htmx():
        abort(401)
    here = request.script_root + request.full_path.rstrip("?")
    return redirect(url_for("auth.login", next=here if request.method == "GET" else None))


def own_chat_or_404(chat_id: int) -> AgentContext:
    """Even an admin gets only their own. They read other people's in the dashboard."""
    chat = AgentContext.find(chat_id)
    return chat if chat and chat.is_chat and chat.owner_id == me().id else abort(404)
