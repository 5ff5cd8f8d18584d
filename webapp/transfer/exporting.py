"""A chat as a JSON document. Its other forms are made from this one."""

import re
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, RowMapping, bindparam, select

from webapp.providers.text import checksum
from webapp.rendering.formats import exact_money
from webapp.reports.transcript import REASONING
from webapp.storage import AgentContext, AgentGeneration, AgentMessage, AgentRun, LedgerEntry
from webapp.storage.base import Json
from webapp.storage.ledger import TOKEN_COLUMNS

FORMAT, VERSION = "glassdesk.chat", 1
_CALL_FACTS = ("trace_id", "agent", "provider", "model", "purpose", "tool", "status", "duration_ms")
CALL_COLUMNS = ("created_at", *_CALL_FACTS, *TOKEN_COLUMNS, "cost_usd", "cost_source")
_OPTIONAL = ("tool_calls", "tool_call_id", "tool_name", "tool_arguments", "duration_ms")
_SHOWN_DETAILS = ("description", "cached", "progress", "raw_arguments", "error")

_chats, _messages, _runs = AgentContext.__table__, AgentMessage.__table__, AgentRun.__table__
_generations, _ledger = AgentGeneration.__table__, LedgerEntry.__table__
_CHAT = select(_chats).filter_by(id=bindparam("chat"))
_MESSAGES = (
    select(*(c for c in _messages.c if c.name != "replay"), REASONING, _generations.c.model)
    .outerjoin_from(_messages, _generations, _generations.c.id == _messages.c.generation_id)
    .where(_messages.c.context_id == bindparam("chat"))
    .order_by(_messages.c.seq)
)
_TURN_FACTS = ("id", "status", "trace_id", "model", "error", "rating", "comment")
_TURNS = (
    select(*(_runs.c[name] for name in _TURN_FACTS), _runs.c.created_at, _runs.c.input_prompt)
    .add_columns(_runs.c.question_id, _runs.c.leaf_id)
    .filter_by(context_id=bindparam("chat"), in_chat=True)
    .order_by(_runs.c.id)
)
_CALLS = select(_ledger).filter_by(context_id=bindparam("chat")).order_by(_ledger.c.id)


def import_key(owner_id: int, identity: str) -> str:
    """The `thread_key` of an imported chat, which one person can have only once."""
    return f"import:{owner_id}:{identity}"


def identity_of(chat: RowMapping) -> str:
    """What an import knows a chat by, here or on another server."""
    if (key := chat["thread_key"] or "").startswith("import:"):
        return key.split(":", 2)[2]
    return checksum([chat["id"], chat["created_at"].isoformat()])[:32]


def file_stem(title: str) -> str:
    """Safe as part of a file's name on any system."""
    return "-".join(re.findall(r"\w+", title))[:60].rstrip("-") or "chat"


def chat_document(connection: Connection, chat_id: int) -> Json | None:
    """Messages are numbered from 1 in the order in which they were written."""
    wanted = {"chat": chat_id}
    if (chat := connection.execute(_CHAT, wanted).mappings().first()) is None:
        return None
    messages = connection.execute(_MESSAGES, wanted).mappings().all()
    calls = connection.execute(_CALLS, wanted).mappings().all()
    runs = connection.execute(_TURNS, wanted).mappings().all()
    numbers = {message["id"]: message["seq"] for message in messages}
    errors = {run["leaf_id"]: run["error"] for run in runs}
    return {
        "format": FORMAT,
        "version": VERSION,
        "id": identity_of(chat),
        **{name: chat[name] for name in ("title", "agent", "model", "pinned", "archived")},
        "tags": chat["tags"] or [],
        "created_at": chat["created_at"].isoformat(),
        "updated_at": chat["updated_at"].isoformat(),
        "leaf": numbers.get(chat["leaf_id"]),
        **_total(calls),
        "messages": [_message(message, numbers, errors) for message in messages],
        "turns": [_turn(run, numbers) for run in runs],
        "calls": [{"turn": entry["turn_id"], **call(entry)} for entry in calls],
    }


def _message(row: RowMapping, numbers: dict[int, int], errors: dict[int, str | None]) -> Json:
    """An import makes no runs, so the message at which a turn failed carries its error."""
    details = {"error": errors.get(row["id"])} | (row["details"] or {})
    optional = {name: row[name] for name in _OPTIONAL} | {
        "model": row["model"] or details.get("model"),
        "reasoning": row["reasoning_content"] or None,
        "details": {name: details[name] for name in _SHOWN_DETAILS if details.get(name)} or None,
        "files": [_pick(label, ("number", "name", "size")) for label in row["files"] or ()] or None,
    }
    return {
        "id": row["seq"],
        "parent": numbers.get(row["parent_id"]),
        "created_at": row["created_at"].isoformat(),
        **_pick(row, ("role", "status", "content")),
        **{name: value for name, value in optional.items() if value is not None},
    }


def _turn(run: RowMapping, numbers: dict[int, int]) -> Json:
    return _pick(run, _TURN_FACTS) | {
        "created_at": run["created_at"].isoformat(),
        "asked": run["input_prompt"],
        "question": numbers.get(run["question_id"]),
        "end": numbers.get(run["leaf_id"]),
    }


def call(entry: RowMapping) -> Json:
    """A row of the ledger. Dollars are exact, and so are text."""
    return {
        "created_at": entry["created_at"].isoformat(),
        **_pick(entry, (*_CALL_FACTS, *TOKEN_COLUMNS)),
        "cost_usd": exact_money(entry["cost_nano"]) or None,
        "cost_source": entry["cost_source"],
    }


def _total(calls: Iterable[RowMapping]) -> Json:
    costs = [entry["cost_nano"] for entry in calls]
    known = [cost for cost in costs if cost is not None]
    return {
        "cost_usd": exact_money(sum(known)) if known else None,
        "unpriced_calls": len(costs) - len(known),
    }


def _pick(row: Any, names: Iterable[str]) -> Json:
    return {name: row[name] for name in names}


def active_branch(document: Json) -> list[Json]:
    by_id = {message["id"]: message for message in document["messages"]}
    branch, message = [], by_id.get(document["leaf"])
    while message:
        branch.append(message)
        message = by_id.get(message["parent"])
    return branch[::-1]
