import os
import sqlite3
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from click.testing import CliRunner
from sqlalchemy import create_engine, select, text

from tests.support.chats import make_chat
from tests.support.server import glassdesk
from tests.support.web import write_agent
from webapp.agentlib import AgentContext, User, configure
from webapp.cli import main
from webapp.config import load_settings
from webapp.reports.search import matching_messages
from webapp.runtime.lock import take_serving_lock
from webapp.storage import Attachment, Base, copying
from webapp.storage.database import current, database

SETTING = "GLASSDESK_DATABASE_URL"
ORDERS = """
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

from sqlalchemy import DateTime, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from webapp.agentlib import Record

KEY, DUE = UUID(int=7), datetime(2030, 1, 2, 3, 4, 5, 6, UTC)


class MovedOrder(Record):
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    key: Mapped[UUID]
    due: Mapped[datetime] = mapped_column(DateTime(timezone=True))
    price: Mapped[Decimal]
    paid: Mapped[bool]
"""
PLACING = """
from orders import *
MovedOrder(user_id=1, key=KEY, due=DUE, price=Decimal("0.10"), paid=True).save()
"""
FINDING = """
from orders import *
[order] = MovedOrder.select().where(key=KEY, due=DUE, paid=True)
print(order.price, MovedOrder(user_id=1, key=KEY, due=DUE, price=Decimal(1), paid=False).save().id)
"""


def run(*arguments):
    current.database.engine.dispose()
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def use(url):
    os.environ.pop(SETTING, None) if url is None else os.environ.update({SETTING: url})
    configure()


def everything():
    tables = [table for table in Base.metadata.sorted_tables if table.info.get("built_in")]
    with database().read() as connection:
        return {
            table.name: connection.execute(select(table).order_by(*table.primary_key)).all()
            for table in tables
        }


def found(words):
    with database().read() as connection:
        return len(connection.scalars(matching_messages(words)).all())


@pytest.fixture
def installation(postgres):
    """An SQLite installation whose newest chat has been deleted. Gives that chat's id."""
    use(None)
    assert run("sample-data", "--generations", "60").exit_code == 0
    chat = make_chat(User.select().first(), "tab\t, slash \\N, 北京 \r\n", "\\.")
    names = {"name": "a.png", "kind": "image", "media_type": "image/png", "root": "", "text": ""}
    sizes = {"number": 1, "size": 256, "pages": 0, "blank_pages": 0, "tokens": 0, "page_ends": []}
    Attachment(context_id=chat.id, data=bytes(range(256)), **names, **sizes).save()
    (gone := make_chat(User.select().first(), "xylophone")).delete()
    return gone.id


def test_every_row_moves_and_is_found_and_no_id_is_used_again(installation, postgres):
    before = everything()

    moved = run("move-to-postgresql", postgres.url.replace("postgresql", "postgres"))

    assert moved.exit_code == 0 and "Counts and totals match" in moved.output
    assert postgres.password not in moved.output
    assert everything() == before
    use(postgres.url)
    assert everything() == before and len(before["ledger"]) >= 60
    assert (found("北京"), found("xylophone")) == (1, 0)
    assert make_chat(User.select().first(), "new").id == installation + 1


def test_a_backup_of_postgresql_restores_on_either_database(installation, postgres):
    before = everything()
    os.environ[SETTING] = postgres.url
    assert run("move-to-postgresql").exit_code == 0

    assert run("backup", "b.zip").exit_code == 0

    for name, url in (("file", None), ("server", postgres.another(migrated=False))):
        os.environ.update({"GLASSDESK_DATA": name, SETTING: url or ""})
        assert run("restore", "b.zip").exit_code == 0
        use(url)
        assert everything() == before and found("北京") == 1
        assert make_chat(User.select().first(), "new").id == installation + 1
        assert Path(name, "secret-key").read_text() == Path("data/secret-key").read_text()


def test_a_restore_replaces_postgresql_only_when_forced_and_idle_and_keeps_a_copy(alice, postgres):
    assert run("backup", "b.zip").exit_code == 0
    User.create("later")

    assert "Pass --force" in run("restore", "b.zip").output
    with psycopg.connect(postgres.url, application_name="glassdesk"):
        assert "Glassdesk is connected" in run("restore", "--force", "b.zip").output
    assert run("restore", "--force", "b.zip").exit_code == 0

    assert [user.name for user in User.select()] == ["alice"]
    [kept] = Path("data").glob("replaced-*/glassdesk.db")
    with closing(sqlite3.connect(kept)) as replaced:
        assert replaced.execute("SELECT count(*) FROM users").fetchone() == (2,)
    with zipfile.ZipFile("b.zip") as archive:
        assert not any(postgres.password.encode() in archive.read(n) for n in archive.namelist())


def test_tables_of_agents_and_of_scripts_move_and_survive_a_backup(postgres):
    def python(script):
        done = glassdesk(
            "-c", f"import sys; sys.path.append('agents'){script}", program=sys.executable
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    use(None)
    User.create("alice")
    write_agent(ORDERS, "orders.py")
    python(PLACING)
    current.database.engine.dispose()
    with closing(sqlite3.connect("data/glassdesk.db")) as other, other:
        other.execute('CREATE TABLE "My notes" (id INTEGER PRIMARY KEY, "order" TEXT, n REAL)')
        other.execute("""INSERT INTO "My notes" VALUES (5, ?, 0.1)""", ["a\0b"])
    restored = postgres.another(migrated=False)

    for url, *command in (
        (postgres.url, "move-to-postgresql"),
        (postgres.url, "backup", "b.zip"),
        (restored, "restore", "b.zip"),
    ):
        os.environ[SETTING] = url
        done = glassdesk(*command)
        assert done.returncode == 0, done.stderr

    assert python(FINDING) == "0.10 2\n"
    engine = create_engine(restored)
    with engine.connect() as connection:
        assert connection.execute(text('SELECT * FROM "My notes"')).all() == [(5, "ab", 0.1)]
        assert connection.scalar(text('INSERT INTO "My notes" (n) VALUES (1) RETURNING id')) == 6
    engine.dispose()


def test_a_source_in_use_and_a_target_with_data_are_refused(installation, postgres):
    serving = take_serving_lock(load_settings(), wait=0)
    assert "is serving" in run("move-to-postgresql", postgres.url).output
    serving.release()
    with closing(sqlite3.connect("data/glassdesk.db")) as script:
        script.execute("SELECT * FROM users")
        assert "Another program has" in run("move-to-postgresql", postgres.url).output
    assert "Give the target's URL" in run("move-to-postgresql").output
    use(postgres.url)
    User.create("first")

    refused = run("move-to-postgresql")

    assert refused.exit_code == 1 and "already holds data" in refused.output
    assert (User.select().count(), AgentContext.select().count()) == (1, 0)


def test_a_copy_that_differs_is_undone(installation, postgres, monkeypatch):
    def lossy(source, target, table, copy=copying._to_postgres):
        copy(source, target, table)
        if table.name == "ledger":
            target.execute(text("UPDATE ledger SET cost_nano = cost_nano + 1 WHERE id = 3"))

    monkeypatch.setattr(copying, "_to_postgres", lossy)

    assert "ledger differs" in run("move-to-postgresql", postgres.url).output
    use(postgres.url)
    assert not any(everything().values())
