"""Gathers the tools of all of an agent's servers, side by side."""

import logging
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from webapp.agentlib.base import AgentBase
from webapp.agentlib.environment import environment
from webapp.agentlib.mcp.endpoint import Endpoint, ServerError, endpoint_from
from webapp.agentlib.mcp.offers import offer, unmatched_names
from webapp.agentlib.mcp.pool import Listing, Server, pool
from webapp.agentlib.mcp.rules import Choice, Rules
from webapp.agentlib.mcp.server_file import Entry, read_servers
from webapp.agentlib.tool_schemas import Tool
from webapp.agentlib.tools import HasTools, ToolSource
from webapp.providers.exchange import Json
from webapp.storage.base import record_key

log = logging.getLogger(__name__)
_last_read: dict[Path, Mapping[str, Entry]] = {}


@dataclass(eq=False, repr=False)
class Member:
    """One server of a declaration, and what became of it for one agent."""

    name: str
    entry: Entry | None = None
    chosen: Choice = field(default_factory=Choice)
    server: Server | None = None
    listing: Listing | None = None
    problem: ServerError | None = None
    skipped: str = ""  # Why it was not asked, when that is no fault.
    mistake: str = ""  # In how it is declared.
    tools: list[Tool] = field(default_factory=list)


class McpSource(ToolSource):
    """With no `file`, the server in `settings`. With one, its server `key`, or else all of them."""

    def __init__(
        self, rules: Rules, settings: Json, file: Path | None = None, key: str | None = None
    ) -> None:
        self.rules, self._settings, self._file, self._key = rules, settings, file, key
        self.approval = bool(rules.approval)
        values = [
            v for s in settings.values() for v in (s.values() if isinstance(s, dict) else [s])
        ]
        self.depends_on_agent = any(map(callable, values))

    def __repr__(self) -> str:
        return f"<MCP source {self.name}>"

    def tools(self, agent: HasTools) -> Iterable[Tool]:
        # The first one answers for all, so that no server waits for another.
        if self is not agent.declarations(McpSource)[0]:
            return ()
        # An agent asks a second time only after `reload_tools()`.
        afresh, vars(agent)["_asked_mcp"] = "_asked_mcp" in vars(agent), True
        tools: list[Tool] = []
        for member in _survey(type(agent), agent, afresh=afresh):
            tools += member.tools
            if member.problem:
                agent.notify(f"The tools of {member.name} are unavailable: {member.problem}.")
            if member.mistake:
                agent.notify(f"The MCP server {member.name} {member.mistake}.")
        return tools

    @property
    def _path(self) -> Path | None:
        return self._file and environment.settings.agents / self._file

    @property
    def _takes_all(self) -> bool:
        return self._file is not None and self._key is None

    def members(self, name: str, siblings: Mapping[str, McpSource]) -> list[Member]:
        if (path := self._path) is None:
            return [Member(name)]
        try:
            entries = _read(path)
            if self._key is not None and self._key not in entries:
                known = ", ".join(entries) or "none"
                raise ServerError(f"{path.name} has no server {self._key!r} (it has {known})")
        except ServerError as error:
            return [Member(name, problem=error)]
        if self._key is not None:
            return [Member(name, entries[self._key])]
        # One that is declared by name has its own rules, which must not be got around.
        own_rules = {other._key for other in siblings.values() if other._path == path}
        # Who gets a short name depends on the class alone, and not on what other files hold.
        first = next(n for n, other in siblings.items() if other._takes_all) == name
        singles = {n for n, other in siblings.items() if not other._takes_all}
        return [
            Member(key if first and key not in singles else f"{name}/{key}", entry)
            for key, entry in entries.items()
            if key not in own_rules
        ]

    def start(self, member: Member, agent: AgentBase | None, *, afresh: bool) -> None:
        if member.entry and member.entry.disabled:
            member.skipped = f"disabled in {member.entry.path.name}"
        elif agent is None and self.depends_on_agent:
            member.skipped = "not tried, since its settings depend on the user"
        else:
            if member.entry:
                member.chosen = member.entry.choice
            member.server = pool.server(self._endpoint(member.entry, agent))
            member.server.prepare(self.rules.connect_timeout, afresh=afresh)

    def _endpoint(self, entry: Entry | None, agent: AgentBase | None) -> Endpoint:
        settings = entry.settings() if entry else {}
        for option, given in self._settings.items():
            value, listed = _for_agent(option, given, agent), settings.get(option)
            both = isinstance(value, dict) and isinstance(listed, dict)
            settings[option] = {**settings[option], **value} if both else value
        if self.rules.per_user and agent:
            if (user := getattr(agent, "user", None) or agent.owner) is None:
                raise ServerError("it keeps a session for each user, and this agent has no user")
            settings["user"] = record_key(user)
        return endpoint_from(settings)

    def finish(self, cls: type, members: list[Member]) -> None:
        """Give each server that answered its tools."""
        listings = tuple((m.name, m.listing) for m in members if m.listing)
        unmatched = {}
        # The tool may be on a server that is down, or be one that this user may not see.
        if members and len(listings) == len(members) and not self.depends_on_agent:
            unmatched = unmatched_names(self.rules, listings)
        # A misspelt name must not let through the tool that it was meant to hold back.
        ask_for_all = "approval" in unmatched or "exclude" in unmatched
        for m in members:
            if m.listing:
                m.tools = offer(cls, m.name, m.listing, self.rules, m.chosen, ask_for_all)
            if unmatched:
                names = (f"{tool!r} (named in `{option}`)" for option, tool in unmatched.items())
                m.mistake = f"has no tool {' or '.join(names)}"
                m.mistake += ", so all of its tools need approval" * ask_for_all


