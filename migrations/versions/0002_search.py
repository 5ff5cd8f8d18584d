"""The full-text index of questions and replies, which triggers keep in step with their table."""

from alembic import op

revision = "0002"
down_revision = "0001"

# `searchable` is `webapp.storage.words.searchable`. The index keeps its own copy of what that
# gave, so a delete needs no such function, and is exact after Python's Unicode tables change.
_INDEX = """
    INSERT INTO message_search (rowid, words, owner)
    SELECT {row}.id, searchable({row}.content), '§' || agent_contexts.owner_id
    FROM {tables} WHERE agent_contexts.id = {row}.context_id
        AND {row}.role IN ('user', 'assistant') AND {row}.content != '';
"""
_ADD = _INDEX.format(row="new", tables="agent_contexts")
_REMOVE = """
    UPDATE message_search_state SET deletions = deletions + 1
    WHERE EXISTS (SELECT 1 FROM message_search WHERE rowid = old.id);
    DELETE FROM message_search WHERE rowid = old.id;
"""
_SQLITE = (
    """CREATE VIRTUAL TABLE message_search
       USING fts5(words, owner, tokenize = 'ascii', prefix = '2 3', columnsize = 0)""",
    "CREATE TABLE message_search_state (deletions INTEGER NOT NULL)",
    "INSERT INTO message_search_state VALUES (0)",
    f"CREATE TRIGGER message_search_insert AFTER INSERT ON agent_messages BEGIN {_ADD} END",
    f"CREATE TRIGGER message_search_delete AFTER DELETE ON agent_messages BEGIN {_REMOVE} END",
    f"""CREATE TRIGGER message_search_update
        AFTER UPDATE OF content, role, context_id ON agent_messages
        WHEN old.role != 'tool' OR new.role != 'tool' BEGIN {_REMOVE} {_ADD} END""",
    """CREATE TRIGGER message_search_owner AFTER UPDATE OF owner_id ON agent_contexts
       WHEN old.owner_id IS NOT new.owner_id BEGIN
           UPDATE message_search SET owner = '§' || new.owner_id
           WHERE rowid IN (SELECT id FROM agent_messages WHERE context_id = new.id);
       END""",
    _INDEX.format(row="agent_messages", tables="agent_messages, agent_contexts"),
)
# A trigger cannot call Python here. It notes the message, for `postgres_search.index_waiting`.
_IS_INDEXED = "role IN ('user', 'assistant') AND content != ''"
_MESSAGE = "id bigint PRIMARY KEY REFERENCES agent_messages ON DELETE CASCADE"
_POSTGRESQL = (
    f"""CREATE TABLE message_search ({_MESSAGE}, context_id bigint NOT NULL,
        is_listed boolean NOT NULL, keys tsvector NOT NULL, words text COLLATE "C" NOT NULL)""",
    "CREATE INDEX ix_message_search_keys ON message_search USING gin (keys)",
    "CREATE INDEX ix_message_search_context_id ON message_search (context_id)",
    f"CREATE TABLE message_search_waiting ({_MESSAGE}, context_id bigint NOT NULL)",
    f"""CREATE FUNCTION message_search_note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF TG_OP = 'UPDATE' THEN
            DELETE FROM message_search_waiting WHERE id = old.id;
            DELETE FROM message_search WHERE id = old.id;
        END IF;
        INSERT INTO message_search_waiting SELECT id, context_id
        FROM (SELECT new.id, new.context_id, new.role, new.content) message WHERE {_IS_INDEXED};
        RETURN NULL;
    END $$""",
    """CREATE TRIGGER message_search_insert AFTER INSERT ON agent_messages
       FOR EACH ROW WHEN (new.role != 'tool') EXECUTE FUNCTION message_search_note()""",
    """CREATE TRIGGER message_search_update
       AFTER UPDATE OF content, role, context_id ON agent_messages FOR EACH ROW
       WHEN (old.role != 'tool' OR new.role != 'tool') EXECUTE FUNCTION message_search_note()""",
    f"""INSERT INTO message_search_waiting
        SELECT id, context_id FROM agent_messages WHERE {_IS_INDEXED}""",
)


def upgrade() -> None:
    connection = op.get_bind()
    for statement in _SQLITE if connection.dialect.name == "sqlite" else _POSTGRESQL:
        connection.exec_driver_sql(statement)
