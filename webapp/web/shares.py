"""Links that show anyone a chat as it stood when the link was made."""

from flask import Blueprint, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy.exc import IntegrityError

from webapp.rendering.turns import render_turn
from webapp.reports.snapshots import PAGE_TURNS, finished_ends, shared_turns
from webapp.runtime.queueing import Refused
from webapp.storage import AgentContext, ChatShare, User
from webapp.web.access import own_chat_or_404, public
from webapp.web.extensions import go_to, id_in

bp = Blueprint("shares", __name__)
MAX_SHARES = 50
_GONE = "This link has been revoked, or was not copied whole."


@bp.get("/chats/<int:chat_id>/shares")
def index(chat_id: int) -> str:
    chat = own_chat_or_404(chat_id)
    shares = ChatShare.select().where(context_id=chat.id).recent().all()
    return render_template("shares/index.html", chat=chat, shares=shares)


@bp.post("/chats/<int:chat_id>/shares")
def create(chat_id: int) -> ResponseReturnValue:
    chat = own_chat_or_404(chat_id)
    if not (ends := finished_ends(chat.id)):
        raise Refused("There is nothing to share until the first reply has finished.", 409)
    if ChatShare.select().where(context_id=chat.id).count() >= MAX_SHARES:
        raise Refused(f"A chat can have {MAX_SHARES} links. Revoke one first.", 409)
    share = ChatShare(context_id=chat.id, title=chat.title, leaf_id=ends[-1], turn_count=len(ends))
    share.shows_work = request.form.get("shows_work") == "1"
    try:
        share.save()
    except IntegrityError:  # The chat has just been deleted.
        abort(404)
    return go_to(url_for(".index", chat_id=chat.id))


@bp.post("/chats/<int:chat_id>/shares/<int:share_id>/delete")
def revoke(chat_id: int, share_id: int) -> ResponseReturnValue:
    chat = own_chat_or_404(chat_id)
    (ChatShare.select().where(context_id=chat.id, id=share_id).first() or abort(404)).delete()
    return go_to(url_for(".index", chat_id=chat.id))


@bp.get("/shared/<token>")
@public
def show(token: str) -> ResponseReturnValue:
    share = ChatShare.select().where(token=token).first() or abort(404, _GONE)
    chat = AgentContext.find(share.context_id) or abort(404, _GONE)
    if User.select().where(id=chat.owner_id, disabled=True).first():
        abort(404, _GONE)
    page = id_in("page") or 1
    turns = shared_turns(share, page) or abort(404, _GONE)
    html = render_template(
        "shares/show.html",
        share=share,
        turns=[render_turn(turn, request.script_root, read_only=True) for turn in turns],
        page=page,
        has_more=page * PAGE_TURNS < share.turn_count,
    )
    return html, {"X-Robots-Tag": "noindex, nofollow, noarchive", "Referrer-Policy": "no-referrer"}
