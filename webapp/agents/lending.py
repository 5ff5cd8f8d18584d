"""`uses`: a manifest's key for tools that other agents have, and for servers in `mcp.json`."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from webapp.agentlib import ChatAgent, manifest
from webapp.agentlib.agent_tools import AgentTool
from webapp.agentlib.environment import environment
from webapp.agentlib.manifest.errors import Fault, wrong
from webapp.agentlib.manifest.runtime import ManifestTools, unwritten
from webapp.agentlib.mcp.declarations import DEFAULT_FILE
from webapp.agentlib.mcp.rules import Rules
from webapp.agentlib.mcp.server_file import read_servers
from webapp.agentlib.mcp.source import McpSource, Member
from webapp.agentlib.tool_schemas import Tool, method_tool
from webapp.agentlib.tools import HasTools, ToolSource
from webapp.providers.exchange import Json
from webapp.storage import User

log = logging.getLogger(__name__)
Agents = Mapping[str, type[ChatAgent]]
KEY = "uses"


@dataclass(frozen=True, slots=True)
class Uses:
    tools: list[str] = field(default_factory=list)  # Each is `agent.tool`.
    servers: dict[str, bool] = field(default_factory=dict)  # Whether its calls need approval.

    @classmethod
    def of(cls, source: manifest.Manifest) -> Uses:
        written = source.extra.get(KEY) or {}
        with source.origin.reporting():
            if not isinstance(written, dict) or written.keys() - {"tools", "servers"}:
                raise wrong((KEY,), written, "indented keys: `tools`, `servers` or both")
            return cls(_tools(written.get("tools") or []), _servers(written.get("servers") or {}))

    def written_into(self, source: manifest.Manifest) -> manifest.Manifest:
        servers = {name: {"approval": asks} for name, asks in self.servers.items()}
        uses = {k: v for k, v in {"tools": self.tools, "servers": servers}.items() if v}
        others = {key: value for key, value in source.extra.items() if key != KEY}
        return replace(source, extra=others | ({KEY: uses} if uses else {}))


def _tools(written: object) -> list[str]:
    key = (KEY, "tools")
    if not (isinstance(written, list) and all(isinstance(n, str) and "." in n for n in written)):
        raise wrong(key, written, "a list of names such as assistant.calculate")
    seen: dict[str, str] = {}
    for name in written:
        if (first := seen.setdefault(name.rpartition(".")[2], name)) != name:
            raise Fault(key, f"To a model, {first} and {name} have the same name. Keep one.")
    return list(seen.values())


def _servers(written: object) -> dict[str, bool]:
    if isinstance(written, list) and all(isinstance(name, str) for name in written):
        return dict.fromkeys(written, False)
    choices: tuple[object, ...] = (None, {}, {"approval": True}, {"approval": False})
    if not (isinstance(written, dict) and all(value in choices for value in written.values())):
        raise wrong((KEY, "servers"), written, "a list of names, or `name: {approval: true}`")
    return {name: bool(options and options["approval"]) for name, options in written.items()}


def _own_tools(lender: ChatAgent) -> Iterator[Tool]:
    """Those that have code behind them. No MCP server is asked."""
    cls = type(lender)
    yield from cls._method_tools
    yield from (method_tool(cls, s) for s in lender._template_schemas() if s["type"] == "function")
    for source in cls.declarations(ToolSource):
        for tool in source.tools(lender) if isinstance(source, AgentTool | ManifestTools) else ():
            method = getattr(cls, tool.name.replace("-", "_"), None)
            if getattr(method, "__module__", None) != unwritten.__module__:
                yield tool


def _lent(cls: type[ChatAgent] | None, **fields: object) -> dict[str, Tool]:
    """Each runs on an agent of the class that it was written for, and keeps its marks."""
    if cls is None:
        return {}
    try:
        lender = cls(**fields)  # type: ignore[arg-type]
        return {tool.name: _bound(tool, lender) for tool in _own_tools(lender)}
    except Exception:
        log.exception("The tools of %s could not be listed", cls.slug)
        return {}


def _bound(tool: Tool, lender: ChatAgent) -> Tool:
    def run(borrower: ChatAgent, arguments: Json) -> object:
        lender.chat_id, vars(lender)["notify"] = borrower.chat_id, borrower.notify
        return tool.run(lender, arguments)

    marks = replace(tool.marks, timeout=tool.marks.timeout or lender.tool_timeout)
    return replace(tool, run=run, marks=marks, origin=f"{tool.origin}@{lender.slug}")


def registered_tools(lenders: Agents, user: User | None) -> dict[str, Tool]:
    """By the name that `uses.tools` takes."""
    return {
        f"{slug}.{name}": tool
        for slug, cls in lenders.items()
        for name, tool in _lent(cls, user=user).items()
    }


def configured_servers() -> list[str]:
    """Raises `ServerError` if `mcp.json` is there and cannot be read."""
    path = environment.settings.agents / DEFAULT_FILE
    return list(read_servers(path)) if path.exists() else []


class _Borrowed(ToolSource):
    def __init__(self, names: list[str], lenders: Agents) -> None:
        self.names, self.lenders = names, lenders

    def tools(self, agent: HasTools) -> Iterable[Tool]:
        fields = {name: getattr(agent, name) for name in ChatAgent.field_names()}
        wanted = [name.rpartition(".") for name in self.names]
        lent = {slug: _lent(self.lenders.get(slug), **fields) for slug in {w[0] for w in wanted}}
        for slug, _, name in wanted:
            if tool := lent[slug].get(name):
                yield tool
            else:
                agent.notify(f"The tool {name} is unavailable: {slug} does not offer it now.")


class _Server(McpSource):
    """Named by its key in the file, which as an attribute could be `memory` or `model`."""

    def members(self, name: str, siblings: Mapping[str, McpSource]) -> list[Member]:
        return super().members(self._key or name, siblings)


def chat_agent(source: manifest.Manifest, lenders: Agents) -> type[ChatAgent]:
    """`lenders` is read at each turn, so it may be filled in later."""
    if (uses := Uses.of(source)) == Uses():
        return manifest.load_agent(source, base=ChatAgent)
    members: Json = {"_borrowed": _Borrowed(uses.tools, lenders)}
    for number, (name, asks) in enumerate(uses.servers.items()):
        members[f"_mcp_{number}"] = _Server(Rules(approval=asks), {}, Path(DEFAULT_FILE), name)
    base: type[ChatAgent] = type("Equipped", (ChatAgent,), members)
    return manifest.load_agent(source, base=base)
