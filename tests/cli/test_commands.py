import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from werkzeug.security import check_password_hash

from tests.support.server import free_port
from tests.support.web import SHOP, write_agent
from webapp.agentlib import AgentContext, User
from webapp.cli import main


def run(*arguments, stdin=None):
    return CliRunner().invoke(main, arguments, input=stdin, catch_exceptions=False)


def test_help_describes_every_command_and_loads_none():
    command = [sys.executable, "-X", "importtime", "-c", "from webapp.cli import main; main()"]
    shown = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True)

    for name in main.list_commands(None):
        summary = main.get_command(None, name).help.partition(". ")[0].partition("\n")[0]
        assert f" {name} {summary}" in " ".join(shown.stdout.split())
    assert "click" in shown.stderr and "pydantic" not in shown.stderr


def test_init_creates_the_database_and_an_agents_own_tables():
    assert run("generate", "context", "note").exit_code == 0
    result = run("init")
    assert result.exit_code == 0 and "assistant" in result.output
    assert b"note_messages" in b"".join(p.read_bytes() for p in Path("data").glob("glassdesk.db*"))


def test_users_are_added_all_together_or_not_at_all(database):
    result = run(
        "users", "add", "ann", "ben", "--admin", "--password-stdin", stdin="two words \r\n"
    )
    assert result.exit_code == 0
    assert all(
        u.is_admin and check_password_hash(u.password_hash, "two words ") for u in User.select()
    )

    result = run("users", "add", "cy", "ANN", "--password-stdin", stdin="long enough")
    assert result.exit_code == 1 and "already a user named ANN" in result.output
    assert "--password-stdin" in run("users", "add", "cy").output
    assert [user.name for user in User.select()] == ["ann", "ben"]


@pytest.mark.parametrize(
    "saved",
    [b"A=1\nGLASSDESK_MAX_SOCKETS=lots", b'\xef\xbb\xbfexport GLASSDESK_MAX_SOCKETS = "0"\r\n'],
)
def test_a_bad_setting_in_a_dotenv_file_is_named(saved):
    Path(".env").write_bytes(saved)
    result = run("init")
    assert result.exit_code == 1 and "GLASSDESK_MAX_SOCKETS" in result.output


def test_ask_prints_the_reply_apart_from_the_tools_and_the_cost(alice, mock_server):
    write_agent(SHOP)
    result = run(
        "ask", "shop", 'call find_order {"number": "A1"}\nsay Shipped\x1b[2J.', "--user", "alice"
    )
    assert (result.exit_code, result.stdout) == (0, "Shipped[2J.\n")
    for line in (
        "Looking up order A1...",
        "Asking the warehouse",
        "✓ find_order",
        "2,100 tokens",
        "$0.0003",
    ):
        assert line in result.stderr
    assert AgentContext.select().first().owner_id == alice.id


def test_ask_denies_an_approval_when_nobody_can_be_asked(database, mock_server):
    write_agent(SHOP)
    result = run("ask", "shop", "-", stdin='call refund {"order": "A1"}')
    assert (
        result.exit_code == 0 and "Denied refund" in result.stderr and not Path("refunds").exists()
    )


def test_ask_fails_with_the_cause(database, mock_server):
    assert "Try: assistant, browser" in run("ask", "nobody", "hi").stderr
    result = run("ask", "assistant", "fail 401")
    assert result.exit_code == 1 and "did not accept the API key" in result.stderr


def test_doctor_passes_a_good_set_up_without_asking_a_model(admin, mock_server):
    result = run("doctor")
    assert result.exit_code == 0 and "openai offers 2 models" in result.output
    assert {line.split()[0] for line in result.output.splitlines()} == {"ok"}
    assert mock_server.requests == []


def test_doctor_names_each_thing_that_is_wrong(database, mock_server):
    write_agent("oops", "broken.py")
    os.environ["GROQ_BASE_URL"] = f"http://127.0.0.1:{free_port()}/v1"
    os.environ |= {"GLASSDESK_MODLE": "x", "GLASSDESK_MODELS": "openai/gpt-typo, mistral/small"}
    result = run("doctor")
    assert result.exit_code == 1
    for finding in (
        "warn  GLASSDESK_MODLE is not a setting",
        "warn  There is no admin",
        "FAIL  Agent file broken.py, line 1",
        "FAIL  Provider groq: The provider is unavailable",
        "warn  Model openai/gpt-typo is not in",
        "FAIL  Model mistral/small: Set MISTRAL_API_KEY",
    ):
        assert finding in result.output
