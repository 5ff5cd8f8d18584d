"""The shop server behind each transport, and short ways to talk to an agent that uses it."""

import asyncio
import json
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import uvicorn
from mcp.server import NotificationOptions
from mcp.server.sse import SseServerTransport
from starlette.responses import PlainTextResponse

from tests.agentlib.mcp import shop_server
from webapp.agentlib import ChatAgent, ToolFinished, TurnNotice


def eventually(condition):
    deadline = time.monotonic() + 20
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def agent_with(**members):
    return type("ShopAgent", (ChatAgent,), members)


def names(agent):
    return [tool["name"] for tool in agent.tools]


class Turn:
    """Runs one turn, in which the model makes these calls and then replies."""

    def __init__(self, provider, agent, *calls):
        if calls:
            provider.call_tools(*((call, {}) if isinstance(call, str) else call for call in calls))
        provider.reply("Done.")
        self.events = list(agent.answer("Go on").stream())
        self.reply = self.events[-1].reply
        self.notices = [event.text for event in self.of(TurnNotice)]
        self.finished = sorted(self.of(ToolFinished), key=lambda e: (len(e.call_id), e.call_id))
        self.results = [event.result for event in self.finished]
        self.offered = [t["function"]["name"] for t in provider.requests[-1].get("tools", ())]

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


class Noted:
    diary: Path

    def notes(self, start=""):
        lines = self.diary.read_text().splitlines() if self.diary.exists() else []
        return [line for line in lines if line.startswith(start)]


class StdioShop(Noted):
    def __init__(self, diary, name="shop"):
        self.diary = diary
        self.settings = {
            "command": sys.executable,
            "args": [shop_server.__file__, str(diary), name],
            "connect_timeout": 60,  # On a busy machine, its imports outlast the usual ten seconds.
        }

    @property
    def pids(self):
        return [int(line.split()[1]) for line in self.notes("start")]

    def stop(self):
        """The pool ends it."""


class HttpShop(Noted):
    """`kind` is `http` (the 2026-07-28 protocol alone), `sessions` (the SDK's default) or `sse`."""

    def __init__(self, diary, name="shop", kind="http"):
        self.diary, self.name, self.kind = diary, name, kind
        self.port, self.requests, self.refusal = 0, [], None
        self.start()
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.settings = {"url": self.url}

    def start(self):
        self.shop = shop_server.Shop(self.diary, self.name)
        self._app = self.shop.server.streamable_http_app()
        self._sse = SseServerTransport("/messages")
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        config = uvicorn.Config(
            self._serve, interface="asgi3", log_config=None, access_log=False, ws="none"
        )
        self._uvicorn = uvicorn.Server(config)

        def run():
            with suppress(SystemExit):
                self._uvicorn.run([listener])

        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()
        eventually(lambda: self._uvicorn.started)

    def stop(self):
        """Abruptly, as a crash would."""
        if self._thread.is_alive():
            self._uvicorn.servers[0].get_loop().call_soon_threadsafe(self._drop_everything)
            self._thread.join()

    def _drop_everything(self):
        self._uvicorn.servers[0].close()
        for connection in list(self._uvicorn.server_state.connections):
            connection.transport.abort()
        # uvicorn's own way out pauses for a fifth of a second.
        asyncio.get_running_loop().call_later(0.02, sys.exit)

    async def _serve(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        self.requests.append(headers)
        if self.refusal:
            return await PlainTextResponse("No.", self.refusal)(scope, receive, send)
        if self.kind == "sse":
            return await self._serve_sse(scope, receive, send)
        if self.kind == "http" and "mcp-method" not in headers:
            return await PlainTextResponse("No handshakes here.", 400)(scope, receive, send)
        return await self._app(scope, receive, send)

    async def _serve_sse(self, scope, receive, send):
        if scope["path"] == "/messages":
            return await self._sse.handle_post_message(scope, receive, send)
        if scope["method"] != "GET":
            return await PlainTextResponse("Use GET.", 405)(scope, receive, send)
        server = self.shop.server
        options = server.create_initialization_options(NotificationOptions(tools_changed=True))
        async with self._sse.connect_sse(scope, receive, send) as streams:
            return await server.run(*streams, options)


def write_servers(path, servers):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"mcpServers": servers}))
