"""A person's search of their own chats, by title, tag and text."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Text, cast, or_, select

from webapp.providers.text import clean, dump_json
from webapp.reports.branches import Tree
from webapp.reports.highlights import Highlighter, Marked
from webapp.reports.search import matching_messages
from webapp.reports.transcript import AnyRow
from webapp.storage import AgentContext, AgentMessage, AgentRun
from webapp.storage.database import database
from webapp.storage.words import MAX_QUERY, terms_in

PAGE_HITS = 20
PAGE_TITLES = 20
_TITLES_ABOVE_HITS = 5
_TAG = re.compile(r'(?<!\S)#(?:"([^"]+)"?|(\S+))')
_chats, _messages = AgentContext.__table__.c, AgentMessage.__table__.c
_NEWEST = (_chats.updated_at.desc(), _chats.id.desc())
_CHATS = select(_chats.id, _chats.title, _chats.tags, _chats.archived, _chats.updated_at)


@dataclass(slots=True)
class Hit:
    message: AnyRow
    snippet: Marked
    leaf: int | None  # The end of its turn, unless the chat itself ends there.
    anchor: str
    is_on_active_branch: bool


@dataclass(slots=True)
class Found:
    chat: AnyRow
    title: Marked
    hits: list[Hit] = field(default_factory=list)


@dataclass(slots=True)
class Results:
    tags: list[tuple[str, int]]
    titles: list[Found] = field(default_factory=list)
    texts: list[Found] = field(default_factory=list)
    more_titles: int | None = None  # The `skip` of the next page of titles.
    more_texts: int | None = None  # The `before` of the next page of messages.


def search_chats(owner_id: int, query: str, *, skip: int = 0, before: int | None = None) -> Results:
    """The first page has titles and messages. `skip` asks for more titles, `before` messages."""
    mine = (_chats.owner_id == owner_id, _chats.is_chat)
    query = clean(query[:MAX_QUERY])
    with database().snapshot() as connection:
        tags: Counter[str] = Counter()
        if "#" in query or not query.strip():
            tagged = select(_chats.tags).where(*mine, _chats.tags.is_not(None))
            tags.update(tag for some in connection.scalars(tagged) for tag in some)
        query, wanted = _take_tags(query, list(tags))
        chats = _CHATS.where(*mine, *(or_(*map(_has_tag, choices)) for choices in wanted))
        terms = terms_in(query)
        results, marker = Results(tags.most_common()), Highlighter(terms)
        if query.strip(" #") and not terms and not wanted:
            return results
        if terms and not skip:
            _find_texts(connection, results, chats, query, owner_id, before, marker)
        if not before:
            limit = _TITLES_ABOVE_HITS if results.texts else PAGE_TITLES
            _find_titles(connection, results, chats, marker, skip, limit)
    return results


def _take_tags(query: str, known: Sequence[str]) -> tuple[str, list[list[str]]]:
    """The rest of the query, and the tags that each `#tag` may mean. `#include` stays a word."""
    wanted = []

    def take(match: re.Match[str]) -> str:
        typed = (match[1] or match[2]).lower()
        if meant := [typed] if typed in known else [t for t in known if t.startswith(typed)]:
            wanted.append(meant[:50])
        return " " if meant else match[0]

    return _TAG.sub(take, query, count=10), wanted


def _has_tag(tag: str) -> ColumnElement[bool]:
    return cast(_chats.tags, Text).contains(dump_json(tag).decode(), autoescape=True)


def _find_titles(
    connection: Connection,
    results: Results,
    chats: Select[*tuple[Any, ...]],
    marker: Highlighter,
    skip: int,
    limit: int,
) -> None:
    names = chats.with_only_columns(_chats.id, _chats.title, cast(_chats.tags, Text))
    with connection.execute(names.order_by(*_NEWEST)) as rows:
        named = (row[0] for row in rows if marker.finds_all(f"{row[1]} {row[2] or ''}"))
        ids = list(islice(named, skip, skip + limit + 1))
    page = connection.execute(_CHATS.where(_chats.id.in_(ids[:limit])).order_by(*_NEWEST))
    results.titles = [Found(chat, marker.whole(chat.title)) for chat in page]
    results.more_titles = skip + limit if len(ids) > limit else None


def _find_texts(
    connection: Connection,
    results: Results,
    chats: Select[*tuple[Any, ...]],
    query: str,
    owner_id: int,
    before: int | None,
    marker: Highlighter,
) -> None:
    matching = matching_messages(query, owner_id).subquery()
    page = (
        chats.add_columns(_chats.leaf_id, matching.c.id.label("message_id"))
        .add_columns(_messages.role, _messages.content, _messages.created_at)
        .join_from(matching, AgentMessage, _messages.id == matching.c.id)
        .join(AgentContext, _chats.id == _messages.context_id)
        .order_by(matching.c.id.desc())
        .limit(PAGE_HITS + 1)
    )
    rows = connection.execute(page.where(matching.c.id < before) if before else page).all()
    results.more_texts = rows[PAGE_HITS - 1].message_id if len(rows) > PAGE_HITS else None
    by_chat: dict[int, list[AnyRow]] = {}
    for row in rows[:PAGE_HITS]:
        by_chat.setdefault(row.id, []).append(row)
    for some in by_chat.values():
        hits = _place(connection, some, marker)
        results.texts.append(Found(some[0], marker.whole(some[0].title), hits))


def _place(connection: Connection, rows: list[AnyRow], marker: Highlighter) -> list[Hit]:
    """Find each message's turn: the one on the active branch, or else its newest version."""
    chat = rows[0]
    tree = Tree(connection, chat.id)
    active = {m: exchange for exchange in tree.exchanges(chat.leaf_id) for m in exchange.ids}
    runs = select(AgentRun.leaf_id, AgentRun.id).filter_by(context_id=chat.id, in_chat=True)
    run_ending_at = {run.leaf_id: run.id for run in connection.execute(runs.order_by(AgentRun.id))}
    hits = []
    for row in rows:
        if (exchange := active.get(row.message_id)) is None:
            versions = map(tree.exchange, reversed(tree.versions(tree.exchange(row.message_id))))
            exchange = max((v for v in versions if row.message_id in v.ids), key=lambda v: v.end)
        ours = (run_ending_at[m] for m in reversed(exchange.ids) if m in run_ending_at)
        anchor = f"turn-{next(ours, f'm{exchange.end}')}"
        leaf = None if exchange.end == chat.leaf_id else exchange.end
        hits.append(Hit(row, marker.snippet(row.content), leaf, anchor, row.message_id in active))
    return hits
