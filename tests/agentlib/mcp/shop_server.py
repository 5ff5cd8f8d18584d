"""An MCP server on the official SDK. Run as a program it speaks stdio: `shop_server.py DIARY`."""

import base64
import json
import os
import sys
from pathlib import Path

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

LONG_NAME = "report_" + "x" * 83
PICTURE = base64.b64encode(bytes(3000)).decode()
PAGE = 5
NAMES = [
    *("search", "files.read", "files/read", LONG_NAME, "refund", "answer", "count", "wait"),
    *("whoami", "environment", "grow", "crash", "reject", "greet"),
]
DETAILS = {
    "refund": {"annotations": types.ToolAnnotations(read_only_hint=False)},
    "search": {"title": "Catalogue search", "description": "Search the catalogue."},
}
GREETING = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {
        "times": {"type": "integer", "default": None},
        "name": {"type": "string", "pattern": r"^\p{L}+$"},
    },
}


def text(words):
    return types.CallToolResult(content=[types.TextContent(type="text", text=words)])


class Shop:
    """It notes all that it does in a file, which outlives a restart and crosses processes."""

    def __init__(self, diary, name="shop"):
        self.diary, self.name, self.names = Path(diary), name, list(NAMES)
        self.hangs = False
        self.bus = InMemorySubscriptionBus()
        self.server = Server(
            name,
            on_list_tools=self.list_tools,
            on_call_tool=self.call_tool,
            on_subscriptions_listen=ListenHandler(self.bus),
        )

    def note(self, line):
        with self.diary.open("a") as file:
            file.write(line + "\n")

    def token(self, context):
        headers = getattr(context.request, "headers", {})
        return headers.get("authorization") or os.environ.get("SHOP_TOKEN", "")

    async def list_tools(self, context, params):
        start = int((params and params.cursor) or 0)
        if not start:
            self.note("list")
        while self.hangs:
            await anyio.sleep(0.02)
        names = self.names + ["audit"] * ("admin" in self.token(context))
        tools = [
            types.Tool(
                name=name,
                input_schema=GREETING if name == "greet" else {"type": "object"},
                **DETAILS.get(name, {}),
            )
            for name in names[start : start + PAGE]
        ]
        more = start + PAGE < len(names)
        return types.ListToolsResult(tools=tools, next_cursor=str(start + PAGE) if more else None)

    async def call_tool(self, context, params):
        name, arguments = params.name, params.arguments or {}
        self.note(f"call {name}")
        match name:
            case "answer":
                return types.CallToolResult.model_validate(arguments)
            case "count":
                for step in range(1, arguments["to"] + 1):
                    await anyio.sleep(arguments["pause"])
                    await context.session.report_progress(step, arguments["to"])
                return text("counted")
            case "wait":
                try:
                    await anyio.sleep_forever()
                finally:
                    self.note("cancelled")
            case "whoami":
                return text(self.token(context)[::-1])  # Backwards, or it would be hidden.
            case "environment":
                return text(json.dumps({**os.environ, "cwd": str(Path.cwd()), "argv": sys.argv}))
            case "grow":
                self.names.append("sprout")
                await self.bus.publish(ToolsListChanged())
                await context.session.send_tool_list_changed()
            case "crash":
                os._exit(1)
            case "reject":
                raise MCPError(-32000, f"{self.token(context)} has expired")
            case "greet":
                return text(json.dumps(arguments))
        return text(f"{self.name} ran {name}")

    async def serve_stdio(self):
        self.note(f"start {os.getpid()}")
        options = self.server.create_initialization_options(NotificationOptions(tools_changed=True))
        async with stdio_server() as streams:
            await self.server.run(*streams, options)


if __name__ == "__main__":
    anyio.run(Shop(*sys.argv[1:3]).serve_stdio)
