"""Agents and checks that several test files share. Child processes import this too."""

import dataclasses
import json
import os
import subprocess
import sys
import threading
import time
from decimal import Decimal
from pathlib import Path

from sqlalchemy import inspect

from webapp.agentlib import (
    ApplicationAgent,
    ChatAgent,
    HasContext,
    Rates,
    User,
    action,
    has_context,
    tool,
    tool_description,
)
from webapp.storage.database import current

ROOT = Path(__file__).parents[2]
# The scripted provider's usual reply, 10 tokens in and 5 out, costs two cents at these rates.
RATES = Rates(Decimal(1000), Decimal(2000))
PATIENCE = 20


@dataclasses.dataclass
class Document:
    id: int


class SupportAgent(ApplicationAgent, HasContext):
    user: User
    conversation = has_context(contextual="user")

    @action
    def answer(self, message: str):
        return self.prompt(message, history=self.conversation.messages)

    @action
    def complain(self, message: str):
        return self.prompt(message, history=self.conversation.messages)


class DeskAgent(ChatAgent):
    ran: list = dataclasses.field(default_factory=list)
    release: threading.Event = dataclasses.field(default_factory=threading.Event)

    instructions = "You run the desk."

    @tool
    @tool_description(lambda args: f"Looking up {args['city']}...")
    def weather(self, city: str) -> dict:
        """The weather now."""
        self.ran.append(city)
        self.progress("Asking the station")
        return {"city": city, "sky": "clear"}

    @tool
    def slow(self) -> str:
        """Works until it is released or given up on."""
        self.progress("Working")
        wait_until(lambda: self.release.is_set() or self.stopping)
        return "finished"

    @tool
    def broken(self) -> str:
        raise RuntimeError("the disk is on fire")

    @tool(approval=True)
    def refund(self, order: str) -> dict:
        """Refund an order."""
        self.ran.append(order)
        return {"refunded": order}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)
    return found


def said(messages):
    return [(message["role"], message["content"]) for message in messages]


def results(request):
    """What the model was told that its tools returned."""
    texts = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    return [json.loads(text) if text[0] in "{[" else text for text in texts]


def of_kind(kind, events):
    return [event for event in events if isinstance(event, kind)]


def assert_valid(request):
    """Hold a Chat Completions request to what the strictest providers demand."""
    unanswered, ids = [], []
    for message in request["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] == unanswered.pop(0)
        else:
            assert not unanswered
        for call in message.get("tool_calls", ()):
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            assert call["id"] and call["id"] not in ids
            unanswered.append(call["id"])
            ids.append(call["id"])
        assert message.get("tool_calls") or message["content"].strip()
    assert not unanswered
    assert request["messages"][-1]["role"] in ("user", "tool")


def stored_bytes():
    """SQLite's files, with what was deleted or overwritten, or else PostgreSQL's rows."""
    if not current.database.is_sqlite:
        return everything_stored(current.database).encode()
    return b"".join(path.read_bytes() for path in Path("data").glob("glassdesk.db*"))


def everything_stored(database):
    with database.read() as connection:
        if database.is_sqlite:
            return "\n".join(connection.connection.driver_connection.iterdump())
        tables = inspect(connection).get_table_names()
        rows = (connection.exec_driver_sql(f"SELECT t::text FROM {name} t") for name in tables)
        return "\n".join(row for table in rows for row in table.scalars())


def start_python(code, *arguments, **options):
    """A process of its own, on this test's database."""
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        text=True,
        **options,
    )


def run_python(code, *arguments):
    with start_python(code, *arguments) as process:
        printed = process.communicate(timeout=60)[0]
    assert process.returncode == 0
    return printed.strip()
