"""Checks that a schema is sound and stands alone, and holds replies to one."""

import re
from collections.abc import Iterator
from typing import Any

import pydantic

from webapp.agentlib.manifest.errors import Fault, Key, dotted, shown
from webapp.agentlib.manifest.limits import MAX_DEPTH, MAX_VALUES, Allowance
from webapp.agentlib.manifest.picoschema import has_json_schema, to_json_schema
from webapp.agentlib.tool_schemas import schema_check
from webapp.providers.exchange import Json

_NOT_SUPPORTED = ("$dynamicRef", "$recursiveRef")


def read_schema(value: object, key: Key) -> Json:
    schema: Json = Allowance().copy(to_json_schema(value, key), key)
    if has_json_schema(value):  # The check is slow, and what Picoschema gives is always sound.
        check_schema(schema, key)
    return schema


def check_schema(schema: Json, key: Key) -> None:
    from jsonschema.exceptions import SchemaError
    from jsonschema.validators import Draft202012Validator, validator_for

    dialect: Any = Draft202012Validator
    try:
        if isinstance(schema.get("$schema"), str):
            dialect = validator_for(schema, default=dialect)
        dialect.check_schema(schema)
        _References(schema, key, dialect.META_SCHEMA["$schema"]).check()
    except SchemaError as error:
        at = (*key, *error.absolute_path)
        message = f"{dotted(at)} is not valid JSON Schema: {error.message[:200]}. Correct it."
        raise Fault(at, message) from None
    except (
        re.error,
        ValueError,
        OverflowError,
        RecursionError,
    ) as error:  # From a URL or a pattern.
        raise Fault(key, f"{dotted(key)} is not valid JSON Schema: {error}. Correct it.") from None


class _References:
    """A `$ref` must lead to a schema in the same document, in a bounded number of steps."""

    def __init__(self, root: Json, key: Key, dialect: str) -> None:
        from referencing import Registry
        from referencing.jsonschema import specification_with

        self.root, self.key, self.steps = root, key, 0
        self.specification = specification_with(dialect)
        self.resolver = Registry().resolver_with_root(self.specification.create_resource(root))

    def check(self) -> None:
        schemas = list(self.within(self.root))
        self.known = {id(schema) for schema in schemas}
        for schema in schemas:
            own_base = schema is not self.root and ("$id" in schema or "$schema" in schema)
            if own_base or any(name in schema for name in _NOT_SUPPORTED):
                raise self.fault("has a nested $id or $schema, or a dynamic reference. Remove it")
        for schema in schemas:
            self.follow(schema, 0)
            for pattern in schema.get("patternProperties", ()):  # Draft 4 does not check these.
                re.compile(pattern)

    def within(self, schema: object) -> Iterator[Json]:
        if isinstance(schema, dict):
            yield schema
            for inner in self.specification.subresources_of(schema):
                yield from self.within(inner)

    def follow(self, schema: object, depth: int) -> None:
        """Visit every schema that applies to the same value as this one."""
        if not isinstance(schema, dict):
            return
        self.steps += 1
        if depth > MAX_DEPTH or self.steps > 5 * MAX_VALUES:
            raise self.fault("has $refs that go round in a circle or multiply. Simplify them")
        applied = [schema.get(name) for name in ("not", "if", "then", "else")]
        for name in ("allOf", "anyOf", "oneOf", "dependentSchemas", "dependencies"):
            group = schema.get(name)
            applied += (
                group.values()
                if isinstance(group, dict)
                else group
                if isinstance(group, list)
                else []
            )
        if "$ref" in schema:
            applied.append(self.target(schema["$ref"]))
        for inner in applied:
            self.follow(inner, depth + 1)

    def target(self, reference: object) -> object:
        from referencing.exceptions import Unresolvable

        found = None
        if isinstance(reference, str) and reference.startswith("#"):
            try:
                found = self.resolver.lookup(reference).contents
            except Unresolvable, ValueError, TypeError, AttributeError:
                found = None
        if id(found) not in self.known:
            raise self.fault(
                f"refers to {shown(reference)}, which is not a schema inside it. Define it under "
                "$defs, and refer to #/$defs/name"
            )
        return found

    def fault(self, what: str) -> Fault:
        return Fault(self.key, f"{dotted(self.key)} {what}.")


def output_model(name: str, schema: Json) -> type[pydantic.BaseModel]:
    """A model with an attribute for each property. The provider sees the schema as written."""
    if schema.get("type") != "object":  # Providers hold a reply to an object, and nothing else.
        shared: Json = {
            key: schema[key] for key in ("$schema", "$defs", "definitions") if key in schema
        }
        value = {key: item for key, item in schema.items() if key not in shared}
        schema = {**shared, "type": "object", "properties": {"value": value}, "required": ["value"]}
        schema = _with_references_moved(schema)
    check, absent = schema_check(schema), dict.fromkeys(schema.get("properties", ()))

    class Output(pydantic.BaseModel, extra="allow"):
        @pydantic.model_validator(mode="before")
        @classmethod
        def _fit(cls, data: object) -> object:
            return absent | check(data) if isinstance(data, dict) else data

        @classmethod
        def model_json_schema(cls, *_: Any, **__: Any) -> Json:
            return schema

    return pydantic.create_model(name, __base__=Output)


def _with_references_moved(value: Any, key: str = "") -> Any:
    """What was the root is now under `value`, apart from its definitions."""
    if isinstance(value, dict):
        return {name: _with_references_moved(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_references_moved, value))
    if key == "$ref" and isinstance(value, str):
        return re.sub(r"^#(?=$|/(?!\$defs/|definitions/))", "#/properties/value", value)
    return value