def _survey(cls: type[AgentBase], agent: AgentBase | None, *, afresh: bool) -> list[Member]:
    sources = {name: m for name, m in cls._members.items() if isinstance(m, McpSource)}
    groups = [(source, source.members(name, sources)) for name, source in sources.items()]
    for source, members in groups:
        for member in members:
            try:
                if not member.problem:
                    source.start(member, agent, afresh=afresh)
            except ServerError as error:
                member.problem = error
    for source, members in groups:
        for member in members:
            try:
                if member.server:
                    member.listing = member.server.listing(source.rules.connect_timeout)
            except ServerError as error:
                member.problem = error
        source.finish(cls, members)
    return [member for _, members in groups for member in members]


def check_servers(agent_class: type[AgentBase]) -> list[tuple[str, bool, str]]:
    """Try each of an agent's servers: its name, whether nothing is wrong, and a line about it."""
    report = []
    for member in _survey(agent_class, None, afresh=True):
        count = f"{len(member.tools)} tool{'s' * (len(member.tools) != 1)}"
        fault = member.problem.in_full() if member.problem else member.mistake
        report.append((member.name, not fault, fault or member.skipped or count))
    return report


def _read(path: Path) -> Mapping[str, Entry]:
    """A server that an edit changed or removed is closed, since it may hold a port or a lock."""
    entries = read_servers(path)
    if _last_read.get(path) is not entries:
        _last_read[path], current = entries, {entry.key for entry in entries.values()}
        pool.close(lambda e: e.entry is not None and e.entry[0] == path and e.entry not in current)
    return entries


def _for_agent(option: str, given: Any, agent: AgentBase | None) -> Any:
    if isinstance(given, dict):
        return {name: _for_agent(option, value, agent) for name, value in given.items()}
    if not callable(given):
        return given
    try:
        value = given(agent)
    except Exception as error:
        cause = f"the function given as `{option}` raised {type(error).__name__}"
        # Without the error's own text, which may quote the credential.
        log.error("MCP: %s\n%s", cause, "".join(traceback.format_tb(error.__traceback__)))
        raise ServerError(cause) from None
    if value is None or value == "":
        raise ServerError(f"it has no `{option}` for this user")
    return value
