import json
import os
import re
import shutil
import sqlite3
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.files import upload
from tests.support.server import PASSWORD, Remote, Served
from tests.support.web import SHOP, eventually, write_agent
from webapp.agentlib import User
from webapp.cli import main
from webapp.config import load_settings
from webapp.runtime.backups import MANIFEST
from webapp.runtime.lock import take_serving_lock

pytestmark = pytest.mark.sqlite
SETTLED = """
    SELECT run.id, run.output, run.cost_nano, sum(ledger.cost_nano), sum(ledger.input_tokens)
    FROM agent_runs run LEFT JOIN ledger ON ledger.run_id = run.id
    WHERE run.status = 'complete' GROUP BY run.id
"""


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def refusal(*arguments):
    result = run(*arguments)
    assert result.exit_code == 1, result.output
    return result.output


def query(directory, statement):
    with closing(sqlite3.connect(f"{directory}/glassdesk.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def move_to(name):
    os.environ.update(GLASSDESK_DATA=f"{name}/data", GLASSDESK_AGENTS=f"{name}/agents")


def files():
    found = (path for path in Path().rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in found}


def rewrite(changes):
    """Alter members of `b.zip`, with valid checksums. `None` leaves one out."""
    with zipfile.ZipFile("b.zip") as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    with zipfile.ZipFile("b.zip", "w") as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)


def manifest(**changes):
    return json.dumps({"format": 1, "version": "9.0", "at": "", "files": []} | changes)


@pytest.fixture
def backed_up(alice, database):
    write_agent(SHOP)
    assert run("backup", "b.zip").exit_code == 0
    User.create("later")
    database.engine.dispose()


def test_a_backup_under_chat_load_restores_to_a_working_app_with_the_same_totals(client_for, app):
    ann, done, chats = User.create("ann", PASSWORD), threading.Event(), []
    first = client_for(ann).start_chat("Read this", files=upload(a_txt=b"Kept words"))
    client_for(ann).start_chat("say Half\nhold never", wait=False)

    def keep_chatting():
        client = client_for(ann)
        while not done.is_set():
            chats.append(client.start_chat('call find_order {"number": "A1"}'))

    with ThreadPoolExecutor() as pool:
        load = [pool.submit(keep_chatting) for _ in range(4)]
        try:
            eventually(lambda: len(chats) >= 8, 60)
            before = set(query("data", SETTLED))
            assert run("backup", "b.zip").exit_code == 0
        finally:
            done.set()
    assert [chatter.exception() for chatter in load] == [None] * 4

    move_to("new")
    assert run("restore", "b.zip").exit_code == 0

    restored = set(query("new/data", SETTLED))
    assert before <= restored <= set(query("data", SETTLED))
    assert all(total == summed > 0 for _, _, total, summed, _ in restored)
    assert query("new/data", "PRAGMA foreign_key_check") == []
    assert Path("new/data/secret-key").read_text() == app.config["SECRET_KEY"]
    for private in ("b.zip", "new/data", "new/data/secret-key", "new/data/glassdesk.db"):
        assert Path(private).stat().st_mode & 0o077 == 0
    with Served() as server, Remote(server.url, "ann") as person:
        assert person.get(f"/chats/{first}/files/1").text == "Kept words"
        person.wait_for(f"/chats/{first + 1}", "interrupted")
        assert "Back." in person.wait_for(person.start_chat("say Back.", "shop"), "complete")


def test_a_backup_takes_the_agents_and_leaves_what_can_be_rebuilt(backed_up):
    for name in ("agents/__pycache__/x", "agents/.git/x", "agents/t/x.json", "data/embedded/x"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    Path("agents/t/loop").symlink_to("..")
    shutil.copy("b.zip", "agents/old.zip")

    assert run("backup", "b.zip").exit_code == 0

    with zipfile.ZipFile("b.zip") as archive:
        names = archive.namelist()
    assert names == ["glassdesk.db", "secret-key", "agents/shop.py", "agents/t/x.json", MANIFEST]


def test_a_backup_that_fails_leaves_the_last_one_and_no_litter(backed_up, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    before = files()
    assert "is not a backup" in refusal("backup", "data/glassdesk.db")
    assert "no directory" in refusal("backup", "missing/b.zip")
    monkeypatch.setattr(zipfile.ZipFile, "writestr", full_disk)
    assert "No space left" in refusal("backup", "b.zip")
    move_to("mistyped")
    assert "There is no database" in refusal("backup", "b.zip")
    assert files() == before


def test_data_is_replaced_only_when_asked_and_is_then_kept_aside(backed_up):
    write_agent("# Edited since.")
    before = files()
    assert "--force" in refusal("restore", "b.zip")
    assert files() == before

    assert run("restore", "b.zip", "--force").exit_code == 0

    [aside] = Path("data").glob("replaced-*")
    assert query("data", "SELECT name FROM users") == [("alice",)]
    assert query(aside, "SELECT count(*) FROM users") == [(2,)]
    assert Path("agents/shop.py").read_text() == SHOP
    assert (aside / "agents/shop.py").read_text() == "# Edited since."


def test_a_damaged_database_is_not_backed_up_and_can_be_replaced(backed_up):
    with Path("data/glassdesk.db").open("r+b") as file:
        file.seek(8192)
        file.write(b"\xff" * 40960)

    assert re.search("damaged|malformed", refusal("backup", "b.zip"))
    assert run("restore", "b.zip", "--force").exit_code == 0
    assert query("data", "PRAGMA integrity_check") == [("ok",)]


def test_a_database_that_was_only_created_needs_no_force(backed_up):
    query("data", "DELETE FROM users")

    assert run("restore", "b.zip").exit_code == 0


def test_nothing_is_restored_under_a_server_or_a_script(backed_up):
    lock = take_serving_lock(load_settings(), 0)
    assert "Stop it first" in refusal("restore", "b.zip", "--force")
    lock.release()

    assert User.select().count() == 2  # Its connection stays open, as a script's would.
    assert "Another program" in refusal("restore", "b.zip", "--force")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({MANIFEST: None}, "not a Glassdesk backup"),
        ({MANIFEST: "[]"}, "not a Glassdesk backup"),
        ({MANIFEST: manifest(format=2)}, "newer Glassdesk, 9.0"),
        ({MANIFEST: manifest(files=["agents/../../x"]), "agents/../../x": ""}, "it holds"),
        ({"agents/shop.py": None}, "agents/shop.py"),
        ({"secret-key": None}, "secret-key"),
        ({"glassdesk.db": "Not a database. " * 100}, "not a database"),
        ({"glassdesk.db": ""}, "not a Glassdesk database"),
    ],
)
def test_a_wrong_archive_changes_nothing(backed_up, changes, reason):
    rewrite(changes)
    before = files()

    assert reason in refusal("restore", "b.zip", "--force")
    assert files() == before


def test_an_archive_with_a_newer_schema_is_refused(backed_up):
    query("data", "UPDATE alembic_version SET version_num = '0999'")
    rewrite({"glassdesk.db": Path("data/glassdesk.db").read_bytes()})
    move_to("new")

    assert "Upgrade Glassdesk" in refusal("restore", "b.zip")
    assert not Path("new/data/glassdesk.db").exists()


@settings(max_examples=40)
@given(st.integers(-400, 4000), st.integers(0, 255))
def test_a_cut_or_altered_archive_is_refused_or_restores_the_same(backed_up, place, flip):
    content = bytearray(Path("b.zip").read_bytes())
    content[place] ^= flip
    Path("bad.zip").write_bytes(content if flip else content[:place])
    shutil.rmtree("new", ignore_errors=True)
    move_to("new")

    if run("restore", "bad.zip").exit_code:
        assert not Path("new/data/glassdesk.db").exists() and not Path("new/agents").exists()
    else:
        assert query("new/data", "SELECT name FROM users") == [("alice",)]
        assert Path("new/agents/shop.py").read_text() == SHOP
