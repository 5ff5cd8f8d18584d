"""Sending, stopping, deciding and rating."""

from dataclasses import replace

from flask import Blueprint, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue

from webapp.agentlib.pausing import decide
from webapp.runtime.queueing import Accepted, Refused, Sending
from webapp.runtime.turns import MissingAgentError, agent_for
from webapp.storage import AgentContext, AgentRun
from webapp.storage.database import database
from webapp.storage.statements import update_row
from webapp.web.access import me, own_chat_or_404
from webapp.web.attachments import uploads
from webapp.web.catch_up import turns_of
from webapp.web.chats import done
from webapp.web.extensions import go_to, id_in, is_htmx, runtime
from webapp.web.models import checked_model, pickable_models

bp = Blueprint("turns", __name__)
MAX_COMMENT = 5000


def sending_to(chat: AgentContext) -> Sending:
    try:
        agent = agent_for(runtime().registry, chat, me())
    except MissingAgentError as error:
        raise Refused(str(error), 409) from None
    remembered = chat.model if chat.model in pickable_models() else None
    model = checked_model(request.form.get("model", remembered))
    return Sending(me(), agent, request.form.get("client_id", ""), model)


def _with_uploads(sending: Sending) -> Sending:
    return replace(sending, uploads=uploads(), root=request.script_root)


def begin(accepted: Accepted, *, new_chat: bool = False) -> None:
    """Show the question in every tab, and then have it answered."""
    service = runtime()
    service.announcer.root = request.script_root
    if accepted.is_new and new_chat:
        service.announcer.new_chat(me().id, accepted.chat_id, accepted.run_id)
    elif accepted.is_new:
        service.announcer.turn(accepted.run_id)
    service.workers.wake(accepted.chat_id)


def own_turn_or_404(chat: AgentContext, turn_id: int) -> AgentRun:
    run = AgentRun.find(turn_id)
    return run if run and run.in_chat and run.context_id == chat.id else abort(404)


@bp.post("/chats")
def create_chat() -> ResponseReturnValue:
    registry, form = runtime().registry, request.form
    if (agent := registry.find(form.get("agent") or registry.default.slug, me())) is None:
        known = ", ".join(registry.available_to(me()))
        raise Refused(f"There is no such agent. The agents are: {known}.")
    sending = Sending(me(), agent, form.get("client_id", ""), checked_model(form.get("model")))
    begin(accepted := _with_uploads(sending).new_chat(form.get("message", "")), new_chat=True)
    return go_to(url_for("chats.show", chat_id=accepted.chat_id))


@bp.post("/chats/<int:chat_id>/turns")
def create(chat_id: int) -> ResponseReturnValue:
    chat = own_chat_or_404(chat_id)
    begin(_with_uploads(sending_to(chat)).next_turn(chat, request.form.get("message", "")))
    return _turns(chat) if is_htmx() else done(chat)


@bp.get("/chats/<int:chat_id>/turns")
def index(chat_id: int) -> str:
    """What a page asks for when it connects, sees a gap, or scrolls up."""
    return _turns(own_chat_or_404(chat_id), id_in("leaf"))


def _turns(chat: AgentContext, leaf: int | None = None) -> str:
    turns, earlier = turns_of(chat.id, leaf)
    return render_template("chats/_turns.html", chat=chat, turns=turns, earlier=earlier)


@bp.post("/chats/<int:chat_id>/stop")
def stop(chat_id: int) -> ResponseReturnValue:
    chat = own_chat_or_404(chat_id)
    runtime().workers.stop(chat.id, id_in("turn"))
    return done(chat)


@bp.post("/chats/<int:chat_id>/turns/<int:turn_id>/approvals/<int:approval_id>")
def decide_approval(chat_id: int, turn_id: int, approval_id: int) -> ResponseReturnValue:
    chat = own_chat_or_404(chat_id)
    run, decision = own_turn_or_404(chat, turn_id), request.form.get("decision")
    if decision not in ("allow", "deny"):
        raise Refused("The decision is allow or deny.")
    try:
        decide(run.id, {approval_id: decision == "allow"}, me())
    except LookupError:
        abort(404)
    begin(Accepted(chat.id, run.id))
    return done(chat)


@bp.post("/chats/<int:chat_id>/turns/<int:turn_id>/feedback")
def rate(chat_id: int, turn_id: int) -> ResponseReturnValue:
    chat, form = own_chat_or_404(chat_id), request.form
    run = own_turn_or_404(chat, turn_id)
    changes: dict[str, object] = {}
    if "rating" in form:
        changes["rating"] = {"up": 1, "down": -1}.get(form["rating"])
    if "comment" in form:
        if len(form["comment"]) > MAX_COMMENT:
            raise Refused(f"A comment has at most {MAX_COMMENT:,} characters.")
        changes["comment"] = form["comment"].strip() or None
    if changes and run.finished:
        database().write(lambda connection: update_row(connection, AgentRun, run.id, changes))
        runtime().announcer.chat_changed(chat.owner_id, chat.id)
    return _turns(chat, run.leaf_id) if is_htmx() else done(chat)
