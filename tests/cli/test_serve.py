import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import PASSWORD, Listener, Remote, Served, free_port, glassdesk
from tests.support.web import REPOSITORY, SHOP, eventually, write_agent
from webapp.agentlib import AgentRun, User
from webapp.storage import LedgerEntry


@pytest.fixture
def ann(database):
    write_agent(SHOP)
    return User.create("ann", PASSWORD)


def test_a_newcomer_follows_the_printed_link_and_edits_an_agent(mock_server):
    with Served("--reload") as server, Remote(server.url) as person:
        link = eventually(lambda: re.search(r"http://127.0.0.1:\d+/setup/\w+", server.log))[0]
        assert person.submit(link, username="ann", password=PASSWORD).status_code == 303
        chat = person.start_chat('call calculate {"expression": "6 * 7"}')
        assert "42" in person.wait_for(chat, "complete")

        write_agent(SHOP)
        eventually(lambda: 'value="shop"' in person.get("/").text)

        second = glassdesk("serve", "--port", str(free_port()))
        assert second.returncode == 1 and "GLASSDESK_REDIS_URL" in second.stderr
        with Listener(server.url, person.cookies["glassdesk"]):
            server.process.send_signal(signal.SIGINT)
            assert server.process.wait(10) == 0
        assert "Traceback" not in server.log


def test_a_killed_server_keeps_the_text_the_queue_and_the_approval(ann, mock_server):
    with Served() as server, Remote(server.url, "ann") as person:
        asking = person.start_chat('call refund {"order": "A1"}', "shop")
        approval = re.search(r'"([^"]+/approvals/\d+)"', person.wait_for(asking, "waiting"))[1]
        writing = person.start_chat("say So far so good\nhold never", "shop")
        person.submit(f"{writing}/turns", message="say Queued.")
        eventually(
            lambda: (
                AgentRun.select()
                .where(AgentRun.partial["text"].as_string() == "So far so good")
                .first()
            )
        )
        server.kill()

        with Served(port=server.port):
            page = person.wait_for(writing, "complete")
            assert 'data-status="interrupted"' in page and 'data-markdown="So far so good"' in page
            person.submit(approval, decision="allow")
            person.wait_for(asking, "complete")
    assert Path("refunds").read_text() == "A1\n"
    [cut] = LedgerEntry.select().where(status="interrupted")
    assert (cut.cost_source, cut.cost_nano > 0) == ("estimated", True)


@pytest.mark.once
def test_gunicorn_serves_wsgi_py_and_lets_a_reply_finish_on_sigterm(ann, mock_server):
    port = free_port()
    gunicorn = [str(Path(sys.executable).with_name("gunicorn")), "-b", f"127.0.0.1:{port}"]
    gunicorn += ["-c", str(REPOSITORY / "gunicorn.conf.py"), "--pythonpath", str(REPOSITORY)]
    with (
        Served(port=port, command=[*gunicorn, "wsgi:app"]) as server,
        Remote(server.url, "ann") as person,
    ):
        person.start_chat("hold term\nsay Finished.")
        eventually(lambda: mock_server.gates)
        server.process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(0.7)
        mock_server.release("term")
        assert server.process.wait(10) == 0
    assert AgentRun.select().first().output == "Finished."


def test_creating_the_app_starts_no_thread_and_loads_no_heavy_library():
    script = (
        "import sys, threading; from webapp.app import create_app; create_app()\n"
        "heavy = {'openai', 'mcp', 'numpy', 'pypdf', 'socketio', 'aiohttp', 'requests'}\n"
        "print(threading.active_count(), *heavy & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"
