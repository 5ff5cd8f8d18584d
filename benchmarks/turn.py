"""One turn with one tool call and everything stored, beside the OpenAI Agents SDK.

Both talk over HTTP to the same unpaced mock, and keep their history in SQLite on disk. Each turn
has a conversation of its own. The SDK's calls are not streamed, which is its quicker way.
The figure is the median of 40 turns.
"""

import asyncio
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.table import Row

QUESTION = 'call find_order {"number": "A1"}\npace 8 0\nsay It has shipped, and arrives on Monday.'
TURNS = 40


def history(length: int) -> list[dict[str, str]]:
    words = "An earlier message of a usual length, about an order and when it will arrive. " * 2
    return [
        {"role": ("user", "assistant")[n % 2], "content": f"{n} {words}"} for n in range(length)
    ]


def glassdesk(length: int) -> Iterator[Callable[[], object]]:
    from webapp.agentlib import AgentContext, ChatAgent, tool
    from webapp.storage.database import database

    class ShopAgent(ChatAgent):
        instructions = "You help customers."

        @tool
        def find_order(self, number: str) -> dict[str, str]:
            """Find an order."""
            return {"status": "shipped"}

    def turn(chat_id: int) -> str:
        return ShopAgent(chat_id=chat_id).answer(QUESTION).generate().output

    while True:
        chat = AgentContext(**ShopAgent.chat_columns(None)).save()
        database().write(partial(chat.append, rows=history(length)))
        yield partial(turn, chat.id)


def agents_sdk(length: int) -> Iterator[Callable[[], object]]:
    import agents

    agents.set_tracing_disabled(True)
    agents.set_default_openai_api("chat_completions")

    @agents.function_tool
    def find_order(number: str) -> dict[str, str]:
        """Find an order."""
        return {"status": "shipped"}

    loop = asyncio.new_event_loop()
    agent = agents.Agent(
        "Shop", instructions="You help customers.", model="gpt-4o-mini", tools=[find_order]
    )

    def turn(session: agents.SQLiteSession) -> object:
        return loop.run_until_complete(
            agents.Runner.run(agent, QUESTION, session=session)
        ).final_output

    for number in itertools.count():
        session = agents.SQLiteSession(str(number), "sessions.db")
        loop.run_until_complete(session.add_items(history(length)))
        yield partial(turn, session)


def measure(turns: Iterator[Callable[[], object]]) -> float:
    times = []
    for turn in itertools.islice(turns, TURNS + 3):
        began = time.perf_counter()
        assert "shipped" in str(turn())
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times[3:])


def rows() -> Iterator[Row]:
    from benchmarks import rig  # The peer's Python runs this file too, and cannot import that.

    def timed(python: object, name: str, length: int) -> float:
        with tempfile.TemporaryDirectory() as data:
            env = rig.glassdesk_environment(Path(data), url) | {"PYTHONPATH": str(rig.HERE.parent)}
            command = [str(python), "-m", __name__, name, str(length)]
            return float(subprocess.check_output(command, env=env, cwd=data))

    theirs = rig.peer_environment("agents") / "bin/python"
    with rig.provider() as url:
        for length in (10, 1000):
            ours = timed(sys.executable, "glassdesk", length)
            peer = {"OpenAI Agents SDK": timed(theirs, "agents_sdk", length)}
            yield Row(f"Library turn with a tool, after {length:,} messages, ms", ours, peer, "1/2")


if __name__ == "__main__":
    print(measure(globals()[sys.argv[1]](int(sys.argv[2]))))
