"""A tool as the loop sees it: a schema, a check of its arguments, and something to call."""

import functools
import inspect
import json
import re
import typing
from annotationlib import Format
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

import pydantic
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from webapp.agentlib.errors import DeclarationError
from webapp.agentlib.tool_marks import Marks, marks_of, object_schema
from webapp.providers.exchange import Json
from webapp.providers.text import dump_json

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_MORE_PROPERTIES = ("additionalProperties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf")
_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class ArgumentError(ValueError):
    """Arguments that do not fit a tool. The model reads the message."""


@dataclass(frozen=True, slots=True)
class Tool:
    schema: Json
    run: Callable[[Any, Json], Any]  # Takes the agent and the checked arguments.
    check: Callable[[Json], Json]  # Returns the arguments to run with, or raises ArgumentError.
    marks: Marks = field(default_factory=Marks)
    origin: str = ""  # Keeps private cache entries of same-named tools apart.

    @property
    def name(self) -> str:
        return str(self.schema["name"])


def normalized(schema: Mapping[str, Any]) -> Json:
    """The flat OpenAI shape. A tool that the provider hosts passes through unchanged."""
    if schema.get("type", "function") != "function":
        return dict(schema)
    fields = dict(schema.get("function") or schema)
    if not TOOL_NAME.fullmatch(str(fields.get("name", ""))):
        raise DeclarationError(
            f"A tool's name is 1 to 64 letters, digits, _ or -, not {fields.get('name')!r}."
        )
    given = [fields.pop(key, None) for key in ("parameters", "input_schema", "inputSchema")]
    parameters = next(filter(None, given), {"type": "object", "properties": {}})
    if not isinstance(parameters, Mapping):
        raise DeclarationError(f"The parameters of {fields['name']} must be a JSON Schema object.")
    return {"type": "function", **fields, "parameters": parameters}


def method_tool(cls: type, schema: Json) -> Tool:
    """The tool that calls the class's method of the same name, with a schema written elsewhere."""
    name = schema["name"].replace("-", "_")
    if not callable(method := getattr(cls, name, None)):
        raise DeclarationError(
            f"{cls.__name__} offers the tool {schema['name']!r} and has no such method. "
            f"Add `def {name}(self, ...)` to the class."
        )
    signature, check_schema = _signature(method), schema_check(parameters := schema["parameters"])
    lists_them_all = "properties" in parameters and not any(map(parameters.get, _MORE_PROPERTIES))

    def check(arguments: Json) -> Json:
        arguments = check_schema(arguments)
        # A parameter that the author left out of the schema is not the model's to set.
        if lists_them_all and (extra := arguments.keys() - parameters["properties"]):
            raise ArgumentError(f"there is no argument {min(extra)[:100]!r}")
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise ArgumentError(str(error)) from None
        return arguments

    return Tool(schema, _calling(name), check, marks_of(method), _origin(cls, name))


def declared_tool(cls: type, name: str) -> Tool:
    """The tool for a method that is marked `@tool`."""
    method = getattr(cls, name)
    marks = marks_of(method)
    head = {"name": name, "description": marks.summary or inspect.getdoc(method) or ""}
    if marks.parameters is None:
        parameters, check = signature_schema(method)
        schema = normalized({**head, "parameters": parameters})
        return Tool(schema, _calling(name), check, marks, _origin(cls, name))
    try:
        _signature(method).bind(**marks.parameters)
    except TypeError as error:
        raise DeclarationError(
            f"{cls.__name__}.{name} and its `parameters` disagree: {error}. Make them match."
        ) from None
    return method_tool(cls, normalized({**head, "parameters": object_schema(marks.parameters)}))


def _calling(name: str) -> Callable[[Any, Json], Any]:
    return lambda agent, arguments: getattr(agent, name)(**arguments)


def _origin(cls: type, name: str) -> str:
    owner = next(base for base in cls.__mro__ if name in vars(base))
    return f"{owner.__module__}.{owner.__qualname__}"


