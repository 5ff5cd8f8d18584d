"""A chat's turns as a page shows them. A load and a push both read them here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, or_, select

from webapp.reports.branches import Exchange, Tree
from webapp.storage import AgentContext, AgentGeneration, AgentMessage, AgentRun, Approval
from webapp.storage.database import database

PAGE_TURNS = 10
AnyRow = Row[*tuple[Any, ...]]

_runs, _messages = AgentRun.__table__, AgentMessage.__table__
_generations, _approvals = AgentGeneration.__table__, Approval.__table__
_RUNS = select(*(c for c in _runs.c if c.name not in ("paused", "output", "input_params")))
_ONE_RUN = _RUNS.where(_runs.c.id == bindparam("run"))
_PAGE_RUNS = _RUNS.order_by(_runs.c.id).where(
    _runs.c.context_id == bindparam("context"),
    or_(
        _runs.c.question_id.in_(bindparam("questions", expanding=True)),
        _runs.c.in_chat & (_runs.c.status == "pending"),
    ),
)
# An imported reply has no generation, and keeps its reasoning itself.
REASONING = func.coalesce(
    _generations.c.reasoning_content, _messages.c.details["reasoning"].as_string()
).label("reasoning_content")
_MESSAGES = (
    select(*(c for c in _messages.c if c.name != "replay"), REASONING)
    .outerjoin_from(_messages, _generations, _generations.c.id == _messages.c.generation_id)
    .where(_messages.c.id.in_(bindparam("ids", expanding=True)))
)
_UNDECIDED = select(_approvals).where(
    _approvals.c.run_id == bindparam("run"), _approvals.c.decided_at.is_(None)
)
_LEAF = select(AgentContext.leaf_id).where(AgentContext.id == bindparam("context"))


@dataclass(slots=True)
class TurnView:
    """`run` is missing for imported or hand-written turns, and `question` for queued ones."""

    chat_id: int
    run: AnyRow | None
    question: AnyRow | None = None
    replies: Sequence[AnyRow] = ()  # Assistant and tool messages, in order.
    end_id: int | None = None
    versions: Sequence[int] = ()
    approvals: dict[str, AnyRow] = field(default_factory=dict)  # Undecided, by call id.

    @property
    def status(self) -> str:
        return str(self.run.status) if self.run else "complete"

    @property
    def asked(self) -> str:
        """What the person typed, which an agent may have reworded for the model."""
        if self.run and self.run.input_prompt is not None:
            return str(self.run.input_prompt)
        return str(self.question.content) if self.question else ""

    @property
    def files(self) -> Sequence[dict[str, Any]]:
        """Labels of the question's attachments. The run holds them while it is queued."""
        holder = self.question or self.run
        return (holder and holder.files) or ()

    @property
    def error(self) -> str | None:
        """An imported turn has no run, and its last message says why it failed."""
        if self.run:
            return str(self.run.error) if self.status in ("failed", "interrupted") else None
        last = self.replies[-1] if self.replies else self.question
        return (last.details or {}).get("error") if last else None

    @property
    def text(self) -> str:
        return "\n\n".join(m.content for m in self.replies if m.role == "assistant" and m.content)


@dataclass(slots=True)
class TranscriptPage:
    turns: list[TurnView]
    earlier: int | None  # The `leaf` from which the page before this one is read.


def read_turn(run_id: int) -> TurnView | None:
    with database().snapshot() as connection:
        if (run := connection.execute(_ONE_RUN, {"run": run_id}).first()) is None:
            return None
        if run.leaf_id is None:
            return TurnView(run.context_id, run)
        tree = Tree(connection, run.context_id)
        return _views(connection, run.context_id, tree, [tree.exchange(run.leaf_id)], [run])[0]


def read_page(
    chat_id: int, leaf: int | None = None, limit: int | None = PAGE_TURNS
) -> TranscriptPage:
    """The turns up to message `leaf`, or else the latest ones, with any that are queued."""
    with database().snapshot() as connection:
        tree, latest = Tree(connection, chat_id), leaf is None
        if latest:
            leaf = connection.scalar(_LEAF, {"context": chat_id})
        exchanges = tree.exchanges(leaf if leaf in tree.parents else None, limit)
        turns: list[TurnView] = []
        for start in range(0, len(exchanges) or 1, 200):  # A query takes only so many ids.
            some = exchanges[start : start + 200]
            wanted = {"context": chat_id, "questions": [exchange.first for exchange in some]}
            runs = connection.execute(_PAGE_RUNS, wanted).all()
            turns += _views(connection, chat_id, tree, some, runs)
        if latest:
            turns += [TurnView(chat_id, run) for run in runs if run.question_id is None]
        return TranscriptPage(turns, tree.parents[exchanges[0].first] if exchanges else None)


def _views(
    connection: Connection,
    chat_id: int,
    tree: Tree,
    exchanges: Sequence[Exchange],
    runs: Sequence[AnyRow],
) -> list[TurnView]:
    ids = [message for exchange in exchanges for message in exchange.ids]
    messages = {row.id: row for row in connection.execute(_MESSAGES, {"ids": ids})}
    views = []
    for exchange in exchanges:
        ours = (run for run in runs if run.leaf_id in exchange.ids)
        run = max(ours, key=lambda run: (run.leaf_id, run.id), default=None)
        rows = [messages[message] for message in exchange.ids]
        question = rows.pop(0) if rows[0].role == "user" else None
        view = TurnView(chat_id, run, question, rows, exchange.end, tree.versions(exchange))
        if run and run.status == "waiting":
            view.approvals = {a.call_id: a for a in connection.execute(_UNDECIDED, {"run": run.id})}
        views.append(view)
    return views
