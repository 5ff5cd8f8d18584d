"""Tools from MCP servers. The SDK is imported when the first server is used."""

from webapp.agentlib.mcp.declarations import mcp_server, mcp_servers
from webapp.agentlib.mcp.source import check_servers

__all__ = ["check_servers", "mcp_server", "mcp_servers"]
