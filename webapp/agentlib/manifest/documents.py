"""A source as keys and values, in any format. The text below the keys is `instructions`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from webapp.agentlib.manifest.errors import BODY, Fault, Key, ManifestError, Origin, Problem
from webapp.agentlib.manifest.limits import MAX_SIZE, TOO_LARGE, Allowance
from webapp.agentlib.manifest.yaml_text import read_yaml
from webapp.providers.exchange import Json

Format = Literal["agent.md", "dotprompt", "crewai", "copilot"]
SUFFIXES: dict[str, Format] = {
    ".agent.md": "agent.md",
    ".prompt.md": "copilot",
    ".prompt": "dotprompt",
    ".yaml": "crewai",
    ".yml": "crewai",
}
_RULE = re.compile(r"^---[ \t]*$", re.MULTILINE)
_FIRST_WORDS = re.compile(r"^[ \t]*[^\s#]", re.MULTILINE)  # A licence comment may come first.
_NO_KEYS = (
    "A manifest begins with a line of ---, then keys such as `name: my-agent`, another ---, and "
    "the instructions. Add what is missing."
)


@dataclass(frozen=True, slots=True)
class Document:
    data: Json
    origin: Origin


def split_name(file_name: str) -> tuple[str, Format | None]:
    """`review.prompt.md` is `review`, in Copilot's format."""
    for suffix, format in SUFFIXES.items():
        if file_name.lower().endswith(suffix):
            return file_name[: -len(suffix)], format
    return file_name.rpartition(".")[0] or file_name, None


def with_unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def from_dict(data: Mapping[str, Any], origin: Origin) -> Document:
    with origin.reporting():
        return Document(Allowance().copy(data), origin)


def from_text(text: str, format: Format | None, path: Path | None) -> Document:
    origin = Origin(path)
    if len(text) > MAX_SIZE:
        raise origin.error(Fault((), TOO_LARGE))
    text = with_unix_lines(text.removeprefix("\ufeff"))
    if "\0" in text:
        raise _error("This is not text, or not UTF-8. Save it again as UTF-8.", None, origin)
    first = re.search(r"\S", text) if format == "copilot" else _FIRST_WORDS.search(text)
    opening = first and _RULE.match(text, first.start())
    closing = opening and _RULE.search(text, opening.end())
    if format == "crewai" or (format is None and not closing):
        return _bare_yaml(text, format, origin)
    if not opening and format == "agent.md":
        raise _error(_NO_KEYS, 1, origin)
    data: Any = None
    lines: dict[Key, int] = {}
    if opening:
        line = _line_at(text, opening.start())
        if not closing:
            raise _error("The keys that begin here have no end. Add a line of ---.", line, origin)
        data, lines = read_yaml(text[opening.end() : closing.start()], line, origin)
        if not isinstance(data, dict | None):
            raise _error("Write `key: value` lines between the two ---.", line + 1, origin)
        lines[()] = line
    data, body = data or {}, text[closing.end() if closing else 0 :]
    if body.strip() and BODY in data:
        message = "The instructions are the text below the second ---. Remove this key."
        raise _error(message, lines.get((BODY,)), origin)
    if BODY not in data:
        data[BODY] = body.strip()
        lines[(BODY,)] = _line_at(text, min(len(text) - len(body.lstrip()), len(text.rstrip())))
    return from_dict(data, Origin(path, lines))


def _bare_yaml(text: str, format: Format | None, origin: Origin) -> Document:
    data, lines = read_yaml(text, 1, origin)
    if not isinstance(data, dict):
        wanted = "Give each agent a key, with its role, goal and backstory under it."
        raise _error(wanted if format else _NO_KEYS, 1, origin)
    return from_dict(data, Origin(origin.path, lines))


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _error(message: str, line: int | None, origin: Origin) -> ManifestError:
    return ManifestError([Problem(message, line)], origin.path)
