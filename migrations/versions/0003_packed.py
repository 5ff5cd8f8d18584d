"""Packed copies of the numbers that reports add up, and triggers that note what outdates them."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_SOURCES = ("ledger", "agent_runs", "spans", "agent_messages")
_EVENTS = {"insert": "new", "update": "old", "delete": "old"}
_BLOCK = """SELECT min(last_id) AS last_id FROM packed_blocks
    WHERE source = {source} AND name = 'id' AND last_id >= {row}.id"""
_SQLITE = f"""CREATE TRIGGER packed_{{table}}_{{event}} AFTER {{event}} ON {{table}}
    WHEN ({_BLOCK}) NOT NULL BEGIN
        INSERT INTO packed_changes SELECT {{source}}, block.last_id FROM ({_BLOCK}) block
        WHERE NOT EXISTS
            (SELECT 1 FROM packed_changes WHERE source = {{source}} AND last_id = block.last_id);
    END"""
_NOTE = f"""CREATE FUNCTION packed_note() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE changed text COLLATE "C" := TG_TABLE_NAME;
    BEGIN
        PERFORM pg_advisory_xact_lock_shared(1735156083, -1);
        IF TG_OP = 'TRUNCATE' THEN
            DELETE FROM packed_blocks WHERE source = changed;
            DELETE FROM packed_changes WHERE source = changed;
        ELSE
            INSERT INTO packed_changes SELECT DISTINCT changed, block.last_id
            FROM touched, LATERAL ({_BLOCK.format(source="changed", row="touched")}) block
            WHERE block.last_id IS NOT NULL;
        END IF;
        RETURN NULL;
    END $$"""
_POSTGRESQL = """CREATE TRIGGER packed_{event} AFTER {event} ON {table} {rows}
    EXECUTE FUNCTION packed_note()"""


def upgrade() -> None:
    op.create_table(
        "packed_blocks",
        sa.Column("source", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        *(sa.Column(n, sa.BigInteger(), nullable=False) for n in ("last_id", "low", "high")),
        sa.Column("width", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("source", "name", "last_id", name="pk_packed_blocks"),
    )
    op.create_table(
        "packed_changes",
        sa.Column("source", TEXT, nullable=False),
        sa.Column("last_id", sa.BigInteger(), nullable=False),
    )
    op.create_index("ix_packed_changes_source_last_id", "packed_changes", ["source", "last_id"])
    connection = op.get_bind()
    run = connection.exec_driver_sql
    if connection.dialect.name == "sqlite":
        for table in _SOURCES:
            for event, row in _EVENTS.items():
                run(_SQLITE.format(table=table, source=f"'{table}'", event=event, row=row))
        return
    run("ALTER TABLE packed_blocks ALTER data SET STORAGE EXTERNAL")  # Inflating it is slower.
    run(_NOTE)
    for table in _SOURCES:
        run(_POSTGRESQL.format(table=table, event="truncate", rows=""))
        for event, row in _EVENTS.items():
            rows = f"REFERENCING {row} TABLE AS touched"
            run(_POSTGRESQL.format(table=table, event=event, rows=rows))
