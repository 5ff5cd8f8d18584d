"""The rule for each key of a manifest. Every mistake is reported, not only the first."""

import difflib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from webapp.agentlib.manifest.concerns import read_concern
from webapp.agentlib.manifest.definition import KEYS, Manifest
from webapp.agentlib.manifest.documents import Document, with_unix_lines
from webapp.agentlib.manifest.errors import BODY, Fault, Key, dotted, shown, wrong
from webapp.agentlib.manifest.handlebars import variables
from webapp.agentlib.manifest.limits import TOO_DEEP, Allowance, read_text
from webapp.agentlib.manifest.schemas import read_schema
from webapp.agentlib.settings_check import rule_for
from webapp.agentlib.tool_schemas import TOOL_NAME
from webapp.providers.catalog import qualified
from webapp.providers.exchange import Json

NAME = re.compile(r"[a-z][a-z0-9-]{0,99}")
_NUMBER = r"(?:0|[1-9][0-9]*+)"
_LABELS = r"[0-9A-Za-z-]++(?:\.[0-9A-Za-z-]++)*+"
SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-{_LABELS})?(?:\+{_LABELS})?")
DOTPROMPT_CONFIG = {"maxOutputTokens": "max_tokens", "topP": "top_p", "stopSequences": "stop"}
_MODEL = re.compile(r"[\w.-]+/\S.*")
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:\S.*")
_CLASS_NAME = re.compile(r"[A-Z][A-Za-z0-9_]{0,119}")


def _texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) and item for item in value)


CONFIG: dict[str, tuple[Callable[[Any], object], str]] = {
    **{name: rule_for(name) for name in ("temperature", "top_p", "max_tokens", "max_steps")},
    "stop": (_texts, "a list of strings"),
    "max_cost_per_turn": (rule_for("max_cost_per_turn")[0], "dollars, as in 0.50"),
}


def build(document: Document) -> Manifest:
    reader = _Reader(document)
    values: Json = {}
    for name in (*KEYS, BODY):
        value = document.data.get(name)
        if value is not None or name in ("name", BODY):
            with reader.checking():
                values[name] = getattr(reader, name)(value, (name,))
    extra = {name: value for name, value in document.data.items() if name not in (*KEYS, BODY)}
    for name in extra:
        with reader.checking():
            _check_extra(name)
    if reader.faults:
        raise document.origin.error(*reader.faults)
    manifest = Manifest(**values, extra=extra, origin=document.origin)
    with document.origin.reporting():
        Allowance().copy(manifest.to_dict())  # Written out, it must still be within the limits.
    return manifest


def _check_extra(name: str) -> None:
    """Other keys are kept, unless keeping one would hide that it has no effect."""
    if name == "extends":
        raise Fault((name,), "A manifest cannot extend another. Copy in the keys that you need.")
    if name in CONFIG:
        raise Fault((name,), f"{name} has no effect here. Indent it under `config:`.")
    for known in KEYS:
        if name.lower().rstrip("s") == known.rstrip("s"):
            raise Fault((name,), f"{name} has no effect. Spell it `{known}`.")


def _text(value: object, key: Key) -> str:
    if not isinstance(value, str):
        raise wrong(key, value, "text, in quotes if need be")
    return value.strip()


def _matching(pattern: re.Pattern[str], value: object, key: Key, wanted: str) -> str:
    if not (isinstance(value, str) and pattern.fullmatch(value)):
        raise wrong(key, value, wanted)
    return value


def _mapping(value: object, key: Key, wanted: str) -> Json:
    if not isinstance(value, dict):
        raise wrong(key, value, f"indented keys, such as {wanted}")
    return {name: item for name, item in value.items() if item is not None}


def _object_schema(value: object, key: Key) -> Json:
    schema = read_schema(value, key)
    if schema.get("type") != "object":
        raise wrong(key, value, "named fields, such as `query: string`")
    return schema


