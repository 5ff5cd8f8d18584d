"""Holds a reply to the JSON Schema that a client sent, at a cost that the client cannot inflate."""

from typing import Any

from pydantic import BaseModel, RootModel, model_validator

from webapp.agentlib.manifest.errors import Fault
from webapp.agentlib.manifest.schemas import check_schema
from webapp.agentlib.patterns import compiled, misfit
from webapp.providers.exchange import Json
from webapp.providers.text import dump_json
from webapp.web.api.errors import ApiError, unsupported
from webapp.web.api.parameters import ResponseFormat

MAX_SCHEMA_BYTES = 200_000
_PARAM = "response_format.json_schema.schema"


def output_model(wanted: ResponseFormat | None) -> type[BaseModel] | None:
    if wanted is None or wanted.type == "text":
        return None
    schema = _schema(wanted)

    class Reply(RootModel[Any]):
        @model_validator(mode="before")
        @classmethod
        def _fits(cls, value: object) -> object:
            if problem := misfit(schema, value):
                raise ValueError(problem)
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


def _check_patterns(schema: object) -> None:
    from referencing.jsonschema import DRAFT202012

    if not isinstance(schema, dict):
        return
    if "patternProperties" in schema:
        raise unsupported(_PARAM, "it has patternProperties, so use additionalProperties")
    try:
        compiled(schema.get("pattern", ""))
    except ValueError as error:
        raise ApiError(f"{_PARAM}: {error}", code="unsupported_parameter", param=_PARAM) from None
    for inner in DRAFT202012.subresources_of(schema):
        _check_patterns(inner)
