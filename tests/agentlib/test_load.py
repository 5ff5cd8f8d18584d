import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.agentlib.samples import PATIENCE, DeskAgent, everything_stored
from webapp.agentlib import AgentMessage, ApplicationAgent, HasTools, User, tool
from webapp.agentlib.testing import ScriptedProvider
from webapp.storage.postgres import take_turn

TEXT = "lorem ipsum " * 40


@pytest.mark.parametrize("window", [None, 3000], ids=["sent whole", "shortened"])
def test_stored_bytes_grow_linearly_with_a_conversation(alice, database, window):
    agent, sizes = DeskAgent(user=alice), []
    for _ in range(3):
        for _ in range(20):
            with ScriptedProvider(context_window=window) as provider:
                # The last step is spare, for when a summary takes another.
                provider.call_tool("weather", city="Oslo").reply(TEXT).reply(TEXT)
                agent.answer(TEXT).generate()
        sizes.append(len(everything_stored(database)))

    assert sizes[2] - sizes[1] < 1.1 * (sizes[1] - sizes[0])


def test_stored_bytes_grow_linearly_with_the_steps_of_a_turn_that_has_no_context(
    provider, database
):
    class DiggingAgent(ApplicationAgent, HasTools):
        max_steps = 100

        @tool
        def dig(self) -> str:
            return TEXT

    def bytes_for(steps):
        before = len(everything_stored(database))
        for _ in range(steps):
            provider.call_tool("dig")
        provider.reply("Done.")
        DiggingAgent().prompt("Go", tools=DiggingAgent().tools).generate()
        return len(everything_stored(database)) - before

    assert bytes_for(50) < 5.2 * bytes_for(10)


def test_no_write_transaction_is_open_during_a_provider_or_tool_call(alice, database):
    checked = []

    def take_the_write_lock(during):
        if database.is_sqlite:
            with closing(sqlite3.connect(database.engine.url.database, timeout=2)) as other:
                other.execute("BEGIN IMMEDIATE")
        else:
            with database.transaction() as other:
                take_turn(other)
        checked.append(during)

    class Checking(ScriptedProvider):
        def send(self, *arguments):
            take_the_write_lock("provider")
            super().send(*arguments)

    class EnrolAgent(DeskAgent):
        @tool
        def enrol(self) -> None:
            self.session.add(User.build("new"))
            self.session.query(User).count()
            take_the_write_lock("tool")

    with Checking() as provider:
        provider.call_tool("enrol").reply("Done.")
        EnrolAgent(user=alice).answer("Go").generate()

    assert checked == ["provider", "tool", "provider"]
    assert User.named("new")


def test_twenty_chats_stream_while_an_export_reads(alice, mock_server, database):
    class PrivateAgent(DeskAgent):
        model = "openai/acme-private-7b"

    together = threading.Barrier(20, timeout=PATIENCE)

    def chat(number):
        agent = PrivateAgent(user=alice)
        together.wait()
        for turn in range(2):
            script = f'call weather {{"city": "Oslo"}}\nrate 500\nsay Reply {turn} of {number}'
            agent.answer(script).generate()
        return agent.conversation.result

    with database.snapshot() as export, ThreadPoolExecutor(20) as pool:
        count = "SELECT count(*) FROM agent_messages"
        export.exec_driver_sql(count)
        replies = list(pool.map(chat, range(20)))
        assert export.exec_driver_sql(count).scalar() == 0

    assert replies == [f"Reply 1 of {number}" for number in range(20)]
    assert AgentMessage.select().where(status="done").count() == 20 * 2 * 4
