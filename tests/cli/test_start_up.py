"""Faults that people meet before the app is up. Each gets one sentence, from every command."""

import os
import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support.server import Remote, Served, free_port, glassdesk
from tests.support.web import eventually, write_agent
from webapp.agentlib import AgentRun
from webapp.app import create_app
from webapp.cli import main

pytestmark = pytest.mark.sqlite
COMMANDS = [
    "init",
    "doctor",
    "users list",
    "keys create ann",
    "ask assistant Hi",
    "sample-data --generations 1",
    "backup b.zip",
]
TIDY = '''
import atexit
import time
from pathlib import Path

from webapp.agentlib import ChatAgent

atexit.register(lambda: (time.sleep(0.3), Path("tidied").touch()))


class TidyAgent(ChatAgent):
    """Cleans up after itself."""
'''
CTRL_C_AS_A_REQUEST_ARRIVES = """
import os, signal, threading

def start(thread, start=threading.Thread.start):
    if thread.name.startswith("ThreadPoolExecutor"):  # The pool holds its lock meanwhile.
        os.killpg(0, signal.SIGINT)
    start(thread)

threading.Thread.start = start
"""


def from_the_future():
    with closing(sqlite3.connect("data/glassdesk.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '0999'")


def said_by(command):
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == 1, result.output
    return result.output


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (from_the_future, "from a newer Glassdesk"),
        (lambda: Path("data/glassdesk.db").write_text("Words. " * 99), "file is not a database"),
        (lambda: os.environ.update(GLASSDESK_DATABASE_URL="x.db"), "must look like"),
        (lambda: os.environ.update(GLASSDESK_DATABASE_URL="nosuch://a:hush@/c"), "must look like"),
        (lambda: os.environ.update(GLASSDESK_DATABASE_URL="sqlite:///no/x.db"), "no/x.db"),
        (lambda: os.environ.update(GLASSDESK_DATA="data/glassdesk.db"), "GLASSDESK_DATA"),
    ],
)
def test_every_command_names_the_fault(database, spoil, reason):
    database.engine.dispose()
    spoil()

    for command in COMMANDS:
        assert reason in (said := said_by(command)) and "hush" not in said, command


@pytest.mark.parametrize("name", ["data", "data/glassdesk.db"])
def test_what_this_user_cannot_write_is_named(database, monkeypatch, name):
    # Root, which often runs the tests, may write anywhere whatever the mode.
    monkeypatch.setattr(os, "access", lambda path, _: path != Path(name).resolve())

    assert f"cannot write to {Path(name).resolve()}." in said_by("init")


def test_an_agents_directory_that_cannot_be_read_is_named(monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", path)

    write_agent(TIDY)
    monkeypatch.setattr(os, "scandir", refuse)

    assert f"Cannot read {Path('agents').resolve()}: Permission denied." in said_by("init")


def test_the_server_says_it_in_one_line_too(database):
    from_the_future()

    result = glassdesk("serve", "--port", str(free_port()))

    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "Upgrade Glassdesk" in line


def test_the_app_and_the_commands_find_a_relative_database_in_the_same_place(tmp_path):
    os.environ["GLASSDESK_DATABASE_URL"] = "sqlite:///here.db"

    create_app()

    assert (tmp_path / "here.db").stat().st_size


def test_sigterm_lets_a_reply_over_the_api_finish_and_then_cleans_up(alice, mock_server):
    write_agent(TIDY)
    key = CliRunner().invoke(main, "keys create alice").stdout.strip()
    body = {"model": "tidy", "messages": [{"role": "user", "content": "hold term\nsay Finished."}]}
    with Served() as server, Remote(server.url) as program, ThreadPoolExecutor() as pool:
        headers = {"Authorization": f"Bearer {key}"}
        reply = pool.submit(program.post, "/v1/chat/completions", json=body, headers=headers)
        eventually(lambda: mock_server.gates, 60)
        server.process.terminate()
        with pytest.raises(TimeoutError):
            reply.exception(1)
        mock_server.release("term")
        assert "Finished." in reply.result().text
        assert server.process.wait(15) == 0
    assert Path("tidied").exists() and AgentRun.select().first().status == "complete"


def test_gunicorn_trusts_no_local_header_and_ctrl_c_cleans_up(database, mock_server):
    write_agent(TIDY)
    with Served() as server, Remote(server.url) as visitor:
        page = visitor.get("/login", headers={"X-Forwarded-Ssl": "on", "SCRIPT_NAME": "/log"})
        assert page.status_code == 200 and "Secure" not in page.headers["Set-Cookie"]
        os.killpg(server.process.pid, signal.SIGINT)
        assert server.process.wait(15) == 0
    assert Path("tidied").exists()


def test_ctrl_c_cleans_up_whatever_gunicorn_is_in_the_middle_of(database, mock_server):
    write_agent(TIDY + CTRL_C_AS_A_REQUEST_ARRIVES)
    with Served() as server, socket.create_connection(("127.0.0.1", server.port)) as visitor:
        visitor.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert server.process.wait(15) == 0
    assert Path("tidied").exists()
