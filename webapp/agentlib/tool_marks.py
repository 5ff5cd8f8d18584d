"""Decorators for tools. Each only marks the function, so they stack in any order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, overload

from webapp.agentlib.errors import DeclarationError
from webapp.providers.exchange import Json

ToolResult = Mapping[str, Any] | Sequence[Any] | str | float | None
Description = str | Callable[[Json], str]

_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_UNSET: Any = object()
_DEFAULT_DESCRIPTIONS = {
    "navigate": ("url", "Opening {}...", "Opening the page..."),
    "search": ("query", "Searching for {}...", "Searching..."),
    "extract_text": ("url", "Extracting text from {}...", "Extracting text..."),
    "read_file": ("path", "Reading {}...", "Reading the file..."),
}


@dataclass(frozen=True, slots=True)
class Parameter:
    schema: Json
    required: bool


@dataclass(frozen=True, slots=True)
class CacheRule:
    ttl: float | None = None
    shared: bool = False


@dataclass(frozen=True, slots=True)
class Marks:
    is_tool: bool = False
    summary: str | None = None  # What the model reads, in place of the docstring.
    parameters: Mapping[str, Parameter] | None = None
    approval: bool = False
    timeout: float | None = None
    described: bool = False
    description: Description | None = None  # What a person reads while it runs.
    cache: CacheRule | None = None

    def over(self, inherited: Marks) -> Marks:
        """These marks, with the inherited ones wherever they say nothing."""
        if self.is_tool:
            return self
        own = {f.name: value for f in fields(self) if (value := getattr(self, f.name))}
        return replace(inherited, **own)

    def describe(self, name: str, arguments: Json) -> str | None:
        if not self.described:
            return None
        if callable(self.description):
            return str(self.description(arguments))
        return self.description or default_description(name, arguments)


def default_description(name: str, arguments: Json) -> str:
    key, tailored, plain = _DEFAULT_DESCRIPTIONS.get(name, ("", "", ""))
    if value := arguments.get(key):
        return tailored.format(value)
    return plain or f"Running {name.replace('_', ' ')}..."


def marks_of(function: object) -> Marks:
    marks = getattr(function, "__tool_marks__", None)
    return marks if isinstance(marks, Marks) else Marks()


def _marking[F: Callable[..., Any]](**changes: Any) -> Callable[[F], F]:
    def mark(function: F) -> F:
        vars(function)["__tool_marks__"] = replace(marks_of(function), **changes)
        return function

    return mark


def check_seconds(name: str, seconds: object) -> None:
    if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
        raise DeclarationError(f"{name} is a number of seconds above zero, not {seconds!r}.")


@overload
def tool[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def tool[F: Callable[..., Any]](
    *,
    description: str | None = None,
    parameters: Mapping[str, Parameter] | None = None,
    approval: bool = False,
    timeout: float | None = None,
) -> Callable[[F], F]: ...
def tool[F: Callable[..., Any]](
    function: F | None = None,
    /,
    *,
    description: str | None = None,
    parameters: Mapping[str, Parameter] | None = None,
    approval: bool = False,
    timeout: float | None = None,
) -> F | Callable[[F], F]:
    """Offer a method to the model. Its signature is the schema, unless `parameters` is given."""
    if function is not None and not callable(function):
        raise DeclarationError("A tool is a plain method. Write `@tool`, with no name.")
    if not all(isinstance(value, Parameter) for value in (parameters or {}).values()):
        raise DeclarationError('Write each of a tool\'s parameters as `parameter("string", ...)`.')
    check_seconds("A tool's timeout", timeout)
    mark: Callable[[F], F] = _marking(
        is_tool=True, summary=description, parameters=parameters, approval=approval, timeout=timeout
    )
    return mark(function) if function else mark


def tool_description[F: Callable[..., Any]](
    description: Description | None = None,
) -> Callable[[F], F]:
    """Announce each call with this text, with a function of its arguments, or with a default."""
    if "self" in getattr(getattr(description, "__code__", None), "co_varnames", ())[:1]:
        raise DeclarationError("Write `@tool_description()`, with the brackets, for a default.")
    return _marking(described=True, description=description)


@overload
def cached[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def cached[F: Callable[..., Any]](
    *, ttl: float | None = None, shared: bool = False
) -> Callable[[F], F]: ...
def cached[F: Callable[..., Any]](
    function: F | None = None, /, *, ttl: float | None = None, shared: bool = False
) -> F | Callable[[F], F]:
    """Replay results for `ttl` seconds: to the same user, or to anyone if `shared`."""
    if function is not None and not callable(function):
        raise DeclarationError(f"Name the seconds: write `@cached(ttl={function!r})`.")
    check_seconds("ttl", ttl)
    mark: Callable[[F], F] = _marking(cache=CacheRule(ttl, shared))
    return mark(function) if function else mark


def parameter(
    type: str = "string",
    *,
    required: bool = False,
    description: str | None = None,
    enum: Sequence[object] | None = None,
    items: Json | Parameter | None = None,
    properties: Mapping[str, Json | Parameter] | None = None,
    default: object = _UNSET,
) -> Parameter:
    if type not in _TYPES:
        raise DeclarationError(f"A parameter's type is one of {', '.join(_TYPES)}, not {type!r}.")
    schema: Json = {"type": type}
    if description is not None:
        schema["description"] = description
    if enum is not None:
        schema["enum"] = list(enum)
    if items is not None or type == "array":  # OpenAI refuses an array without `items`.
        schema["items"] = items.schema if isinstance(items, Parameter) else items or {}
    if properties is not None:
        schema |= object_schema(properties)
    if default is not _UNSET:
        schema["default"] = default
    return Parameter(schema, required)


def object_schema(properties: Mapping[str, Json | Parameter]) -> Json:
    return {
        "type": "object",
        "properties": {
            name: value.schema if isinstance(value, Parameter) else value
            for name, value in properties.items()
        },
        "required": [n for n, p in properties.items() if isinstance(p, Parameter) and p.required],
    }
