import os
import shutil
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import NullPool, create_engine, inspect

from tests.agentlib.samples import start_python
from webapp.agentlib import AgentContext, ChatAgent, configure
from webapp.storage import Base, migrate
from webapp.storage.database import current

NEXT = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "0900", "{}"

def upgrade():
    on_sqlite = op.get_bind().dialect.name == "sqlite"
    with op.batch_alter_table("users", recreate="always" if on_sqlite else "auto") as users:
        users.add_column(sa.Column("nickname", sa.Text()))
    {}
"""
STARTING = """
import pathlib, sys
from webapp.agentlib import User, configure
from webapp.storage import migrate

migrate.MIGRATIONS, upgrade = pathlib.Path(sys.argv[1]), migrate.upgrade_to
migrate.upgrade_to = lambda *given: (print("migrated"), upgrade(*given))
print("ready", flush=True)
sys.stdin.read()
configure()
User.create(sys.argv[2])
"""


@pytest.fixture
def newer_migrations(tmp_path):
    def write(last_line=""):
        folder = shutil.copytree(migrate.MIGRATIONS, tmp_path / "migrations")
        head = max(path.name[:4] for path in folder.glob("versions/[0-9]*.py"))
        (folder / "versions" / "0900_next.py").write_text(NEXT.format(head, last_line))
        return folder

    return write


def query(tmp_path, statement):
    url = os.environ.get("GLASSDESK_DATABASE_URL", f"sqlite:///{tmp_path}/data/glassdesk.db")
    with create_engine(url, poolclass=NullPool).begin() as connection:
        result = connection.exec_driver_sql(statement)
        return result.returns_rows and result.all()


def schema():
    with current.database.read() as connection:
        return str(sorted(inspect(connection).get_multi_columns().items()))


def start_four(migrations):
    with ExitStack() as stack:
        processes = [
            stack.enter_context(start_python(STARTING, migrations, n, stdin=subprocess.PIPE))
            for n in range(4)
        ]
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * 4
        for process in processes:
            process.stdin.close()
        printed = "".join(process.stdout.read() for process in processes)
    assert [process.returncode for process in processes] == [0] * 4
    return printed


def test_the_models_match_the_migrations(database):
    ours = {name for name, table in Base.metadata.tables.items() if table.info.get("built_in")}
    options = {"include_object": lambda _, name, kind, *__: kind != "table" or name in ours}
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, Base.metadata) == []
        if not database.is_sqlite:
            return

        # Alembic compares neither the conditions of partial indexes nor AUTOINCREMENT.
        definitions = (
            "SELECT name, iif(type = 'index', sql, sql LIKE '%AUTOINCREMENT%') FROM sqlite_master "
            f"WHERE tbl_name IN {tuple(ours)} AND sql NOT NULL AND type != 'trigger' ORDER BY name"
        )
        with create_engine("sqlite://").connect() as fresh:
            Base.metadata.create_all(fresh, [Base.metadata.tables[name] for name in ours])
            wanted = fresh.exec_driver_sql(definitions).all()
        assert connection.exec_driver_sql(definitions).all() == wanted


def test_four_processes_that_start_on_an_empty_database_migrate_it_once(tmp_path, storage, request):
    if storage == "postgres":
        os.environ["GLASSDESK_DATABASE_URL"] = request.getfixturevalue("postgres").another(False)

    assert start_four(migrate.MIGRATIONS) == "migrated\n"

    assert query(tmp_path, "SELECT count(*) FROM users") == [(4,)]
    assert list(tmp_path.glob("data/*before*")) == []


def test_four_processes_upgrade_an_outdated_database_once_and_keep_its_rows(
    alice, tmp_path, newer_migrations
):
    ChatAgent(user=alice).add_user_message("Keep me")

    assert start_four(newer_migrations()) == "migrated\n"

    assert query(tmp_path, "SELECT count(*), max(nickname) FROM users") == [(5, None)]
    assert query(tmp_path, "SELECT content FROM agent_messages") == [("Keep me",)]
    if not current.database.is_sqlite:
        return
    [copy] = tmp_path.glob("data/*before*")
    assert (copy.name, copy.stat().st_mode & 0o777) == ("glassdesk.db.before-0900", 0o600)
    with closing(sqlite3.connect(copy)) as before:
        users = before.execute("SELECT * FROM users")
        assert "nickname" not in str(users.description) and len(users.fetchall()) == 1


def test_a_migration_that_fails_changes_nothing(alice, tmp_path, newer_migrations, monkeypatch):
    monkeypatch.setattr(migrate, "MIGRATIONS", newer_migrations("1 / 0"))
    before = schema()

    with pytest.raises(ZeroDivisionError):
        configure()

    assert schema() == before
    assert query(tmp_path, "SELECT * FROM alembic_version") != [("0900",)]


def test_a_database_from_a_newer_version_is_refused(database, tmp_path):
    query(tmp_path, "UPDATE alembic_version SET version_num = '0999'")

    with pytest.raises(migrate.SchemaError, match="Upgrade Glassdesk"):
        configure()


@pytest.mark.sqlite
def test_a_copy_made_by_another_tool_gets_its_log_and_its_foreign_keys_back(alice, tmp_path):
    ChatAgent(user=alice).add_user_message("Hi")
    current.database.engine.dispose()
    query(tmp_path, "PRAGMA journal_mode=DELETE")

    configure()
    alice.delete()

    assert query(tmp_path, "PRAGMA journal_mode") == [("wal",)]
    assert AgentContext.select().count() == 0
