"""Runs migrations on the connection that `webapp.storage.migrate` has opened and locked."""

from alembic import context

from webapp.storage import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    render_as_batch=True,
    transactional_ddl=True,
)
with context.begin_transaction():
    context.run_migrations()
