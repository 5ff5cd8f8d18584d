import json
import os
import sys
from pathlib import Path

import pytest

from tests.support.server import PASSWORD, Remote, Served
from tests.support.web import write_agent
from webapp.agentlib import User

pytestmark = [
    pytest.mark.once,
    pytest.mark.skipif(sys.platform != "linux", reason="Only Linux places threads."),
]
NOTE = """
import json, os

def note(place):
    with open(f"{place}.json", "w") as file:
        json.dump([len(os.sched_getaffinity(0)), os.sched_getscheduler(0)], file)
"""
AGENT = f'''
import subprocess, sys
from webapp.agentlib import ChatAgent, TurnStarted, action, mcp_server, tool
{NOTE}

class PlacesAgent(ChatAgent):
    program = mcp_server(command=sys.executable, args=["-c", {NOTE + "note('program')"!r}])

    @action
    def answer(self, message):
        note("action")
        return super().answer(message)

    @tool
    def work(self) -> str:
        """Work."""
        note("tool")
        return "done"

    def on_event(self, event):
        if isinstance(event, TurnStarted):
            subprocess.run([sys.executable, "-c", {NOTE + "note('child')"!r}])
            if not (pid := os.fork()):
                note("fork")
                os._exit(0)
            os.waitpid(pid, 0)
        note("turn")
'''


def test_chats_keep_to_one_core_and_an_agents_own_work_has_them_all(database, mock_server):
    write_agent(AGENT, "places.py")
    User.create("ann", PASSWORD)
    with Served() as server, Remote(server.url, "ann") as person:
        person.wait_for(person.start_chat("say First."), "complete")
        person.wait_for(person.start_chat("call work {}\nsay Done.", "places"), "complete")
        server.process.terminate()  # So that the last hook has returned.
        server.process.wait(30)
    found = {path.stem: json.loads(path.read_text()) for path in Path().glob("*.json")}
    free = [len(os.sched_getaffinity(0)), os.SCHED_OTHER]
    assert found.pop("turn") == [1, os.SCHED_BATCH]
    assert found == dict.fromkeys(["action", "tool", "program", "child", "fork"], free)
