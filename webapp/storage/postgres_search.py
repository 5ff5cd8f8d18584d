"""Full-text search on PostgreSQL.

Its own parsers cannot split Chinese or Japanese, and its vectors lose positions after 16,383
words. So each message's words are stored as `words.searchable` gives them: a GIN index of the
distinct ones finds candidates, and phrases are then looked for in the words themselves.
"""

from collections.abc import Sequence

from sqlalchemy import Boolean, Connection, Select, Text, cast, column, func, or_, select, table
from sqlalchemy.dialects.postgresql import TSQUERY

from webapp.storage.columns import Id
from webapp.storage.words import Term, searchable

_INDEX = table(
    "message_search",
    *(column("id", Id), column("context_id", Id), column("keys"), column("words", Text)),
    column("is_listed", Boolean),
)
_CONTEXTS = table("agent_contexts", column("id", Id), column("owner_id", Id))
_KEY_LENGTH = 64
_MAX_KEY_BYTES = 500_000  # A vector holds a megabyte.
_UNLISTED = "§"  # The only key of a message that has too many. Every search reads its words.
_AT_ONCE = 200
_TAKE = f"""
    DELETE FROM message_search_waiting WHERE id = ANY (ARRAY(
        SELECT id FROM message_search_waiting WHERE id > %s
        ORDER BY id LIMIT {_AT_ONCE} FOR UPDATE SKIP LOCKED
    )) RETURNING id, context_id, (SELECT content FROM agent_messages m
        WHERE m.id = message_search_waiting.id)
"""
_ADD = """
    INSERT INTO message_search (id, context_id, is_listed, keys, words)
    VALUES (%s, %s, %s, array_to_tsvector(string_to_array(%s, ' ')), %s)
"""


def index_waiting(connection: Connection) -> None:
    """A trigger cannot call Python, so it notes each message, and each write ends with this."""
    after = 0
    while rows := connection.exec_driver_sql(_TAKE, (after,)).all():
        connection.exec_driver_sql(_ADD, [(*row[:2], *_entry(row[2])) for row in rows])
        if len(rows) < _AT_ONCE:
            return
        after = max(row.id for row in rows)


def _entry(content: str) -> tuple[bool, str, str]:
    words = searchable(content).split()
    keys = " ".join({word[:_KEY_LENGTH] for word in set(words)})
    is_listed = len(keys.encode()) <= _MAX_KEY_BYTES
    return is_listed, keys if is_listed else _UNLISTED, f" {' '.join(words)} "


def hits(terms: Sequence[Term], owner_id: int | None) -> Select[int]:
    keys, checks = [], []
    for term in terms:
        # A term's words hold no punctuation, so they cannot end the quotes.
        keys += [f"'{word[:_KEY_LENGTH]}'" for word in term.words]
        keys[-1] += ":*" if term.is_open else ""
        phrase = f" {' '.join(term.words)}{'' if term.is_open else ' '}"
        written = func.strpos(_INDEX.c.words, phrase) > 0
        key_is_enough = len(term.words) == 1 and len(term.words[0]) < _KEY_LENGTH
        checks.append(or_(_INDEX.c.is_listed, written) if key_is_enough else written)
    query = cast(f"({' & '.join(dict.fromkeys(keys))}) | '{_UNLISTED}'", TSQUERY)
    found = select(_INDEX.c.id).where(_INDEX.c["keys"].bool_op("@@")(query), *checks)
    if owner_id is None:
        return found
    theirs = select(_CONTEXTS.c.id).where(_CONTEXTS.c.owner_id == owner_id)
    return found.where(_INDEX.c.context_id.in_(theirs))
