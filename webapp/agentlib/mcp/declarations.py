"""`mcp_server` and `mcp_servers`, as an agent's class body writes them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from webapp.agentlib.errors import DeclarationError
from webapp.agentlib.mcp.endpoint import ServerError, endpoint_from
from webapp.agentlib.mcp.rules import Rules
from webapp.agentlib.mcp.source import McpSource

# The value itself, or a function that is given the agent.
type Given[T] = T | Callable[[Any], T | None]
DEFAULT_FILE = "mcp.json"


class Options(TypedDict, total=False):
    tools: Sequence[str] | None
    exclude: Sequence[str]
    approval: bool | Sequence[str]
    cache: bool | float | Mapping[str, float]
    shared: bool
    per_user: bool
    timeout: float | None
    idle_timeout: float
    connect_timeout: float


def mcp_server(
    name: str | None = None,
    /,
    *,
    file: str | Path | None = None,
    url: Given[str] | None = None,
    authorization: Given[str] | None = None,
    headers: Given[Mapping[str, Given[str]]] | None = None,
    sse: bool = False,
    command: str | Path | None = None,
    args: Given[Sequence[str | Path]] | None = None,
    env: Given[Mapping[str, Given[str]]] | None = None,
    cwd: Given[str | Path] | None = None,
    **options: Unpack[Options],
) -> McpSource:
    """Offer the tools of one server: at `url`, run as `command`, or listed as `name` in `file`."""
    given = {"url": url, "authorization": authorization, "headers": headers, "sse": sse or None}
    launch = {"command": command, "args": args, "env": env, "cwd": cwd}
    settings = {
        option: dict(value) if isinstance(value, Mapping) else value
        for option, value in (given | launch).items()
        if value is not None
    }
    if name is None:
        if file is not None:
            raise DeclarationError('Name a server, as in mcp_server("docs", file=...).')
        try:
            endpoint_from({option: _stand_in(option, value) for option, value in settings.items()})
        except ServerError as error:
            raise DeclarationError(f"mcp_server cannot be used: {error}.") from None
        return McpSource(_rules(options), settings)
    if "://" in name:
        raise DeclarationError("Name the address: write mcp_server(url=...).")
    if url or command:
        raise DeclarationError(
            f"mcp_server({name!r}) takes its url or command from the file. Remove one or the other."
        )
    return McpSource(_rules(options), settings, Path(file or DEFAULT_FILE).expanduser(), name)


def mcp_servers(file: str | Path = DEFAULT_FILE, /, **options: Unpack[Options]) -> McpSource:
    """Offer the tools of every server in a file. A relative path is in the agents directory."""
    return McpSource(_rules(options), {}, Path(file).expanduser())


def _rules(options: Options) -> Rules:
    if unknown := options.keys() - Options.__optional_keys__:
        raise DeclarationError(
            f"An MCP server has no option {min(unknown)!r}. Besides its address or command, it "
            f"takes {', '.join(Options.__annotations__)}."
        )
    return Rules(**options)


def _stand_in(option: str, value: object) -> object:
    """Something valid in place of a function, so that the rest can be checked on import."""
    if isinstance(value, dict):
        return {name: _stand_in("", item) for name, item in value.items()}
    valid = {"url": "https://host", "args": ["x"], "env": {"x": "x"}, "headers": {"x": "x"}}
    return valid.get(option, "x") if callable(value) else value
