"""Picoschema, the short way to write a schema, as JSON Schema."""

import json
import re
from typing import Any

from webapp.agentlib.manifest.errors import Fault, Key, dotted, shown, wrong
from webapp.providers.exchange import Json

_SCALARS = ("string", "integer", "number", "boolean", "null", "any")
_JSON_TYPES = (*_SCALARS[:-1], "object", "array")
_ONLY_JSON_SCHEMA = {"$schema", "$ref", "$defs", "anyOf", "oneOf", "allOf"}
_FIELD = re.compile(
    r"(?P<name>[^?(]++)(?P<optional>\?)?(?:\((?P<kind>\w+)(?:,(?P<note>.*))?\))?", re.S
)
_TYPE = re.compile(
    r"(?P<list>\[)?(?P<type>\w+)(?:\((?P<choices>[^)]*)\))?(?(list)\]|(?P<brackets>\[\])?)"
    r"\s*(?:,(?P<note>.*))?",
    re.S,
)
_WANTED = (
    "`type, description`, where the type is string, integer, number, boolean or any, "
    "string(a, b) for a choice, [string] for a list, or indented fields for an object"
)


def to_json_schema(value: object, key: Key, *, dotprompt: bool = False) -> Json:
    """JSON Schema is returned as it is.

    In Dotprompt's dialect an optional field may also be null, and an object takes no other keys.
    """
    if isinstance(value, dict) and _is_json_schema(value, top=True):
        return {"type": "object", **value} if "properties" in value else value
    if dotprompt and isinstance(value, str) and not _is_type(value):
        raise Fault(key, f"The schema {shown(value)} is defined in code. Write its fields here.")
    return _Expander(dotprompt).schema(value, key)


def has_json_schema(value: object) -> bool:
    """Whether any part of it may be JSON Schema already."""
    if isinstance(value, dict):
        return _is_json_schema(value, top=True) or any(map(has_json_schema, value.values()))
    return isinstance(value, list) and any(map(has_json_schema, value))


def _is_type(value: object) -> bool:
    found = isinstance(value, str) and _TYPE.fullmatch(value.strip())
    return bool(found and found["type"].lower() in _SCALARS)


def _is_json_schema(value: Json, *, top: bool) -> bool:
    """A Picoschema field may itself be called `type`, so its neighbours decide."""
    kind = value.get("type")
    if kind in ("object", "array") or _ONLY_JSON_SCHEMA & value.keys():
        return True
    if isinstance(kind, list) and len(kind) > 1:
        return all(each in _JSON_TYPES for each in kind)
    if kind is None:
        return top and isinstance(value.get("properties"), dict)
    others = [item for name, item in value.items() if name != "type"]
    fields = any(_is_type(item) or isinstance(item, dict) for item in others)
    marked = any(name.endswith(("?", ")")) for name in value)
    return kind in _JSON_TYPES and not fields and not marked and (top or bool(others))


class _Expander:
    def __init__(self, dotprompt: bool) -> None:
        self.dotprompt = dotprompt

    def schema(self, value: object, key: Key) -> Json:
        if isinstance(value, dict):
            return dict(value) if _is_json_schema(value, top=False) else self.object(value, key)
        if isinstance(value, list) and len(value) == 1:
            return {"type": "array", "items": self.schema(value[0], (*key, 0))}
        if not (found := _is_type(value) and _TYPE.fullmatch(str(value).strip())):
            raise wrong(key, value, _WANTED)
        kind = found["type"].lower()
        schema: Json = {} if kind == "any" else {"type": kind}
        if found["choices"] is not None:
            schema["enum"] = [_choice(c.strip(), kind, key) for c in found["choices"].split(",")]
        if found["list"] or found["brackets"]:
            schema = {"type": "array", "items": schema}
        return _described(schema, found["note"])

    def object(self, fields: Json, key: Key) -> Json:
        schema: Json = {"type": "object", "properties": {}}
        if self.dotprompt:
            schema["additionalProperties"] = False
        for written, value in fields.items():
            at = (*key, written)
            if written == "(*)":
                schema["additionalProperties"] = self.schema(value, at)
                continue
            if not (found := _FIELD.fullmatch(written)) or not (name := found["name"].strip()):
                raise Fault(at, f"Write {shown(written)} as `name`, `name?` or `name?(array)`.")
            if name in schema["properties"]:
                raise Fault(at, f"{dotted(key)} has two fields called {shown(name)}. Keep one.")
            field = _described(self.field(found["kind"], value, at), found["note"])
            if not found["optional"]:
                schema.setdefault("required", []).append(name)
            elif self.dotprompt and isinstance(field.get("type"), str) and field["type"] != "null":
                field["type"] = [field["type"], "null"]
            if found["optional"] and self.dotprompt and isinstance(field.get("enum"), list):
                field["enum"] = [*(each for each in field["enum"] if each is not None), None]
            schema["properties"][name] = field
        return schema

    def field(self, kind: str | None, value: Any, key: Key) -> Json:
        if kind is None:
            return self.schema(value, key)
        if kind == "array":
            return {"type": "array", "items": self.schema(value, key)}
        if kind == "object" and isinstance(value, dict):
            return self.object(value, key)
        if kind == "enum" and isinstance(value, list) and value:
            return {"enum": value}
        if wanted := {"object": "indented fields", "enum": "a list such as [a, b]"}.get(kind):
            raise wrong(key, value, wanted)
        raise Fault(key, f"{dotted(key)} is of no known kind. Use (array), (object) or (enum).")


def _described(schema: Json, note: str | None) -> Json:
    return {**schema, "description": note.strip()} if note and note.strip() else schema


def _choice(text: str, kind: str, key: Key) -> Any:
    if text and kind in ("string", "any"):
        return text[1:-1] if re.fullmatch(r"'.*'|\".*\"", text) else text
    fraction = r"(\.[0-9]+)?" if kind == "number" else ""
    if kind in ("integer", "number") and re.fullmatch(rf"-?(0|[1-9][0-9]{{0,17}}){fraction}", text):
        return json.loads(text)
    raise Fault(key, f"{dotted(key)} offers {shown(text)} as a choice of {kind}. Correct it.")
