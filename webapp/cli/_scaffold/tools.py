"""`generate tool`."""

import json
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import click

from webapp.agentlib import ChatAgent, parameter
from webapp.agentlib.tool_marks import object_schema
from webapp.agentlib.tool_templates import SUFFIX, tools_folder
from webapp.cli._scaffold.names import Name, identifier
from webapp.cli._scaffold.rendering import render
from webapp.storage.base import snake_case

_HINTS = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "list[object]",
    "object": "dict[str, object]",
}
_PYTHON_NAMES = {hint.partition("[")[0]: kind for kind, hint in _HINTS.items()}


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    type: str
    required: bool

    @classmethod
    def typed(cls, text: str) -> Self:
        name, *parts = text.split(":")
        parts = [part.lower() for part in parts]
        need = parts.pop() if parts[-1:] in (["required"], ["optional"]) else ""
        kind = ":".join(parts) or "string"
        if (kind := _PYTHON_NAMES.get(kind, kind)) not in _HINTS:
            raise click.UsageError(
                f"Write {text!r} as NAME:TYPE or NAME:TYPE:required, where TYPE is one of "
                f"{', '.join(_HINTS)}."
            )
        return cls(identifier(name, "a parameter's name"), kind, need == "required")

    @property
    def in_signature(self) -> str:
        return f"{self.name}: {_HINTS[self.type]}" + ("" if self.required else " | None = None")


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    agent: Name
    parameters: Sequence[Parameter]
    description: str

    @classmethod
    def asked_for(
        cls, name: str, agent: str, parameters: Sequence[str], description: str | None
    ) -> Self:
        name = identifier(snake_case(name), "a tool's name")
        # A method called `list` or `tool` would also hide that name from the rest of its class.
        if hasattr(ChatAgent, name) or name in (*_PYTHON_NAMES, "object", "tool", "parameter"):
            raise click.UsageError(f"An agent uses {name!r} for something else. Rename the tool.")
        listed = [Parameter.typed(w) for text in parameters for w in text.replace(",", " ").split()]
        names = [each.name for each in listed]
        if twice := next((each for each in names if names.count(each) > 1), None):
            raise click.UsageError(f"The parameter {twice!r} is given twice. Remove one.")
        printable = "".join(c if c.isprintable() else " " for c in description or "")
        summary = " ".join(printable.split()) or f"{name.replace('_', ' ').capitalize()}."
        return cls(name, Name.typed(agent, "Agent"), listed, summary)

    def as_template(self, directory: Path) -> tuple[Path, str]:
        fields = {
            each.name: parameter(each.type, required=each.required) for each in self.parameters
        }
        schema = {
            "type": "function",
            "name": self.name,
            "description": self.description,
            "parameters": object_schema(fields),
        }
        text = json.dumps(schema, indent=2, ensure_ascii=False)
        text = re.sub(r"\{(?=[{%#])", r"\\u007b", text)  # So that a description is never Jinja.
        return tools_folder(directory, self.agent.class_name) / f"{self.name}{SUFFIX}", text + "\n"

    def as_method(self, inline: bool) -> str:
        by_need = sorted(self.parameters, key=lambda each: not each.required)
        signature = ["self", *(each.in_signature for each in by_need)]
        return render(
            "tool.py", tool=self, inline=inline, signature=signature, docstring=self._docstring()
        )

    def _docstring(self) -> str:
        text = re.sub(r'\\|"(?="|$)|^"', r"\\\g<0>", self.description)
        lines = textwrap.wrap(text, 74, break_long_words=False, break_on_hyphens=False)
        return lines[0] if len(lines) == 1 else "\n        ".join([*lines, ""])

    def next_step(self, inline: bool) -> str:
        paste = f"Paste this into {self.agent.class_name}"
        if inline:
            names = "`parameter` and `tool`" if self.parameters else "`tool`"
            return f"{paste}, and import {names} from webapp.agentlib:"
        return f'{paste}, which also needs `tools = has_tools()` or `has_tools("{self.name}")`:'
