"""Editing, answering again, stepping between versions and forking. Nothing is overwritten."""

from flask import Blueprint, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue

from webapp.reports.transcript import read_page
from webapp.runtime import branching
from webapp.runtime.queueing import Accepted
from webapp.storage import AgentContext, AgentMessage
from webapp.web.access import own_chat_or_404
from webapp.web.chats import done
from webapp.web.extensions import go_to, is_htmx, runtime
from webapp.web.turns import begin, sending_to

bp = Blueprint("branches", __name__, url_prefix="/chats/<int:chat_id>/messages/<int:message_id>")


def _own_message_or_404(chat_id: int, message_id: int) -> tuple[AgentContext, AgentMessage]:
    chat, message = own_chat_or_404(chat_id), AgentMessage.find(message_id)
    return (chat, message) if message and message.context_id == chat.id else abort(404)


def _moved(chat: AgentContext, accepted: Accepted | None = None) -> ResponseReturnValue:
    runtime().announcer.chat_changed(chat.owner_id, chat.id)
    if accepted:
        begin(accepted)
    return done(chat)


@bp.route("/edit", methods=["GET", "POST"])
def edit(chat_id: int, message_id: int) -> ResponseReturnValue:
    """`message_id` is the last message of the turn, as for the other routes here."""
    chat, end = _own_message_or_404(chat_id, message_id)
    turn = read_page(chat.id, end.id, limit=1).turns[0]
    if turn.question is None:
        abort(404)
    if request.method != "POST":
        template = "chats/_edit.html" if is_htmx() else "chats/edit.html"
        return render_template(template, chat=chat, turn=turn)
    message = request.form.get("message", "")
    without = request.form.getlist("without", int)
    files = [file for file in turn.files if file["number"] not in without]
    return _moved(chat, sending_to(chat).edit(chat, turn.question.parent_id, message, files))


@bp.post("/regenerate")
def regenerate(chat_id: int, message_id: int) -> ResponseReturnValue:
    chat, end = _own_message_or_404(chat_id, message_id)
    return _moved(chat, sending_to(chat).answer_again(chat, end, keep_tools=False))


@bp.post("/retry")
def retry(chat_id: int, message_id: int) -> ResponseReturnValue:
    """Go on from the last tool result, so that no finished tool runs again."""
    chat, end = _own_message_or_404(chat_id, message_id)
    return _moved(chat, sending_to(chat).answer_again(chat, end, keep_tools=True))


@bp.post("/show")
def switch(chat_id: int, message_id: int) -> ResponseReturnValue:
    chat, end = _own_message_or_404(chat_id, message_id)
    branching.switch_to(chat, end)
    return _moved(chat)


@bp.post("/fork")
def fork(chat_id: int, message_id: int) -> ResponseReturnValue:
    chat, end = _own_message_or_404(chat_id, message_id)
    copy_id = branching.fork(chat, end)
    runtime().announcer.chat_changed(chat.owner_id, copy_id)
    return go_to(url_for("chats.show", chat_id=copy_id))
