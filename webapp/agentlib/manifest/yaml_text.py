"""YAML as plain data, with the line of each value.

The data is built from the parser's events. `safe_load` would lose the lines, let a repeated key
win silently, nest without limit, and read `no`, `1:30` and dates as YAML 1.1 does.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from webapp.agentlib.manifest.errors import Fault, Key, ManifestError, Origin, Problem, shown
from webapp.agentlib.manifest.limits import MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY
from webapp.providers.exchange import Json

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?\Z")
_FRACTION = re.compile(r"-?\.[0-9]+\Z")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_TEXT = "tag:yaml.org,2002:str"
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Reader:
    def __init__(self, text: str, first_line: int, most: int) -> None:
        self.most = most
        self.events: Iterator[Any] = yaml.parse(text, _Loader)
        self.first_line = self.line = first_line
        self.lines: dict[Key, int] = {}
        self.anchors: dict[str, Any] = {}
        self.count = 0

    def take(self) -> Any:
        event = next(self.events)
        self.line = self.first_line + event.start_mark.line
        return event

    def document(self) -> Any:
        self.take()
        if isinstance(self.take(), yaml.StreamEndEvent):
            return None
        value = self.value(self.take(), ())
        self.take()
        if not isinstance(self.take(), yaml.StreamEndEvent):
            raise Fault((), "A second YAML document begins here. Keep one.")
        return value

    def spend(self, values: int) -> None:
        self.count += values
        if self.count > self.most:
            raise Fault((), TOO_MANY.replace(f"{MAX_VALUES:,}", f"{self.most:,}"))

    def value(self, event: Any, key: Key) -> Any:
        self.spend(1)
        self.lines.setdefault(key, self.line)
        if len(key) > MAX_DEPTH:
            raise Fault((), TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise Fault((), f"*{event.anchor} refers to no finished &anchor. Put it in quotes.")
            return self.anchors[event.anchor]  # Shared for now. `Allowance` counts each use.
        if event.tag not in (None, _TEXT):
            raise Fault((), f"YAML tags such as {shown(event.tag)} are not allowed. Remove it.")
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else _unquoted(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(item, (*key, n)) for n, item in enumerate(self.members())]
        else:
            value = self.mapping(key)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def members(self) -> Iterator[Any]:
        while not isinstance(event := self.take(), yaml.CollectionEndEvent):
            yield event

    def mapping(self, key: Key) -> Json:
        own: Json = {}
        merged: Json = {}
        for event in self.members():
            if not isinstance(event, yaml.ScalarEvent):
                raise Fault((), "A key must be text. Put a value that begins with { in quotes.")
            if (name := event.value) in own:
                first = self.lines[(*key, name)]
                raise Fault((), f"{shown(name)} is already set on line {first}. Keep one.")
            self.lines[(*key, name)] = self.line
            value = self.value(self.take(), (*key, name))
            if name != "<<" or event.style:
                own[name] = value
                continue
            for inherited in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(inherited, dict):
                    raise Fault((), "`<<` merges mappings. Give it an *alias of one.")
                self.spend(len(inherited) + 1)
                merged |= inherited
        return merged | own


def _unquoted(text: str) -> Any:
    if _NUMBER.match(text):
        return json.loads(text)
    return float(text) if _FRACTION.match(text) else _WORDS.get(text.lower(), text)


def read_yaml(
    text: str, first_line: int, origin: Origin, most_values: int = MAX_VALUES
) -> tuple[Any, dict[Key, int]]:
    if refused := yaml.reader.Reader.NON_PRINTABLE.search(text):
        message = f"YAML cannot hold the character {refused[0]!r}. Remove it."
        line = first_line + text.count("\n", 0, refused.start())
        raise ManifestError([Problem(message, line)], origin.path)
    reader = _Reader(text, first_line, most_values)
    try:
        return reader.document(), reader.lines
    except Fault as fault:
        problem = Problem(fault.message, reader.line)
    except yaml.MarkedYAMLError as error:
        problem = _syntax_problem(error, text, first_line)
    raise ManifestError([problem], origin.path)


def _syntax_problem(error: yaml.MarkedYAMLError, text: str, first_line: int) -> Problem:
    # An open quote or bracket is noticed far below the line on which it was opened.
    left_open = re.search("quoted|flow|simple key", error.context or "")
    mark = error.context_mark if left_open else error.problem_mark
    rows = text.rstrip().split("\n")
    row = min(mark.line if mark else 0, len(rows) - 1)
    if "nesting depth" in (error.problem or ""):
        return Problem(TOO_DEEP, first_line + row)
    if re.match(r" *\t", rows[row]):
        fix = "Indent with spaces, not tabs."
    else:
        fix = "Check the indentation, and put quotes around text that has : # [ { or @ in it."
    cause = " ".join(filter(None, [error.problem, error.context]))
    return Problem(f"This is not valid YAML ({cause}). {fix}", first_line + row)


class _Writer(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else None if _unquoted(text) == text else "'"
        # Only an escape keeps these: a reader takes them for line breaks.
        return self.represent_scalar(
            _TEXT, text, '"' if re.search("[\x85\u2028\u2029]", text) else style
        )


_Writer.add_representer(str, _Writer.represent_text)


def write_yaml(data: Json) -> str:
    return yaml.dump(data, Dumper=_Writer, sort_keys=False, allow_unicode=True, width=100)
