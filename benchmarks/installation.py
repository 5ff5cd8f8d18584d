"""A throwaway installation for the fault run and the soak, and the people who use it."""

import os
import re
import shutil
import tempfile
import time
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path

import httpx2

from tests.support import postgres
from tests.support.cluster import Redis, hang_up
from tests.support.mock_provider import MockProvider
from tests.support.server import Regular
from webapp.agentlib import configure

AGENT = '''
import time
from pathlib import Path

from webapp.agentlib import ChatAgent, tool


def record(order):
    with Path("effects").open("a") as file:
        print(order, file=file)


class DepotAgent(ChatAgent):
    """Ships and refunds orders."""

    @tool
    def ship(self, order: str) -> dict[str, str]:
        """Ship an order."""
        record(order)
        self.progress("Waiting for the van")
        time.sleep(0.5)
        return {"shipped": order}

    @tool(approval=True)
    def refund(self, order: str) -> dict[str, str]:
        """Refund an order."""
        record(order)
        time.sleep(0.5)
        return {"refunded": order}
'''
_TURN = re.compile(r'<article class="turn".*?</article>', re.DOTALL)


class Provider(MockProvider):
    """A mock whose streams can be cut."""

    def __init__(self):
        super().__init__()
        self._open = set()

    def finish_request(self, connection, address):
        self._open.add(connection)
        try:
            super().finish_request(connection, address)
        finally:
            self._open.discard(connection)

    def cut(self):
        hang_up(self._open)


@contextmanager
def provider_and_agent():
    Path("agents").mkdir(exist_ok=True)
    Path("agents/depot.py").write_text(AGENT)
    with Provider() as provider:
        os.environ["OPENAI_BASE_URL"] = provider.url
        os.environ["OPENAI_API_KEY"] = "sk-test-0123456789"
        os.environ["GLASSDESK_TITLES"] = "false"
        yield provider


@contextmanager
def servers(scaled):
    """Work in a new directory, which is kept after an error. Yields Redis and PostgreSQL."""
    directory = Path(tempfile.mkdtemp(prefix="glassdesk-run-"))
    print(f"Logs are in {directory}", flush=True)
    for name in [name for name in os.environ if name.startswith(("GLASSDESK_", "OTEL_"))]:
        del os.environ[name]
    os.environ["GLASSDESK_DATA"] = str(directory / "data")
    os.environ["GLASSDESK_MODEL"] = "openai/gpt-4o-mini"
    redis = database = None
    with chdir(directory), ExitStack() as stack:
        if scaled:
            redis, database = Redis(), postgres.Server(postgres.programs())
            stack.callback(shutil.rmtree, database.directory)
            stack.callback(database.stop, crash=True)
            stack.callback(redis.kill)
            redis.start()
            database.create()
            os.environ["GLASSDESK_REDIS_URL"] = redis.url
            os.environ["GLASSDESK_DATABASE_URL"] = database.url("migrated")
        configure()
        yield redis, database
    shutil.rmtree(directory)


class Person(Regular):
    """Tries again, as someone does who is shown an error."""

    def __init__(self, url, name):
        super().__init__(url, name)
        self.server_errors = 0

    def insist(self, method, path, **fields):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            with suppress(httpx2.TransportError):
                response = self.request(method, path, data=fields or None)
                if response.status_code < 500:
                    return response
                self.server_errors += response.status_code != 503
            time.sleep(0.3)
        raise TimeoutError(f"{method} {path} never succeeded")

    def last_turn(self, chat):
        """Its status and its HTML."""
        html = _TURN.findall(self.insist("GET", f"{chat}/turns").text)[-1]
        return re.search(r'data-status="(\w+)"', html)[1], html

    def press(self, html, action, **fields):
        if button := re.search(rf'formaction="([^"]+/{action})"', html):
            self.insist("POST", button[1], **fields)


def script(name, kind, words, rate):
    """A message for the mock provider, which `name` makes unique."""
    call = f'call {kind} {{"order": "{name}"}}\n' if kind else ""
    return f"{name}\n{call}rate {rate}\nsay {' '.join(f'w{n}' for n in range(words))}"
