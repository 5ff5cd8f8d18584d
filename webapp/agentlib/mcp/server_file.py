"""Reads the JSON file in which other MCP clients list their servers."""

import functools
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from webapp.agentlib.mcp.endpoint import ServerError
from webapp.agentlib.mcp.rules import Choice
from webapp.providers.exchange import Json

MAX_FILE_BYTES = 200_000
_TYPES = ("", "stdio", "local", "http", "streamablehttp", "sse")
_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([^{}:]+)(?::-([^{}]*))?\}")
_SWITCHES = {"true": True, "false": False}
# An editor keeps its file in one of these, and means the folder above by "the workspace".
_EDITOR_FOLDERS = (".vscode", ".cursor", ".gemini", ".roo")


@dataclass(frozen=True, repr=False)
class Entry:
    path: Path
    written: Any

    @functools.cached_property
    def key(self) -> tuple[Path, str]:
        return self.path, json.dumps(self.written, sort_keys=True)

    @functools.cached_property
    def _fields(self) -> Json:
        if not isinstance(self.written, dict):
            raise ServerError(f"its entry in {self.path.name} must be an object")
        return _by_plain_key(self.written)

    @property
    def disabled(self) -> bool:
        return self._switch("disabled", False) or not self._switch("enabled", True)

    @property
    def choice(self) -> Choice:
        without = self._names("excludeTools", "disabledTools")
        return Choice(self._names("includeTools", "tools"), without or ())

    def settings(self) -> Json:
        """With the variables as they are now."""
        fields = self._fields
        kind = _plain(str(fields.get("type") or ""))
        if kind not in _TYPES:
            raise ServerError(f"its type is {fields['type']!r}, and must be stdio, http or sse")
        url = fields.get("httpurl") or fields.get("url") or fields.get("serverurl")
        settings: Json = {"url": url, "command": fields.get("command")}
        wanted = ("headers",) if url else ("args", "env", "cwd", "envfile")
        settings = self._expand(settings | {name: fields.get(name) for name in wanted})
        if url:
            return {**settings, "sse": kind == "sse", "entry": self.key}
        settings["cwd"] = self._located(settings["cwd"] or ".")
        if (name := settings.pop("envfile")) and isinstance(env := settings["env"] or {}, dict):
            settings["env"] = _read_env_file(self._located(name)) | env
        return {**settings, "entry": self.key}

    def _switch(self, key: str, default: bool) -> bool:
        if (value := self._fields.get(key)) is None:
            return default
        if (switch := _SWITCHES.get(str(value).lower())) is None:
            raise ServerError(f"`{key}` must be true or false")
        return switch

    def _names(self, *keys: str) -> tuple[str, ...] | None:
        for key in keys:
            if (names := self._fields.get(_plain(key))) is not None:
                if not (isinstance(names, list) and all(isinstance(n, str) for n in names)):
                    raise ServerError(f"`{key}` must be a list of names")
                return tuple(names)
        return None

    @property
    def _workspace(self) -> Path:
        folder = self.path.parent
        return folder.parent if folder.name in _EDITOR_FOLDERS else folder

    def _located(self, path: object) -> Path:
        return self._workspace / Path(str(path)).expanduser()

    def _expand(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._expand(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._expand(item) for item in value]
        return _VARIABLE.sub(self._variable, value) if isinstance(value, str) else value

    def _variable(self, match: re.Match[str]) -> str:
        kind, name, default = match.groups()
        built_in = {
            "workspaceFolder": str(self._workspace),
            "workspaceFolderBasename": self._workspace.name,
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        if kind is None and name in built_in:
            return built_in[name]
        if kind == "input":  # An editor would ask the person. A server has nobody to ask.
            name = re.sub(r"\W", "_", name).upper()
        value = os.environ.get(name) if default is None else os.environ.get(name) or default
        if value is None:
            raise ServerError(f"the environment variable {name} is not set")
        return value


def read_servers(path: Path) -> Mapping[str, Entry]:
    """The file is read each time, so that an edit counts at once, and parsed when it differs."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ServerError(f"{path.name} cannot be read ({error.strerror}: {path.parent})") from None
    if len(data) > MAX_FILE_BYTES:
        raise ServerError(f"{path.name} is over the limit of {MAX_FILE_BYTES:,} bytes")
    if isinstance(found := _parse(path, data), str):
        raise ServerError(f"{path.name} {found}")
    return found


@functools.lru_cache(maxsize=32)
def _parse(path: Path, data: bytes) -> Mapping[str, Entry] | str:
    """The entries, or what is wrong. A broken file is remembered too, since parsing is slow."""
    import json5

    try:
        text = data.decode(json.detect_encoding(data))
        if not text.strip():
            return "is empty"
        document = json5.loads(text, allow_duplicate_keys=False)
    except UnicodeDecodeError:
        return "is not UTF-8 text. Save it again as UTF-8"
    except RecursionError:
        return "is nested too deeply"
    except ValueError as error:
        return f"is not valid JSON: {str(error).replace('<string>:', 'line ')}"
    if document == {}:
        return {}
    top = _by_plain_key(document)
    # VS Code's settings.json has them one level down.
    places = [
        top.get("mcpservers"),
        top.get("servers"),
        _by_plain_key(top.get("mcp")).get("servers"),
    ]
    groups = [place for place in places if place is not None]
    if not groups or not all(isinstance(group, dict) for group in groups):
        return 'needs an "mcpServers" or "servers" object that maps names to servers'
    entries: dict[str, Entry] = {}
    for name, written in (item for group in groups for item in group.items()):
        if name in entries:
            return f"lists {name!r} twice"
        entries[name] = Entry(path, written)
    return entries


def _plain(word: str) -> str:
    return re.sub(r"[\s_-]", "", word).lower()


def _by_plain_key(value: object) -> Json:
    return {_plain(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def _read_env_file(path: Path) -> Json:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return dict(dotenv_values(stream=file))
    except OSError, UnicodeDecodeError:
        raise ServerError(f"its envFile, {path.name}, is missing or is not UTF-8 text") from None
