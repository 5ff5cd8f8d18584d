"""A manifest that has passed its checks."""

import copy
from dataclasses import dataclass, field
from typing import Any

from webapp.agentlib.manifest.errors import BODY, Origin
from webapp.providers.exchange import Json
from webapp.providers.text import checksum


@dataclass(frozen=True, slots=True)
class Manifest:
    """Schemas are JSON Schema and `$ref` tools are written out, so it depends on no file."""

    name: str
    instructions: str
    version: str = "1.0.0"
    title: str = ""
    description: str = ""
    starters: list[str] = field(default_factory=list)
    model: str | None = None
    config: Json = field(default_factory=dict)
    input: Json = field(default_factory=dict)
    output: Json = field(default_factory=dict)
    tools: list[Json] = field(default_factory=list)
    foreign_tools: list[str] = field(default_factory=list)
    resources: list[Json] = field(default_factory=list)
    activeagent: Json = field(default_factory=dict)
    extra: Json = field(default_factory=dict)  # Keys that are kept, and mean nothing here.
    origin: Origin = field(default_factory=Origin, compare=False, repr=False)

    @property
    def input_schema(self) -> Json | None:
        return self.input.get("schema")

    @property
    def output_schema(self) -> Json | None:
        return self.output.get("schema")

    @property
    def class_name(self) -> str:
        words = "".join(word.capitalize() for word in self.name.split("-"))
        return self.activeagent.get("class_name") or f"{words.removesuffix('Agent')}Agent"

    @property
    def concerns(self) -> list[tuple[str, Json]]:
        return [next(iter(concern.items())) for concern in self.activeagent.get("concerns", ())]

    @property
    def fingerprint(self) -> str:
        return f"{self.name}@{self.version}#{checksum(_canonical(self.to_dict()))[:8]}"

    def to_dict(self) -> Json:
        """What `load` reads back as an equal manifest."""
        own = {key: value for key in KEYS if (value := getattr(self, key))}
        return copy.deepcopy({**own, **self.extra, BODY: self.instructions})


KEYS = (
    *("name", "version", "title", "description", "starters", "model", "config", "input", "output"),
    *("tools", "foreign_tools", "resources", "activeagent"),
)


def _canonical(value: Any, key: str = "") -> Any:
    """Picoschema lists `required` in the order of its keys, which must not count."""
    if isinstance(value, dict):
        return {name: _canonical(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return sorted(value, key=str) if key == "required" else list(map(_canonical, value))
    return value
