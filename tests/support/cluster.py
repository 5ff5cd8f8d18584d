"""Redis, web processes and workers on loopback, and one address in front of the web processes."""

import itertools
import os
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.server import GLASSDESK, free_port
from tests.support.web import eventually
from webapp.agentlib.relay import Relay


class Process:
    """A program that can be killed and started again. Its log keeps growing."""

    def __init__(self, name, command, ready):
        self._command, self._ready = command, ready
        self._log = Path(f"{name}.log").resolve()
        self._log.touch()
        self.process = None

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def launch(self):
        self._starts = self.log.count(self._ready)
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self._command,
                stdout=log,
                stderr=log,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )

    def wait_until_ready(self):
        def is_ready():
            assert self.process.poll() is None, self.log[-5000:]
            return self.log.count(self._ready) > self._starts

        eventually(is_ready, 90)

    def start(self):
        self.launch()
        self.wait_until_ready()

    def kill(self):
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    @contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def restart(self):
        self.kill()
        self.start()


class Redis(Process):
    """It saves nothing, so a restart also empties it."""

    def __init__(self):
        port = free_port()
        self.url = f"redis://127.0.0.1:{port}/0"
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        super().__init__("redis", command, "Ready to accept connections")


class Web(Process):
    def __init__(self, name):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__(name, [GLASSDESK, "serve", "--port", str(self.port)], "Glassdesk is at")


class Worker(Process):
    def __init__(self, name):
        super().__init__(name, [GLASSDESK, "worker"], "Glassdesk worker is ready")


class Front(socketserver.ThreadingTCPServer):
    """Gives each connection to the next web process that answers."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, ports):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._ports, self._next, self._open = ports, itertools.count(), set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def finish_request(self, client, _):
        first = next(self._next)
        self._open.add(client)
        for n in range(first, first + len(self._ports)):
            address = "127.0.0.1", self._ports[n % len(self._ports)]
            with suppress(OSError), socket.create_connection(address) as server:
                self._carry({client: server, server: client})
                break
        self._open.discard(client)

    def _carry(self, other_end):
        with suppress(OSError):
            while data := (ready := select.select(other_end, [], [])[0][0]).recv(65536):
                other_end[ready].sendall(data)

    def cut(self):
        hang_up(self._open)


def hang_up(connections):
    for connection in list(connections):
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


class Cluster:
    """Everything starts at the same moment, with the settings that are in the environment."""

    def __init__(self, webs=2, workers=2):
        self.webs = [Web(f"web-{n}") for n in range(webs)]
        self.workers = [Worker(f"worker-{n}") for n in range(workers)]
        self.processes = self.webs + self.workers

    @property
    def log(self):
        return "\n".join(process.log for process in self.processes)

    def __enter__(self):
        self.front = Front([web.port for web in self.webs])
        self.url = self.front.url
        try:
            for process in self.processes:
                process.launch()
            for process in self.processes:
                process.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        self.front.shutdown()
        self.front.server_close()


@contextmanager
def started_redis():
    if not shutil.which("redis-server"):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("Redis is not installed. On Debian: apt-get install redis-server")
    server = Redis()
    try:
        server.start()
        yield server
    finally:
        server.kill()


@pytest.fixture
def redis(isolated, monkeypatch):
    """A Redis of this test's own, which `GLASSDESK_REDIS_URL` names. Ask for it before `app`."""
    relays, listen = [], Relay._listen
    monkeypatch.setattr(Relay, "_listen", lambda relay: relays.append(relay) or listen(relay))
    with started_redis() as server:
        os.environ["GLASSDESK_REDIS_URL"] = server.url
        yield server
        for relay in relays:  # Its thread lasts as long as the process, and would keep calling.
            relay._shared.client.pubsub = threading.Event().wait
