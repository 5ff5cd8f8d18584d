"""The turns that a chat's page loads, or is missing. A running one is up to its latest word."""

from collections.abc import Collection

from flask import Blueprint, abort, render_template, request
from markupsafe import Markup
from sqlalchemy import func, select

from webapp.agentlib.heartbeat import heartbeat
from webapp.rendering.turns import render_turn
from webapp.reports.branches import Tree
from webapp.reports.transcript import PAGE_TURNS, read_page
from webapp.storage import AgentContext, AgentRun, Approval
from webapp.storage.database import database
from webapp.web.access import own_chat_or_404

bp = Blueprint("catch_up", __name__, url_prefix="/chats/<int:chat_id>")
bp.add_app_template_global(lambda ends: ends[:PAGE_TURNS][-1], "end_of_page")


def checkpoint_now(run_ids: Collection[int]) -> None:
    heartbeat.checkpoint([j for run_id, j in heartbeat.running().items() if run_id in run_ids])


def turns_of(
    chat_id: int, leaf: int | None = None, limit: int = PAGE_TURNS
) -> tuple[list[Markup], int | None]:
    """A page of turns as HTML, and where the page before it begins."""
    running = heartbeat.running().items()
    checkpoint_now([run_id for run_id, j in running if j.context and j.context.id == chat_id])
    page = read_page(chat_id, leaf, limit)
    return [render_turn(turn, request.script_root) for turn in page.turns], page.earlier


def ends_after(chat: AgentContext, end: int) -> list[int]:
    """The last message of each later turn, on the active branch if that passes through `end`."""
    with database().read() as connection:
        tree = Tree(connection, chat.id)
    for leaf in (chat.leaf_id, tree.newest_leaf(end)) if end in tree.parents else ():
        ends = [exchange.end for exchange in tree.exchanges(leaf)]
        if end in ends:
            return ends[ends.index(end) + 1 :]
    return []


@bp.get("/messages/<int:message_id>/later")
def later(chat_id: int, message_id: int) -> str:
    """The next page of turns, for someone who reads on from an earlier one."""
    chat = own_chat_or_404(chat_id)
    ends = ends_after(chat, message_id) or abort(404)
    shown, rest = ends[:PAGE_TURNS], ends[PAGE_TURNS:]
    turns, _ = turns_of(chat.id, shown[-1], len(shown))
    return render_template("chats/_turns.html", chat=chat, turns=turns, leaf=shown[-1], later=rest)


@bp.get("/progress")
def progress(chat_id: int) -> list[str]:
    """How far each unfinished turn has got, so that a page can tell whether it is behind."""
    undecided = select(func.count()).where(
        Approval.run_id == AgentRun.id, Approval.decided_at.is_(None)
    )
    turns = select(AgentRun.id, AgentRun.status, AgentRun.seq, undecided.scalar_subquery())
    turns = turns.filter_by(context_id=own_chat_or_404(chat_id).id, in_chat=True, finished_at=None)
    with database().read() as connection:
        return [
            " ".join(map(str, turn)) for turn in connection.execute(turns.order_by(AgentRun.id))
        ]
