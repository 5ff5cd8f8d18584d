"""A person's list of chats, and the figures above one chat."""

from dataclasses import dataclass

from sqlalchemy import Text, cast, func, select, tuple_

from webapp.providers.text import dump_json
from webapp.reports.dashboard.spending import SUMS
from webapp.reports.transcript import AnyRow
from webapp.storage import AgentContext, AgentGeneration, AgentMessage, AgentRun, LedgerEntry
from webapp.storage.database import database
from webapp.storage.messages import branch

PAGE_CHATS = 40
_chats = AgentContext.__table__.c
_UNREAD = func.coalesce(_chats.read_at < _chats.updated_at, True).label("unread")
_LISTED = select(_chats.id, _chats.title, _chats.pinned, _chats.tags, _UNREAD).order_by(
    _chats.updated_at.desc(), _chats.id.desc()
)


@dataclass(slots=True)
class ChatList:
    pinned: list[AnyRow]
    recent: list[AnyRow]
    states: dict[int, str]  # `running` or `waiting`, by chat id.
    more: bool


def list_chats(
    owner_id: int, *, archived: bool = False, tag: str | None = None, after: int | None = None
) -> ChatList:
    """Pinned chats come with the first page. `after` is the last chat of the page before."""
    own = _LISTED.where(_chats.owner_id == owner_id, _chats.is_chat, _chats.archived == archived)
    if tag:
        own = own.where(cast(_chats.tags, Text).contains(dump_json(tag).decode(), autoescape=True))
    recent = own.where(~_chats.pinned).limit(PAGE_CHATS + 1)
    active = select(AgentRun.context_id, AgentRun.status).filter_by(finished_at=None)
    with database().read() as connection:
        if after:
            mark = select(_chats.updated_at).filter_by(id=after, owner_id=owner_id).correlate(None)
            recent = recent.where(
                tuple_(_chats.updated_at, _chats.id) < tuple_(mark.scalar_subquery(), after)
            )
        rows = list(connection.execute(recent))
        pinned = [] if after else list(connection.execute(own.where(_chats.pinned)))
        # Asked by status alone, which reads only the small index of unfinished runs.
        unfinished = active.add_columns(AgentRun.owner_id, AgentRun.in_chat)
        runs = [r for r in connection.execute(unfinished) if r.owner_id == owner_id and r.in_chat]
    states = {run.context_id: "running" for run in runs}
    states |= {run.context_id: "waiting" for run in runs if run.status == "waiting"}
    return ChatList(pinned, rows[:PAGE_CHATS], states, len(rows) > PAGE_CHATS)


@dataclass(slots=True)
class ChatUsage:
    spent: AnyRow  # The fields of a `Spend`.
    latest: AnyRow | None  # The `provider`, `model` and `tokens` of the active branch's last reply.


_LATEST = (
    select(LedgerEntry.provider, LedgerEntry.model)
    .add_columns((LedgerEntry.input_tokens + LedgerEntry.output_tokens).label("tokens"))
    .join_from(AgentMessage, AgentGeneration, AgentGeneration.id == AgentMessage.generation_id)
    .join(LedgerEntry, LedgerEntry.id == AgentGeneration.ledger_id)
    .where(AgentMessage.id.in_(select(branch(AgentMessage.__table__).c.id)))
    .where(LedgerEntry.input_tokens > 0)
    .order_by(AgentMessage.id.desc())
    .limit(1)
)


def chat_usage(chat: AgentContext) -> ChatUsage:
    with database().read() as connection:
        spent = connection.execute(select(*SUMS).where(LedgerEntry.context_id == chat.id)).one()
        latest = connection.execute(_LATEST, {"leaf": chat.leaf_id, "root": 0}).first()
    return ChatUsage(spent, latest)
