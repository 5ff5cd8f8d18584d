"""What a shared link shows of a chat."""

from types import SimpleNamespace
from typing import cast

from sqlalchemy import select

from webapp.reports.branches import Tree
from webapp.reports.transcript import AnyRow, TurnView, read_page
from webapp.storage import AgentContext, AgentRun, ChatShare
from webapp.storage.database import database

PAGE_TURNS = 50


def finished_ends(chat_id: int) -> list[int]:
    """The last message of each turn on the active branch, but for a turn that is still at work."""
    at_work = select(AgentRun.question_id).filter_by(context_id=chat_id, finished_at=None)
    with database().snapshot() as connection:
        leaf = connection.scalar(select(AgentContext.leaf_id).filter_by(id=chat_id))
        unfinished = set(connection.scalars(at_work.filter_by(in_chat=True)))
        exchanges = Tree(connection, chat_id).exchanges(leaf)
    return [exchange.end for exchange in exchanges if exchange.first not in unfinished]


def shared_turns(share: ChatShare, page: int) -> list[TurnView]:
    """Counting pages from 1. The turns have no run, so nothing of costs or traces can be drawn."""
    with database().read() as connection:
        tree = Tree(connection, share.context_id)
    if share.leaf_id not in tree.parents:
        return []
    wanted = tree.exchanges(share.leaf_id)[(page - 1) * PAGE_TURNS : page * PAGE_TURNS]
    turns = read_page(share.context_id, wanted[-1].end, len(wanted)).turns if wanted else []
    return [_for_visitors(turn, share.shows_work) for turn in turns]


def _for_visitors(turn: TurnView, shows_work: bool) -> TurnView:
    question = turn.question and _changed(turn.question, content=turn.asked, files=None)
    roles = ("assistant", "tool") if shows_work else ("assistant",)
    hidden = {} if shows_work else {"reasoning_content": None}
    replies = [_changed(reply, **hidden) for reply in turn.replies if reply.role in roles]
    return TurnView(turn.chat_id, None, question, replies, turn.end_id)


def _changed(row: AnyRow, **columns: object) -> AnyRow:
    """Without the error of a failed turn, which may name a budget or an account."""
    columns["details"] = (row.details or {}) | {"error": None}
    return cast("AnyRow", SimpleNamespace(**row._asdict() | columns))
