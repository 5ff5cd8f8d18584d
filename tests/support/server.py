"""`glassdesk` as a real process, and clients that reach it over the wire."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx2
from websockets.sync.client import connect

from tests.support.web import csrf_token, eventually

GLASSDESK = str(Path(sys.executable).with_name("glassdesk"))
PASSWORD = "correct horse battery"


def glassdesk(*arguments, stdin="", program=GLASSDESK):
    return subprocess.run(
        [program, *arguments], input=stdin, capture_output=True, text=True, timeout=120, check=False
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Served:
    """A server in a process group of its own, which ends with the `with` block."""

    def __init__(self, *options, port=None, program=GLASSDESK, command=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = Path(f"server-{self.port}.log").resolve()
        command = command or [program, "serve", "--port", str(self.port), *options]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, stdin=subprocess.DEVNULL, start_new_session=True
            )

    @property
    def log(self):
        return self._log.read_text()

    def __enter__(self):
        try:
            eventually(lambda: "Glassdesk is at" in self.log or self.process.poll() is not None, 60)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Remote(httpx2.Client):
    """Signs in and posts forms over HTTP."""

    def __init__(self, url, name=None, password=PASSWORD):
        super().__init__(base_url=url, timeout=30, trust_env=False)
        if name:
            assert self.submit("/login", username=name, password=password).status_code == 303

    def __enter__(self):
        return self

    def token(self):
        return csrf_token(self.get("/login", follow_redirects=True).text)

    def submit(self, path, **fields):
        return self.post(path, data={"csrf_token": self.token(), **fields})

    def start_chat(self, message, agent="assistant"):
        return self.submit("/chats", agent=agent, message=message).headers["Location"]

    def wait_for(self, chat, status, seconds=15):
        """The chat's page, once one of its turns has this status."""
        pattern = f'class="turn"[^>]* data-status="{status}"'
        return eventually(lambda: re.search(pattern, self.get(chat).text), seconds).string


class Regular(Remote):
    """Sends the CSRF token as a header, so that a form takes one request."""

    def __init__(self, url, name, password=PASSWORD):
        super().__init__(url, name, password)
        self.headers["X-CSRFToken"] = self.token()


class Listener:
    """A Socket.IO connection. It raises `websockets.InvalidStatus` if it is refused."""

    def __init__(self, url, cookie=None, origin=None):
        headers = {"Cookie": f"glassdesk={cookie}"} if cookie else {}
        address = url.replace("http", "ws", 1) + "/socket.io/?EIO=4&transport=websocket"
        # Werkzeug's server leaves the connection open after the closing handshake.
        options = {"proxy": None, "max_size": None, "close_timeout": 0.2}
        opening = connect(address, origin=origin or url, additional_headers=headers, **options)
        self.socket = opening.__enter__()
        self.events = []
        self.socket.send("40")
        while not (packet := self.socket.recv(10)).startswith("40"):
            assert not packet.startswith("44"), packet

    def _receive(self, seconds):
        deadline = time.monotonic() + seconds
        while (packet := self.socket.recv(deadline - time.monotonic())) == "2":  # A ping.
            self.socket.send("3")
        return packet

    def _read(self):
        if (packet := self._receive(15)).startswith("42"):
            self.events.append(tuple(json.loads(packet[2:])))
        return packet

    def stream(self, seconds):
        """Each event's name and payload from now on. None is kept."""
        while True:
            if (packet := self._receive(seconds)).startswith("42"):
                yield json.loads(packet[2:])

    def until(self, name, **fields):
        """Read up to the first event that matches, and return its payload."""
        while True:
            for event, payload in self.events:
                if event == name and fields.items() <= payload.items():
                    return payload
            self._read()

    def ask(self, name, payload):
        self.socket.send("421" + json.dumps([name, payload]))
        while not (packet := self._read()).startswith("431"):
            pass
        return json.loads(packet[3:])[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