class _Reader:
    """Each key of `KEYS` has a method here, which returns the value as `Manifest` holds it."""

    def __init__(self, document: Document) -> None:
        self.path = document.origin.path
        self.faults: list[Fault] = []
        self.read, self.referred = Allowance(), Allowance()  # Shared by all of the `$ref`s.

    @contextmanager
    def checking(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            self.faults.append(fault)

    def each(self, value: object, key: Key, read: Callable[[Any, Key], Any]) -> list[Any]:
        if not isinstance(value, list):
            raise wrong(key, value, "a list, with a dash before each item")
        items = []
        for number, item in enumerate(value):
            with self.checking():
                items.append(read(item, (*key, number)))
            if len(self.faults) >= 100:
                break
        return items

    def name(self, value: object, key: Key) -> str:
        if value is None:
            raise Fault(key, "name is required. Add a line such as `name: my-agent`.")
        wanted = "a lower-case letter, then up to 99 of those, digits or hyphens"
        return _matching(NAME, value, key, wanted)

    def version(self, value: object, key: Key) -> str:
        return _matching(SEMVER, value, key, "three numbers (SemVer), such as 1.0.0")

    title = description = staticmethod(_text)

    def starters(self, value: object, key: Key) -> list[str]:
        return self.each(value, key, _text)

    foreign_tools = starters

    def model(self, value: object, key: Key) -> str:
        name = qualified(value.strip()) if isinstance(value, str) else value
        return _matching(_MODEL, name, key, "provider/model, such as openai/gpt-5")

    def config(self, value: object, key: Key) -> Json:
        config = _mapping(value, key, "`temperature: 0.2`")
        if isinstance(config.get("stop"), str):
            config["stop"] = [config["stop"]]
        for name, setting in config.items():
            if name in CONFIG:
                fits, wanted = CONFIG[name]
                if not fits(setting):
                    self.faults.append(wrong((*key, name), setting, wanted))
                continue
            close = difflib.get_close_matches(name[:40].lower(), CONFIG, 1, 0.85)
            if meant := DOTPROMPT_CONFIG.get(name) or next(iter(close), None):
                message = f"{dotted((*key, name))} has no effect. Spell it `{meant}`."
                self.faults.append(Fault((*key, name), message))
        return config

    def input(self, value: object, key: Key) -> Json:
        section = self._section(value, key, _object_schema)
        if not isinstance(section.get("default", {}), dict):
            raise wrong((*key, "default"), section["default"], "a value for each input by name")
        return section

    def output(self, value: object, key: Key) -> Json:
        return self._section(value, key, read_schema)

    def _section(self, value: object, key: Key, read: Callable[[Any, Key], Json]) -> Json:
        section = _mapping(value, key, "`schema:`")
        if section and not section.keys() & {"schema", "default", "format"}:
            raise Fault(key, f"{dotted(key)} has no schema. Indent its fields under `schema:`.")
        written = section.pop("schema", {})
        schema = {} if written == {} else read(written, (*key, "schema"))
        return {"schema": schema, **section} if schema.keys() - {"description"} else section

    def tools(self, value: object, key: Key) -> list[Json]:
        methods: set[str] = set()

        def unique(item: object, at: Key) -> Json:
            tool = self._tool(item, at)
            if (method := tool["name"].replace("-", "_")) in methods:
                raise Fault(at, f"Two tools are called {tool['name']!r}. Rename or remove one.")
            methods.add(method)
            return tool

        return self.each(value, key, unique)

    def _tool(self, value: object, key: Key) -> Json:
        if isinstance(value, str):
            raise Fault(
                key,
                f"{dotted(key)} is only a name. Give it `name`, `description` and `inputSchema`, "
                "or list it under `foreign_tools` to keep it without offering it.",
            )
        tool = _mapping(value, key, "`name: search`")
        if "$ref" in tool:
            tool = self._referred(tool.pop("$ref"), (*key, "$ref")) | tool
        if isinstance(tool.get("function"), dict):  # As Chat Completions writes a tool.
            tool = tool.pop("function") | tool
        _matching(TOOL_NAME, tool.get("name"), (*key, "name"), "1 to 64 letters, digits, _ or -")
        if "description" in tool:
            tool["description"] = _text(tool["description"], (*key, "description"))
        spellings = [name for name in ("inputSchema", "input_schema", "parameters") if name in tool]
        if len(spellings) > 1:
            raise Fault(key, f"{dotted(key)} has both {' and '.join(spellings)}. Keep one.")
        for name in spellings:
            tool["inputSchema"] = _object_schema(tool.pop(name), (*key, name))
        return tool

    def _referred(self, reference: object, key: Key) -> Json:
        if self.path is None:
            raise Fault(key, "Only a manifest that is a file can use $ref. Write the tool here.")
        outside = wrong(key, reference, "a .json file in the manifest's directory or below it")
        if not isinstance(reference, str):
            raise outside
        try:
            root = self.path.parent.resolve()
            file = (root / reference).resolve()  # Links too must stay inside.
        except OSError, RuntimeError:
            raise outside from None
        if not file.is_relative_to(root) or file.suffix.lower() != ".json":
            raise outside
        try:
            tool = json.loads(self.read.copy(read_text(file, key), key))
        except ValueError as error:
            raise Fault(key, f"{shown(reference)} is not valid JSON: {error}.") from None
        except RecursionError:
            raise Fault(key, TOO_DEEP) from None
        if not isinstance(tool, dict) or "$ref" in tool:
            raise Fault(key, f"{shown(reference)} must hold one tool, as a JSON object.")
        return _mapping(self.referred.copy(tool, key), key, "`name`")

    def resources(self, value: object, key: Key) -> list[Json]:
        def read(item: object, at: Key) -> Json:
            resource = _mapping(item, at, "`name` and `uri`")
            _text(resource.get("name"), (*at, "name"))
            _text(resource.get("mimeType", ""), (*at, "mimeType"))
            _matching(
                _URI, resource.get("uri"), (*at, "uri"), "begin with a scheme, such as https:"
            )
            return resource

        return self.each(value, key, read)

    def activeagent(self, value: object, key: Key) -> Json:
        section = _mapping(value, key, "`class_name` or `concerns`")
        if "class_name" in section:
            with self.checking():
                at = (*key, "class_name")
                _matching(_CLASS_NAME, section["class_name"], at, "a name such as SupportAgent")
        if "concerns" in section:
            section["concerns"] = self.each(section["concerns"], (*key, "concerns"), read_concern)
        return section

    def instructions(self, value: object, key: Key) -> str:
        if not (text := with_unix_lines(_text("" if value is None else value, key))):
            raise Fault(key, "The instructions are required. Write them below the second ---.")
        variables(text)
        return text
