"""Where a server is and how to get in. Equal endpoints share a session."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from webapp.agentlib.mcp.credentials import Credentials

Pairs = tuple[tuple[str, str], ...]
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class ServerError(Exception):
    """Why a server cannot be used, as a clause with no credential in it.

    `last_words` is the end of a program's stderr, which is for the operator and not for the chat.
    """

    def __init__(self, cause: str, last_words: str = "") -> None:
        super().__init__(cause)
        self.last_words = last_words

    def in_full(self) -> str:
        return f"{self}. It wrote: {self.last_words}" if self.last_words else str(self)


@dataclass(frozen=True, repr=False)
class Endpoint:
    url: str = ""
    headers: Pairs = ()
    sse: bool = False
    command: str = ""
    args: tuple[str, ...] = ()
    env: Pairs = ()
    cwd: str = ""
    user: tuple[str, str] | None = None  # Set when each user has a session of their own.
    entry: tuple[Path, str] | None = None  # The file that lists it, and its text there.

    def __repr__(self) -> str:
        return f"<MCP server {self.label}>"

    @property
    def label(self) -> str:
        """Its host or its program. The rest of an address or a command line may hold a key."""
        return urlsplit(self.url).netloc.rpartition("@")[2] or Path(self.command).name

    @cached_property
    def credentials(self) -> Credentials:
        return Credentials(self.url, self.args, (*self.headers, *self.env))


def endpoint_from(settings: Mapping[str, Any]) -> Endpoint:
    """Check a server's settings. No message quotes a value."""
    url, command = (_text(settings.get(k) or "", f"`{k}`").strip() for k in ("url", "command"))
    if bool(url) == bool(command):
        raise ServerError("it needs either a url or a command" + (", not both" if url else ""))
    foreign = ("args", "env", "cwd") if url else ("authorization", "headers", "sse")
    if misplaced := next((name for name in foreign if settings.get(name)), None):
        raise ServerError(
            f"`{misplaced}` is only for a server with a {'command' if url else 'url'}"
        )
    shared: dict[str, Any] = {"user": settings.get("user"), "entry": settings.get("entry")}
    if url:
        return Endpoint(_url(url), _headers(settings), bool(settings.get("sse")), **shared)
    if not isinstance(args := settings.get("args") or (), list | tuple):
        raise ServerError("`args` must be a list")
    cwd = Path(_text(settings.get("cwd") or ".", "`cwd`")).expanduser().absolute()
    program, *leading = _words(command, cwd)
    return Endpoint(
        command=str(Path(program).expanduser()) if program.startswith("~/") else program,
        args=(*leading, *(_text(arg, "each of `args`") for arg in args)),
        env=tuple(sorted(_texts(settings, "env").items())),
        cwd=str(cwd),
        **shared,
    )


def _words(command: str, cwd: Path) -> list[str]:
    """Some clients take a whole command line here."""
    try:
        whole = " " in command and not (cwd / command).exists()
        return shlex.split(command) if whole else [command]
    except ValueError, OSError:
        raise ServerError("`command` must be a program, with its arguments in `args`") from None


def _url(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ServerError("`url` must be an address that starts with http:// or https://")


def _headers(settings: Mapping[str, Any]) -> Pairs:
    headers = {name.lower(): value.strip() for name, value in _texts(settings, "headers").items()}
    if given := settings.get("authorization"):
        token = _text(given, "`authorization`").strip()
        headers["authorization"] = token if " " in token else f"Bearer {token}"
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ServerError("a name in `headers` has a space, a colon or the like in it")
        if not (value.isascii() and value.isprintable()):
            raise ServerError(f"the {name} header has a line break or a non-ASCII character")
    return tuple(sorted(headers.items()))


def _texts(settings: Mapping[str, Any], key: str) -> dict[str, str]:
    if not isinstance(given := settings.get(key) or {}, Mapping):
        raise ServerError(f"`{key}` must map names to values")
    return {
        str(name): _text(value, f"each value in `{key}`")
        for name, value in given.items()
        if value is not None
    }


def _text(value: object, what: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float | Path):
        return str(value)
    raise ServerError(f"{what} must be text")
