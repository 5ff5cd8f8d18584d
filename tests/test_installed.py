"""The app as people get it: from a wheel, from Git, and with a real model."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import PASSWORD, Remote, Served, glassdesk
from tests.support.web import REPOSITORY
from webapp.agentlib import AgentRun, User

pytestmark = pytest.mark.slow


def test_the_wheel_completes_a_turn_from_an_empty_directory(mock_server, tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "build", "-o", "dist", REPOSITORY], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    install = [sys.executable, "-m", "pip", "--python", "venv", "install", "-q", "--no-compile"]
    subprocess.run([*install, *Path("dist").glob("*.whl")], check=True)
    program = str(tmp_path / "venv/bin/glassdesk")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")

    added = glassdesk("users", "add", "ann", "--password-stdin", stdin=PASSWORD, program=program)
    assert added.returncode == 0, added.stderr
    with Served(program=program) as server, Remote(server.url, "ann") as person:
        chat = person.start_chat("say From the wheel.", "browser")
        page = person.wait_for(chat, "complete", seconds=90)  # The SDK is compiled on the way.
        assert 'data-markdown="From the wheel."' in page
        assert person.get("/static/any/vendor/htmx.min.js").status_code == 200
    assert mock_server.requests[0]["tools"][0]["function"]["name"] == "fetch_url"


def test_a_real_model_answers_a_message_that_was_sent_while_it_downloaded(database):
    os.environ["GLASSDESK_MODEL"] = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
    User.create("ann", PASSWORD)
    with Served() as server, Remote(server.url, "ann") as person:
        chat = person.start_chat("Say hello.")
        page = person.wait_for(chat, "(complete|failed)", seconds=400)
    run = AgentRun.select().first()
    assert (run.status, run.error, run.cost) == ("complete", None, 0)
    assert run.output.strip() and run.output_tokens > 0 and "is a small model" in page