@functools.lru_cache(maxsize=4096)
def _signature(method: Callable[..., Any]) -> inspect.Signature:
    """Without `self`."""
    signature = inspect.signature(method, annotation_format=Format.FORWARDREF)
    return signature.replace(parameters=list(signature.parameters.values())[1:])


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, and every token is paid for."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@functools.lru_cache(maxsize=4096)
def signature_schema(method: Callable[..., Any]) -> tuple[Json, Callable[[Json], Json]]:
    """A method's parameters as JSON Schema, and a check that converts arguments to their types."""
    where = method.__qualname__
    parameters = inspect.signature(method, annotation_format=Format.FORWARDREF).parameters
    if next(iter(parameters), None) != "self":
        raise DeclarationError(f"{where} is a method. Make `self` its first parameter.")
    try:
        hints = typing.get_type_hints(method, include_extras=True)
        fields = {
            # An alias, since a parameter may be called `json`, `copy` or `schema`.
            f"field_{number}": _field(where, parameter, hints)
            for number, parameter in enumerate(list(parameters.values())[1:])
        }
        config = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        model = pydantic.create_model("Arguments", __config__=config, **fields)
        schema = model.model_json_schema(schema_generator=_Untitled)
    except (NameError, pydantic.PydanticUserError) as error:
        raise DeclarationError(
            f"{where} has a type that JSON cannot carry ({str(error).splitlines()[0]}). Use str, "
            "numbers, bool, lists, dicts, enums or pydantic models, imported in its module."
        ) from None

    def check(arguments: Json) -> Json:
        try:
            checked = model.model_validate(arguments)
        except pydantic.ValidationError as error:
            refused = {problem["loc"][0] for problem in error.errors() if problem["loc"]}
            if len(given := _without_nulls(arguments, refused)) < len(arguments):
                return check(given)
            raise ArgumentError(validation_problems(error)) from None
        return {str(info.alias): getattr(checked, key) for key, info in model.model_fields.items()}

    del schema["title"], schema["additionalProperties"]
    return schema, check


def _field(where: str, parameter: inspect.Parameter, hints: Json) -> Any:
    if parameter.kind not in _BY_KEYWORD:
        raise DeclarationError(f"{where} is called by keyword. Replace `{parameter}` with names.")
    if parameter.name not in hints:
        raise DeclarationError(f"Give {where}'s parameter a type, as in `{parameter.name}: str`.")
    hint = hints[parameter.name]
    parts = [hint, *typing.get_args(hint)] if type(None) in typing.get_args(hint) else [hint]
    notes = [n for part in parts for n in getattr(part, "__metadata__", ()) if isinstance(n, str)]
    if notes:
        hint = Annotated[hint, pydantic.Field(description=notes[0])]
    if isinstance(parameter.default, FieldInfo):
        raise DeclarationError(
            f"{where}: write `{parameter.name}: Annotated[type, Field(...)] = default`."
        )
    default = ... if parameter.default is parameter.empty else parameter.default
    return hint, pydantic.Field(default, alias=parameter.name)


def validation_problems(error: pydantic.ValidationError) -> str:
    problems = error.errors(include_url=False)[:10]
    return "; ".join(f"{'.'.join(map(str, p['loc'])) or 'value'}: {p['msg']}" for p in problems)


def _without_nulls(arguments: Json, refused: Container[object]) -> Json:
    """Models write null for an optional argument that they mean to leave out."""
    return {n: value for n, value in arguments.items() if value is not None or n not in refused}


def schema_check(parameters: Json) -> Callable[[Json], Json]:
    """A check against JSON Schema that also fills in defaults."""

    def check(arguments: Json) -> Json:
        properties, validator = parameters.get("properties", {}), _validator(dump_json(parameters))
        refused = {e.path[0] for e in validator.iter_errors(arguments) if e.path}
        given = _without_nulls(arguments, refused)
        if problems := list(validator.iter_errors(given))[:10]:
            raise ArgumentError(
                "; ".join(f"{p.json_path[2:] or 'arguments'}: {p.message[:300]}" for p in problems)
            )
        defaults = {
            n: p["default"] for n, p in properties.items() if isinstance(p, dict) and "default" in p
        }
        return defaults | given

    return check


@functools.lru_cache(maxsize=1024)
def schema_problem(schema_json: bytes) -> str | None:
    """What keeps this from being a JSON Schema, if anything does."""
    from jsonschema import SchemaError

    try:
        _validator(schema_json).check_schema(json.loads(schema_json))
    except SchemaError as error:
        return f"{error.json_path[2:]}: {error.message[:300]}"
    return None


@functools.lru_cache(maxsize=1024)
def _validator(schema_json: bytes) -> Validator:
    from jsonschema.validators import Draft202012Validator, validator_for
    from referencing import Registry

    schema = json.loads(schema_json)
    # With an empty registry, a `$ref` is never fetched from the network.
    return validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())
