"""Where admins invite people and look after their accounts."""

from flask import abort, flash, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import select

from webapp.runtime.queueing import Refused
from webapp.storage import AccountLink, AgentContext, Identity, User, accounts
from webapp.storage.database import database
from webapp.storage.users import MAX_NAME, AccountError, name_key
from webapp.web.access import admin_pages, me
from webapp.web.extensions import go_to
from webapp.web.sockets import close_ended_sockets

bp = admin_pages("people", "")
PAGE_PEOPLE = 100


@bp.errorhandler(AccountError)
def _not_changed(error: AccountError) -> ResponseReturnValue:
    return _page(error=str(error)), 409


def _person_or_404(user_id: int) -> User:
    return User.find(user_id) or abort(404)


def _wants_admin() -> bool:
    if (role := request.form.get("role")) not in ("admin", "member"):
        raise Refused("A role is admin or member.")
    return role == "admin"


def _page(**shown: object) -> str:
    wanted = name_key(request.args.get("q", "")[:MAX_NAME])
    matching = User.select().where(
        User.name_key.contains(wanted, autoescape=True),
        User.name_key > request.args.get("after", ""),
    )
    people = matching.order_by(User.name_key).limit(PAGE_PEOPLE + 1).all()
    connected = select(Identity.user_id).where(Identity.user_id.in_([p.id for p in people]))
    with database().read() as connection:
        signing_on = set(connection.scalars(connected))
    return render_template(
        "admin/people.html",
        people=people[:PAGE_PEOPLE],
        more=len(people) > PAGE_PEOPLE,
        signing_on=signing_on,
        invitations=AccountLink.live().where(user_id=None).recent().all(),
        **shown,
    )


def _done(user: User, message: str, *, lost_access: bool = False) -> ResponseReturnValue:
    if lost_access and user.id == me().id:
        return go_to(url_for("chats.new"))
    flash(message)
    return go_to(url_for(".index"))


@bp.get("")
def home() -> ResponseReturnValue:
    return go_to(url_for(".index"))


@bp.get("/people")
def index() -> str:
    return _page()


@bp.post("/people/invitations")
def invite() -> str:
    """No redirect follows: only its hash is kept, so this page is the link's one showing."""
    token = accounts.invite(me(), admin=_wants_admin(), note=request.form.get("note", ""))
    return _page(link=url_for("auth.join", token=token, _external=True))


@bp.post("/people/invitations/<int:link_id>/delete")
def revoke(link_id: int) -> ResponseReturnValue:
    link = AccountLink.live().where(id=link_id, user_id=None).first() or abort(404)
    accounts.revoke_invitation(me(), link)
    return _done(me(), "The invitation is revoked.")


@bp.post("/people/<int:user_id>/reset")
def reset(user_id: int) -> str:
    token = accounts.make_reset_link(me(), user := _person_or_404(user_id))
    return _page(link=url_for("auth.reset", token=token, _external=True), link_for=user)


@bp.post("/people/<int:user_id>/role")
def set_role(user_id: int) -> ResponseReturnValue:
    user, admin = _person_or_404(user_id), _wants_admin()
    accounts.set_role(me(), user, admin=admin)
    message = f"{user.name} is {'an admin' if admin else 'a member'}."
    return _done(user, message, lost_access=not admin)


@bp.post("/people/<int:user_id>/disable")
def disable(user_id: int) -> ResponseReturnValue:
    accounts.disable(me(), user := _person_or_404(user_id))
    close_ended_sockets()
    return _done(user, f"{user.name} is disabled, and signed out everywhere.", lost_access=True)


@bp.post("/people/<int:user_id>/enable")
def enable(user_id: int) -> ResponseReturnValue:
    accounts.enable(me(), user := _person_or_404(user_id))
    return _done(user, f"{user.name} can sign in again.")


@bp.get("/people/<int:user_id>/delete")
def confirm_delete(user_id: int) -> str:
    user = _person_or_404(user_id)
    return render_template(
        "admin/delete_person.html",
        person=user,
        chat_count=AgentContext.select().where(owner_id=user.id, is_chat=True).count(),
        signs_on=Identity.select().where(user_id=user.id).first(),
    )


@bp.post("/people/<int:user_id>/delete")
def delete(user_id: int) -> ResponseReturnValue:
    accounts.delete(me(), user := _person_or_404(user_id))
    close_ended_sockets()
    return _done(user, f"{user.name} is deleted.", lost_access=True)
