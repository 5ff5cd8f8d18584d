"""The part of full-text search that depends on the database: SQLite's FTS5, or PostgreSQL's."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, Select, column, false, literal, select, table, text

from webapp.storage import postgres_search
from webapp.storage.columns import Id
from webapp.storage.database import database
from webapp.storage.words import Term

_INDEX = table("message_search", column("rowid", Id), column("message_search"))
_MERGE = text("INSERT INTO message_search (message_search, rank) VALUES ('merge', :pages)")
_DELETIONS = text("SELECT deletions FROM message_search_state")
_PURGED = text("UPDATE message_search_state SET deletions = max(0, deletions - :count)")
_PAGES_AT_ONCE = 200


def hits(terms: Sequence[Term], owner_id: int | None) -> Select[int]:
    if not terms:
        return select(literal(0, Id).label("id")).where(false())
    if not database().is_sqlite:
        return postgres_search.hits(terms, owner_id)
    found = select(_INDEX.c.rowid.label("id"))
    # A term's words hold no punctuation, so they can neither end the quotes nor name an owner.
    phrases = [f'"{" ".join(term.words)}"{"*" if term.is_open else ""}' for term in terms]
    if owner_id is not None:
        phrases.append(f'"§{owner_id:d}"')
    return found.where(_INDEX.c.message_search.match(" AND ".join(phrases)))


def is_purged(connection: Connection) -> bool:
    return not connection.scalar(_DELETIONS)


def purge_deleted() -> Iterator[None]:
    """Rewrite the index without the words of deleted messages, in one short write for each step.

    FTS5 stops finding a message at once, but only notes that its words are to go at a merge.
    """
    if not database().is_sqlite:
        return
    with database().read() as connection:
        if not (count := connection.scalar(_DELETIONS)):
            return
    while not database().write(_begin_whole_merge):
        yield
    while database().write(lambda connection: _merge(connection, _PAGES_AT_ONCE)):
        yield
    database().write(lambda connection: connection.execute(_PURGED, {"count": count}))


def _begin_whole_merge(connection: Connection) -> bool:
    """A merge that is under way must end first, or FTS5 would take it for the whole one."""
    if _merge(connection, _PAGES_AT_ONCE):
        return False
    _merge(connection, -_PAGES_AT_ONCE)
    return True


def _merge(connection: Connection, pages: int) -> bool:
    """Whether there was work to do, which FTS5 tells only by the number of rows changed."""
    changes = text("SELECT total_changes()")
    before = connection.scalar(changes)
    connection.execute(_MERGE, {"pages": pages})
    return bool(connection.scalar(changes) - before > 1)
