"""Holds a reply to the JSON Schema that a client sent, at a cost that the client cannot inflate."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, RootModel, model_validator
from pydantic_core import SchemaError, SchemaValidator, core_schema

from webapp.agentlib.manifest.errors import Fault
from webapp.agentlib.manifest.schemas import check_schema
from webapp.providers.exchange import Json
from webapp.providers.text import dump_json
from webapp.web.api.errors import ApiError, unsupported
from webapp.web.api.parameters import ResponseFormat

MAX_SCHEMA_BYTES = 200_000
_MAX_REFERENCES_FOLLOWED = 50_000
_PARAM = "response_format.json_schema.schema"


def output_model(wanted: ResponseFormat | None) -> type[BaseModel] | None:
    if wanted is None or wanted.type == "text":
        return None
    schema = _schema(wanted)

    class Reply(RootModel[Any]):
        @model_validator(mode="before")
        @classmethod
        def _fits(cls, value: object) -> object:
            _check(value, schema)
            return value

        @classmethod
        def model_json_schema(cls, *_: Any, **__: Any) -> Json:
            return schema

    Reply.__name__ = "response_format"  # As a failure names it.
    return Reply


def _schema(wanted: ResponseFormat) -> Json:
    if wanted.type == "json_object":
        return {"type": "object"}
    if (named := wanted.json_schema) is None:
        raise ApiError(
            "response_format needs its json_schema.", param="response_format.json_schema"
        )
    schema: Json = {"title": named.name}
    schema |= {"description": named.description} if named.description else {}
    schema |= {name: value for name, value in named.body.items() if name != "$schema"}
    if len(dump_json(schema)) > MAX_SCHEMA_BYTES:
        raise ApiError(f"A schema can have {MAX_SCHEMA_BYTES:,} bytes.", 413, param=_PARAM)
    try:
        check_schema(schema, tuple(_PARAM.split(".")))
    except Fault as error:
        raise ApiError(str(error), param=_PARAM) from None
    _check_patterns(schema)
    return schema


@functools.lru_cache(maxsize=256)
def _matcher(pattern: str) -> SchemaValidator:
    """Rust's engine takes linear time. Python's can be made to stall the whole server."""
    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))


def _check_patterns(schema: object) -> None:
    from referencing.jsonschema import DRAFT202012

    if not isinstance(schema, dict):
        return
    if "patternProperties" in schema:
        raise unsupported(_PARAM, "it has patternProperties, so use additionalProperties")
    try:
        _matcher(schema.get("pattern", ""))
    except (SchemaError, ValueError):
        raise unsupported(_PARAM, "a pattern in it looks around or refers back") from None
    for inner in DRAFT202012.subresources_of(schema):
        _check_patterns(inner)


def _check(value: object, schema: Json) -> None:
    from jsonschema import Draft202012Validator, ValidationError, validators
    from referencing import Registry

    followed = itertools.count()

    def pattern(_: object, expected: str, found: object, __: object) -> Iterator[Exception]:
        if isinstance(found, str) and not _matcher(expected).isinstance_python(found):
            yield ValidationError(f"{found!r} does not match {expected!r}")

    def reference(*arguments: Any) -> Any:
        if next(followed) > _MAX_REFERENCES_FOLLOWED:
            raise ValueError("checking it takes too many steps")
        return Draft202012Validator.VALIDATORS["$ref"](*arguments)

    extend: Any = validators.extend
    checker = extend(Draft202012Validator, {"pattern": pattern, "$ref": reference})
    if error := next(checker(schema, registry=Registry()).iter_errors(value), None):
        raise ValueError(f"at {error.json_path}, {error.message[:300]}")
