"""The chat pages, and what a person does with a chat as a whole."""

import secrets

from flask import Blueprint, render_template, request, url_for
from flask.typing import ResponseReturnValue

from webapp.reports.chats import chat_usage, list_chats
from webapp.reports.transcript import PAGE_TURNS
from webapp.runtime.queueing import MAX_MESSAGE, Refused
from webapp.storage import AgentContext
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.statements import update_row
from webapp.web.access import me, own_chat_or_404
from webapp.web.catch_up import ends_after, turns_of
from webapp.web.extensions import go_to, id_in, is_htmx, runtime
from webapp.web.models import context_window, own_model, pickable_models

bp = Blueprint("chats", __name__)
bp.add_app_template_global(list_chats)
bp.add_app_template_global(lambda: secrets.token_hex(16), "new_client_id")
MAX_TITLE = 200
MAX_TAGS = 10
MAX_TAG = 40


def done(chat: AgentContext) -> ResponseReturnValue:
    """An open page has been told over the socket. A plain form goes back to the chat."""
    return ("", 204) if is_htmx() else go_to(url_for("chats.show", chat_id=chat.id))


@bp.get("/")
def new() -> str:
    registry = runtime().registry
    wanted = request.args.get("agent") or request.cookies.get("agent", "")
    agents = registry.available_to(me())
    agent = agents.get(wanted) or (wanted and registry.find(wanted, me())) or registry.default
    return render_template(
        "chats/new.html",
        agents=(agents | {agent.slug: agent}).values(),  # With the draft that is being tried.
        agent=agent,
        problems=registry.problems if me().is_admin else (),
        models=pickable_models(),
        own_model=own_model,
        max_message=MAX_MESSAGE,
    )


@bp.get("/chats")
def index() -> str:
    archived, tag = bool(request.args.get("archived")), request.args.get("tag")
    chats = list_chats(me().id, archived=archived, tag=tag, after=id_in("after"))
    template = "chats/_list.html" if is_htmx() else "chats/index.html"
    return render_template(template, chats=chats, archived=archived, tag=tag)


@bp.get("/chats/<int:chat_id>")
def show(chat_id: int) -> str:
    chat = own_chat_or_404(chat_id)
    if chat.unread:
        _change(chat, read_at=max(now(), chat.updated_at))
    leaf = id_in("leaf")
    later = ends_after(chat, leaf) if leaf else []
    if chat.leaf_id in [leaf, *later][:PAGE_TURNS]:  # It is among the latest turns anyway.
        leaf, later = None, []
    turns, earlier = turns_of(chat.id, leaf)
    return render_template(
        "chats/show.html",
        chat=chat,
        agent=runtime().registry.find(chat.agent, me()),
        turns=turns,
        earlier=earlier,
        leaf=leaf,
        later=later,
        models=pickable_models(),
        own_model=own_model,
        max_message=MAX_MESSAGE,
    )


@bp.get("/chats/<int:chat_id>/meter")
def meter(chat_id: int) -> str:
    """With whatever else in the top bar and its menu may have changed."""
    chat = own_chat_or_404(chat_id)
    usage = chat_usage(chat)
    window = usage.latest and context_window(f"{usage.latest.provider}/{usage.latest.model}")
    return render_template("chats/_meter.html", chat=chat, usage=usage, window=window)


def _change(chat: AgentContext, **columns: object) -> None:
    database().write(lambda c: update_row(c, AgentContext, chat.id, columns), [chat.id])


@bp.post("/chats/<int:chat_id>/read")
def mark_read(chat_id: int) -> ResponseReturnValue:
    chat = own_chat_or_404(chat_id)
    if chat.unread:
        _change(chat, read_at=max(now(), chat.updated_at))
        runtime().announcer.send(chat.owner_id, "chat_read", {"chat_id": chat.id})
    return done(chat)


@bp.post("/chats/<int:chat_id>")
def update(chat_id: int) -> ResponseReturnValue:
    chat, form = own_chat_or_404(chat_id), request.form
    changes: dict[str, object] = {n: form[n] == "1" for n in ("pinned", "archived") if n in form}
    if "title" in form:
        changes["title"] = title = " ".join(form["title"].split())
        if not 0 < len(title) <= MAX_TITLE:
            raise Refused(f"A title needs 1 to {MAX_TITLE} characters.")
    if "tags" in form:
        changes["tags"] = _tags(form["tags"])
    if changes:
        _change(chat, **changes)
        runtime().announcer.chat_changed(chat.owner_id, chat.id)
    return go_to(url_for(".show", chat_id=chat.id))


def _tags(typed: str) -> list[str] | None:
    words = (
        " ".join(tag.split()).lstrip("#").lower() for tag in typed.replace(";", ",").split(",")
    )
    tags = list(dict.fromkeys(filter(None, words)))
    if len(tags) > MAX_TAGS or any(len(tag) > MAX_TAG or not tag.isprintable() for tag in tags):
        raise Refused(f"A chat can have {MAX_TAGS} tags, of up to {MAX_TAG} characters each.")
    return tags or None


@bp.post("/chats/<int:chat_id>/delete")
def delete(chat_id: int) -> ResponseReturnValue:
    runtime().workers.delete_chat(own_chat_or_404(chat_id))
    return go_to(url_for(".new"))
