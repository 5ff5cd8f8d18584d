"""Applies an agent's rules to a server's list. The work is done once for each list."""

import functools

from webapp.agentlib.mcp.names import offered_name
from webapp.agentlib.mcp.pool import Listing
from webapp.agentlib.mcp.remote_tools import RemoteTool
from webapp.agentlib.mcp.rules import Choice, Rules
from webapp.agentlib.tool_schemas import Tool


@functools.lru_cache(maxsize=512)
def offer(
    cls: type, server: str, listing: Listing, rules: Rules, chosen: Choice, ask_for_all: bool
) -> list[Tool]:
    def is_local(name: str) -> bool:
        return hasattr(cls, name.replace("-", "_"))  # Every local tool is a member of the class.

    tools: dict[str, Tool] = {}
    # Sorted, since a list in another order would miss the provider's prompt cache.
    for listed in sorted(listing.tools, key=lambda tool: tool["name"]):
        names = _spellings(server, listed["name"])
        if rules.choice.allows(names) and chosen.allows(names):
            name = offered_name(server, listed["name"], is_local)
            tools[name] = RemoteTool(server, listing.endpoint, listed, rules).offered_as(
                name,
                approval=ask_for_all or rules.asks(names),
                cache=rules.cache_rule(names, listed.get("annotations", {})),
            )
    return list(tools.values())


@functools.lru_cache(maxsize=512)
def unmatched_names(rules: Rules, listings: tuple[tuple[str, Listing], ...]) -> dict[str, str]:
    tools = ((server, tool["name"]) for server, listing in listings for tool in listing.tools)
    return rules.unmatched({name for server, tool in tools for name in _spellings(server, tool)})


def _spellings(server: str, tool: str) -> tuple[str, str]:
    return tool, f"{server}__{tool}"
