"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "admin_settings",
        sa.Column("key", TEXT, nullable=False),
        sa.Column("value", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_admin_settings"),
    )
    op.create_table(
        "agent_memories",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("subject_type", TEXT, nullable=False),
        sa.Column("subject_id", TEXT, nullable=False),
        sa.Column("scope", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_agent_memories"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_agent_memories_subject_type_subject_id_scope",
        "agent_memories",
        ["subject_type", "subject_id", "scope"],
        unique=True,
    )
    op.create_table(
        "audit_log",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("actor_id", INTEGER),
        sa.Column("actor", TEXT, nullable=False),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("action", TEXT, nullable=False),
        sa.Column("person_id", INTEGER),
        sa.Column("person", TEXT),
        sa.Column("detail", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_audit_log"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_audit_log_actor_id_created_at", "audit_log", ["actor_id", "created_at"])
    op.create_table(
        "blobs",
        sa.Column("checksum", TEXT, nullable=False),
        sa.Column("instructions_digest", TEXT),
        sa.Column("content", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("checksum", name="pk_blobs"),
    )
    op.create_index("ix_blobs_instructions_digest", "blobs", ["instructions_digest"])
    op.create_table(
        "budget_tallies",
        sa.Column("meter", TEXT, nullable=False),
        sa.Column("starts", sa.BigInteger(), nullable=False),
        sa.Column("ends", sa.BigInteger(), nullable=False),
        sa.Column("revision", INTEGER, nullable=False),
        sa.Column("through_id", INTEGER, nullable=False),
        sa.Column("settled", INTEGER, nullable=False),
        sa.Column("open_ids", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("meter", name="pk_budget_tallies"),
    )
    op.create_table(
        "stored_agents",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("slug", TEXT, nullable=False),
        sa.Column("draft", TEXT, nullable=False),
        sa.Column("edition", INTEGER, nullable=False),
        sa.Column("updated_at", sa.BigInteger(), nullable=False),
        sa.Column("live", INTEGER),
        sa.Column("people", sa.JSON()),
        sa.PrimaryKeyConstraint("id", name="pk_stored_agents"),
        sa.UniqueConstraint("slug", name="uq_stored_agents_slug"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "users",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("name_key", TEXT, nullable=False),
        sa.Column("password_hash", TEXT),
        sa.Column("is_admin", sa.Boolean(), nullable=False),
        sa.Column("disabled", sa.Boolean(), nullable=False),
        sa.Column("time_zone", TEXT),
        sa.PrimaryKeyConstraint("id", name="pk_users"),
        sa.UniqueConstraint("name_key", name="uq_users_name_key"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "account_links",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("token_hash", TEXT, nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.Column("made_by", INTEGER, nullable=False),
        sa.Column("user_id", INTEGER),
        sa.Column("is_admin", sa.Boolean(), nullable=False),
        sa.Column("note", TEXT, nullable=False),
        sa.ForeignKeyConstraint(
            ["made_by"], ["users.id"], name="fk_account_links_made_by", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["user_id"], ["users.id"], name="fk_account_links_user_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_account_links"),
        sa.UniqueConstraint("token_hash", name="uq_account_links_token_hash"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "agent_contexts",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("model", TEXT),
        sa.Column("read_at", sa.BigInteger()),
        sa.Column("pinned", sa.Boolean(), nullable=False),
        sa.Column("archived", sa.Boolean(), nullable=False),
        sa.Column("tags", sa.JSON()),
        sa.Column("updated_at", sa.BigInteger(), nullable=False),
        sa.Column("owner_id", INTEGER),
        sa.Column("contextable_type", TEXT),
        sa.Column("contextable_id", TEXT),
        sa.Column("agent_name", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("action_name", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("thread_key", TEXT),
        sa.Column("is_chat", sa.Boolean(), nullable=False),
        sa.Column("for_one_call", sa.Boolean(), nullable=False),
        sa.Column("title", TEXT, nullable=False),
        sa.Column("trace_id", TEXT),
        sa.Column("leaf_id", INTEGER),
        sa.Column("message_count", INTEGER, nullable=False),
        sa.ForeignKeyConstraint(
            ["owner_id"], ["users.id"], name="fk_agent_contexts_owner_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_agent_contexts"),
        sa.UniqueConstraint("thread_key", name="uq_agent_contexts_thread_key"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_agent_contexts_contextable_type_contextable_id",
        "agent_contexts",
        ["contextable_type", "contextable_id"],
    )
    op.create_index(
        "ix_agent_contexts_owner_id_updated_at", "agent_contexts", ["owner_id", "updated_at"]
    )
    op.create_index("ix_agent_contexts_updated_at", "agent_contexts", ["updated_at"])
    op.create_table(
        "agent_memory_entries",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("memory_id", INTEGER, nullable=False),
        sa.Column("category", TEXT),
        sa.Column("source_agent", TEXT),
        sa.Column("content", TEXT, nullable=False),
        sa.ForeignKeyConstraint(
            ["memory_id"],
            ["agent_memories.id"],
            name="fk_agent_memory_entries_memory_id",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="pk_agent_memory_entries"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_agent_memory_entries_memory_id", "agent_memory_entries", ["memory_id"])
    op.create_table(
        "api_keys",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("user_id", INTEGER, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("ending", TEXT, nullable=False),
        sa.Column("token_hash", TEXT, nullable=False),
        sa.Column("used_at", sa.BigInteger()),
        sa.ForeignKeyConstraint(
            ["user_id"], ["users.id"], name="fk_api_keys_user_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_api_keys"),
        sa.UniqueConstraint("token_hash", name="uq_api_keys_token_hash"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_api_keys_user_id", "api_keys", ["user_id"])
    op.create_table(
        "eval_sets",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("owner_id", INTEGER),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.ForeignKeyConstraint(
            ["owner_id"], ["users.id"], name="fk_eval_sets_owner_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_eval_sets"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_eval_sets_owner_id", "eval_sets", ["owner_id"])
    op.create_table(
        "identities",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("user_id", INTEGER, nullable=False),
        sa.Column("issuer", TEXT, nullable=False),
        sa.Column("subject", TEXT, nullable=False),
        sa.ForeignKeyConstraint(
            ["user_id"], ["users.id"], name="fk_identities_user_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_identities"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_identities_issuer_subject", "identities", ["issuer", "subject"], unique=True
    )
    op.create_index("ix_identities_user_id", "identities", ["user_id"])
    op.create_table(
        "import_reports",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("owner_id", INTEGER, nullable=False),
        sa.Column("file_name", TEXT, nullable=False),
        sa.Column("report", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["owner_id"], ["users.id"], name="fk_import_reports_owner_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_import_reports"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_import_reports_owner_id", "import_reports", ["owner_id"])
    op.create_table(
        "ledger",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("owner_id", INTEGER),
        sa.Column("context_id", INTEGER),
        sa.Column("turn_id", INTEGER, nullable=False),
        sa.Column("run_id", INTEGER, nullable=False),
        sa.Column("trace_id", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("version", TEXT),
        sa.Column("provider", TEXT, nullable=False),
        sa.Column("model", TEXT, nullable=False),
        sa.Column("purpose", TEXT, nullable=False),
        sa.Column("tool", TEXT),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("duration_ms", INTEGER),
        sa.Column("first_token_ms", INTEGER),
        sa.Column("cost_nano", INTEGER),
        sa.Column("cost_source", TEXT, nullable=False),
        sa.Column("usage_estimated", sa.Boolean(), nullable=False),
        sa.Column("reserved_nano", INTEGER),
        sa.Column("input_rate", TEXT),
        sa.Column("cached_rate", TEXT),
        sa.Column("cache_write_rate", TEXT),
        sa.Column("output_rate", TEXT),
        sa.Column("input_tokens", INTEGER, nullable=False),
        sa.Column("cached_tokens", INTEGER, nullable=False),
        sa.Column("cache_write_tokens", INTEGER, nullable=False),
        sa.Column("output_tokens", INTEGER, nullable=False),
        sa.Column("reasoning_tokens", INTEGER, nullable=False),
        sa.ForeignKeyConstraint(
            ["owner_id"], ["users.id"], name="fk_ledger_owner_id", ondelete="SET NULL"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_ledger"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_ledger_by_time",
        "ledger",
        [
            "created_at",
            "owner_id",
            "agent",
            "provider",
            "model",
            "tool",
            "status",
            "cost_source",
            "cost_nano",
        ],
    )
    op.create_index("ix_ledger_context_id", "ledger", ["context_id"])
    op.create_index("ix_ledger_owner_id_created_at", "ledger", ["owner_id", "created_at"])
    op.create_index(
        "ix_ledger_pending",
        "ledger",
        ["id"],
        sqlite_where=sa.text("status = 'pending'"),
        postgresql_where=sa.text("status = 'pending'"),
    )
    op.create_index("ix_ledger_turn_id", "ledger", ["turn_id"])
    op.create_table(
        "publications",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("agent_id", INTEGER, nullable=False),
        sa.Column("number", INTEGER, nullable=False),
        sa.Column("author", TEXT, nullable=False),
        sa.Column("text", TEXT, nullable=False),
        sa.ForeignKeyConstraint(
            ["agent_id"], ["stored_agents.id"], name="fk_publications_agent_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_publications"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_publications_agent_id_number", "publications", ["agent_id", "number"], unique=True
    )
    op.create_table(
        "sign_ins",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("user_id", INTEGER, nullable=False),
        sa.Column("token_hash", TEXT, nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.Column("browser", TEXT),
        sa.Column("address", TEXT),
        sa.ForeignKeyConstraint(
            ["user_id"], ["users.id"], name="fk_sign_ins_user_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_sign_ins"),
        sa.UniqueConstraint("token_hash", name="uq_sign_ins_token_hash"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_sign_ins_user_id", "sign_ins", ["user_id"])
    op.create_table(
        "agent_messages",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("context_id", INTEGER, nullable=False),
        sa.Column("seq", INTEGER, nullable=False),
        sa.Column("parent_id", INTEGER),
        sa.Column("run_id", INTEGER),
        sa.Column("generation_id", INTEGER),
        sa.Column("role", TEXT, nullable=False),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("tool_call_id", TEXT),
        sa.Column("tool_name", TEXT),
        sa.Column("duration_ms", INTEGER),
        sa.Column("tool_arguments", sa.JSON()),
        sa.Column("tool_calls", sa.JSON()),
        sa.Column("details", sa.JSON()),
        sa.Column("replay", sa.JSON()),
        sa.Column("files", sa.JSON()),
        sa.Column("content", TEXT, nullable=False),
        sa.ForeignKeyConstraint(
            ["context_id"],
            ["agent_contexts.id"],
            name="fk_agent_messages_context_id",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="pk_agent_messages"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_agent_messages_context_id_seq", "agent_messages", ["context_id", "seq"], unique=True
    )
    op.create_table(
        "agent_runs",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("owner_id", INTEGER),
        sa.Column("context_id", INTEGER),
        sa.Column("custom_context", TEXT),
        sa.Column("in_chat", sa.Boolean(), nullable=False),
        sa.Column("turn_id", INTEGER),
        sa.Column("parent_span_id", INTEGER),
        sa.Column("purpose", TEXT, nullable=False),
        sa.Column("source_id", INTEGER),
        sa.Column("runnable_type", TEXT),
        sa.Column("runnable_id", TEXT),
        sa.Column("agent_name", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("action_name", TEXT, nullable=False),
        sa.Column("model", TEXT),
        sa.Column("trace_id", TEXT, nullable=False),
        sa.Column("instructions_digest", TEXT),
        sa.Column("version_digest", TEXT),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("error_kind", TEXT),
        sa.Column("started_at", sa.BigInteger()),
        sa.Column("finished_at", sa.BigInteger()),
        sa.Column("first_token_ms", INTEGER),
        sa.Column("lease_expires_at", sa.BigInteger()),
        sa.Column("seat_until", sa.BigInteger()),
        sa.Column("stop_requested", sa.Boolean(), nullable=False),
        sa.Column("input_tokens", INTEGER, nullable=False),
        sa.Column("output_tokens", INTEGER, nullable=False),
        sa.Column("cost_nano", INTEGER, nullable=False),
        sa.Column("generation_count", INTEGER, nullable=False),
        sa.Column("unpriced_count", INTEGER, nullable=False),
        sa.Column("estimated_count", INTEGER, nullable=False),
        sa.Column("rating", INTEGER),
        sa.Column("comment", TEXT),
        sa.Column("files", sa.JSON()),
        sa.Column("client_id", TEXT),
        sa.Column("stream_id", TEXT),
        sa.Column("question_id", INTEGER),
        sa.Column("leaf_id", INTEGER),
        sa.Column("seq", INTEGER, nullable=False),
        sa.Column("notices", sa.JSON()),
        sa.Column("error", TEXT),
        sa.Column("input_prompt", TEXT),
        sa.Column("input_params", sa.JSON()),
        sa.Column("output", TEXT),
        sa.Column("partial", sa.JSON()),
        sa.Column("paused", sa.JSON()),
        sa.ForeignKeyConstraint(
            ["context_id"],
            ["agent_contexts.id"],
            name="fk_agent_runs_context_id",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["owner_id"], ["users.id"], name="fk_agent_runs_owner_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["source_id"], ["agent_runs.id"], name="fk_agent_runs_source_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["turn_id"], ["agent_runs.id"], name="fk_agent_runs_turn_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_agent_runs"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_agent_runs_by_time",
        "agent_runs",
        [
            "created_at",
            "turn_id",
            "purpose",
            "status",
            "owner_id",
            "agent",
            "model",
            "error_kind",
        ],
    )
    op.create_index("ix_agent_runs_context_id", "agent_runs", ["context_id"])
    op.create_index(
        "ix_agent_runs_custom_context",
        "agent_runs",
        ["custom_context"],
        sqlite_where=sa.text("custom_context IS NOT NULL"),
        postgresql_where=sa.text("custom_context IS NOT NULL"),
    )
    op.create_index("ix_agent_runs_instructions_digest", "agent_runs", ["instructions_digest"])
    op.create_index(
        "ix_agent_runs_one_per_chat",
        "agent_runs",
        ["context_id"],
        unique=True,
        sqlite_where=sa.text("in_chat AND status != 'pending' AND finished_at IS NULL"),
        postgresql_where=sa.text("in_chat AND status != 'pending' AND finished_at IS NULL"),
    )
    op.create_index(
        "ix_agent_runs_owner_id_client_id", "agent_runs", ["owner_id", "client_id"], unique=True
    )
    op.create_index("ix_agent_runs_owner_id_created_at", "agent_runs", ["owner_id", "created_at"])
    op.create_index(
        "ix_agent_runs_purpose",
        "agent_runs",
        ["purpose"],
        sqlite_where=sa.text("purpose IN ('replay', 'judge')"),
        postgresql_where=sa.text("purpose IN ('replay', 'judge')"),
    )
    op.create_index(
        "ix_agent_runs_source_id",
        "agent_runs",
        ["source_id"],
        sqlite_where=sa.text("source_id IS NOT NULL"),
        postgresql_where=sa.text("source_id IS NOT NULL"),
    )
    op.create_index("ix_agent_runs_trace_id", "agent_runs", ["trace_id"])
    op.create_index("ix_agent_runs_turn_id", "agent_runs", ["turn_id"])
    op.create_index(
        "ix_agent_runs_unfinished",
        "agent_runs",
        ["status"],
        sqlite_where=sa.text("finished_at IS NULL"),
        postgresql_where=sa.text("finished_at IS NULL"),
    )
    op.create_index("ix_agent_runs_version_digest", "agent_runs", ["version_digest"])
    op.create_index(
        "ix_agent_runs_versions",
        "agent_runs",
        ["agent", "purpose", "version_digest", "created_at", "owner_id"],
    )
    op.create_table(
        "attachments",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("context_id", INTEGER, nullable=False),
        sa.Column("number", INTEGER, nullable=False),
        sa.Column("root", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("media_type", TEXT, nullable=False),
        sa.Column("size", INTEGER, nullable=False),
        sa.Column("pages", INTEGER, nullable=False),
        sa.Column("blank_pages", INTEGER, nullable=False),
        sa.Column("tokens", INTEGER, nullable=False),
        sa.Column("page_ends", sa.JSON(), nullable=False),
        sa.Column("thumbnail", sa.LargeBinary()),
        sa.Column("picture", sa.LargeBinary()),
        sa.Column("text", TEXT, nullable=False),
        sa.Column("data", sa.LargeBinary()),
        sa.ForeignKeyConstraint(
            ["context_id"],
            ["agent_contexts.id"],
            name="fk_attachments_context_id",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="pk_attachments"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_attachments_context_id_number", "attachments", ["context_id", "number"], unique=True
    )
    op.create_table(
        "chat_shares",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("context_id", INTEGER, nullable=False),
        sa.Column("token", TEXT, nullable=False),
        sa.Column("title", TEXT, nullable=False),
        sa.Column("leaf_id", INTEGER, nullable=False),
        sa.Column("turn_count", INTEGER, nullable=False),
        sa.Column("shows_work", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["context_id"],
            ["agent_contexts.id"],
            name="fk_chat_shares_context_id",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="pk_chat_shares"),
        sa.UniqueConstraint("token", name="uq_chat_shares_token"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_chat_shares_context_id", "chat_shares", ["context_id"])
    op.create_table(
        "eval_runs",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("set_id", INTEGER, nullable=False),
        sa.Column("owner_id", INTEGER),
        sa.Column("version", TEXT, nullable=False),
        sa.Column("label", TEXT, nullable=False),
        sa.Column("model", TEXT, nullable=False),
        sa.Column("judge_model", TEXT, nullable=False),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("stop_requested", sa.Boolean(), nullable=False),
        sa.Column("lease_expires_at", sa.BigInteger()),
        sa.Column("finished_at", sa.BigInteger()),
        sa.Column("error", TEXT),
        sa.Column("candidate", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["owner_id"], ["users.id"], name="fk_eval_runs_owner_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["set_id"], ["eval_sets.id"], name="fk_eval_runs_set_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_eval_runs"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_eval_runs_lease_expires_at", "eval_runs", ["lease_expires_at"])
    op.create_index("ix_eval_runs_owner_id", "eval_runs", ["owner_id"])
    op.create_index("ix_eval_runs_set_id", "eval_runs", ["set_id"])
    op.create_table(
        "agent_generations",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("context_id", INTEGER),
        sa.Column("run_id", INTEGER, nullable=False),
        sa.Column("ledger_id", INTEGER, nullable=False),
        sa.Column("trace_id", TEXT, nullable=False),
        sa.Column("purpose", TEXT, nullable=False),
        sa.Column("provider", TEXT, nullable=False),
        sa.Column("model", TEXT, nullable=False),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("finish_reason", TEXT),
        sa.Column("duration_ms", INTEGER),
        sa.Column("summarises", INTEGER),
        sa.Column("error", TEXT),
        sa.Column("provenance", sa.JSON(), nullable=False),
        sa.Column("request", sa.JSON(), nullable=False),
        sa.Column("tool_calls", sa.JSON()),
        sa.Column("reasoning_metadata", sa.JSON()),
        sa.Column("reasoning_content", TEXT),
        sa.Column("content", TEXT),
        sa.Column("raw_response", sa.JSON()),
        sa.Column("input_tokens", INTEGER, nullable=False),
        sa.Column("cached_tokens", INTEGER, nullable=False),
        sa.Column("cache_write_tokens", INTEGER, nullable=False),
        sa.Column("output_tokens", INTEGER, nullable=False),
        sa.Column("reasoning_tokens", INTEGER, nullable=False),
        sa.ForeignKeyConstraint(
            ["context_id"],
            ["agent_contexts.id"],
            name="fk_agent_generations_context_id",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["run_id"], ["agent_runs.id"], name="fk_agent_generations_run_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_agent_generations"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_agent_generations_context_id", "agent_generations", ["context_id"])
    op.create_index("ix_agent_generations_run_id", "agent_generations", ["run_id"])
    op.create_index("ix_agent_generations_trace_id", "agent_generations", ["trace_id"])
    op.create_table(
        "approvals",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("run_id", INTEGER, nullable=False),
        sa.Column("span_id", INTEGER, nullable=False),
        sa.Column("call_id", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("arguments", sa.JSON(), nullable=False),
        sa.Column("allowed", sa.Boolean()),
        sa.Column("decided_at", sa.BigInteger()),
        sa.Column("decided_by", INTEGER),
        sa.ForeignKeyConstraint(
            ["decided_by"], ["users.id"], name="fk_approvals_decided_by", ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(
            ["run_id"], ["agent_runs.id"], name="fk_approvals_run_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_approvals"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_approvals_run_id", "approvals", ["run_id"])
    op.create_table(
        "eval_cases",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("set_id", INTEGER, nullable=False),
        sa.Column("source_id", INTEGER),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("known_failure", sa.Boolean(), nullable=False),
        sa.Column("digest", TEXT, nullable=False),
        sa.Column("size", INTEGER, nullable=False),
        sa.Column("checks", sa.JSON(), nullable=False),
        sa.Column("recording", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["set_id"], ["eval_sets.id"], name="fk_eval_cases_set_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["source_id"], ["agent_runs.id"], name="fk_eval_cases_source_id", ondelete="SET NULL"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_eval_cases"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_eval_cases_set_id", "eval_cases", ["set_id"])
    op.create_index("ix_eval_cases_source_id", "eval_cases", ["source_id"])
    op.create_table(
        "replays",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("run_id", INTEGER, nullable=False),
        sa.Column("candidate", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id"], ["agent_runs.id"], name="fk_replays_run_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_replays"),
        sa.UniqueConstraint("run_id", name="uq_replays_run_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "spans",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("run_id", INTEGER, nullable=False),
        sa.Column("trace_id", TEXT, nullable=False),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("label", TEXT, nullable=False),
        sa.Column("eid", TEXT),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("by_hand", sa.Boolean(), nullable=False),
        sa.Column("duration_ms", sa.Double()),
        sa.Column("ledger_id", INTEGER),
        sa.Column("message_id", INTEGER),
        sa.Column("cached", sa.Boolean(), nullable=False),
        sa.Column("attributes", sa.JSON()),
        sa.Column("detail", TEXT),
        sa.Column("outcome", TEXT),
        sa.ForeignKeyConstraint(
            ["run_id"], ["agent_runs.id"], name="fk_spans_run_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_spans"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_spans_calls_by_time",
        "spans",
        ["created_at"],
        sqlite_where=sa.text("kind = 'tool' AND NOT by_hand"),
        postgresql_where=sa.text("kind = 'tool' AND NOT by_hand"),
    )
    op.create_index(
        "ix_spans_calls_by_tool",
        "spans",
        ["label", "run_id", "created_at"],
        sqlite_where=sa.text("kind = 'tool' AND NOT by_hand"),
        postgresql_where=sa.text("kind = 'tool' AND NOT by_hand"),
    )
    op.create_index("ix_spans_run_id", "spans", ["run_id"])
    op.create_table(
        "tool_cache",
        sa.Column("key", TEXT, nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.Column("run_id", INTEGER),
        sa.Column("value", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id"], ["agent_runs.id"], name="fk_tool_cache_run_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("key", name="pk_tool_cache"),
    )
    op.create_index("ix_tool_cache_expires_at", "tool_cache", ["expires_at"])
    op.create_index("ix_tool_cache_run_id", "tool_cache", ["run_id"])
    op.create_table(
        "eval_results",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("eval_run_id", INTEGER, nullable=False),
        sa.Column("case_id", INTEGER, nullable=False),
        sa.Column("run_id", INTEGER),
        sa.Column("case_digest", TEXT, nullable=False),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("divergences", INTEGER, nullable=False),
        sa.Column("cost_nano", INTEGER, nullable=False),
        sa.Column("generation_count", INTEGER, nullable=False),
        sa.Column("unpriced_count", INTEGER, nullable=False),
        sa.Column("estimated_count", INTEGER, nullable=False),
        sa.Column("problem", TEXT),
        sa.Column("instructions", TEXT),
        sa.Column("verdicts", sa.JSON()),
        sa.Column("outcome", sa.JSON()),
        sa.ForeignKeyConstraint(
            ["case_id"], ["eval_cases.id"], name="fk_eval_results_case_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["eval_run_id"],
            ["eval_runs.id"],
            name="fk_eval_results_eval_run_id",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["run_id"], ["agent_runs.id"], name="fk_eval_results_run_id", ondelete="SET NULL"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_eval_results"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_eval_results_case_id", "eval_results", ["case_id"])
    op.create_index(
        "ix_eval_results_eval_run_id_case_id",
        "eval_results",
        ["eval_run_id", "case_id"],
        unique=True,
    )
    op.create_index("ix_eval_results_run_id", "eval_results", ["run_id"])
