"""Regular expressions and JSON Schemas that anyone may type, and that cannot hang the server."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from webapp.agentlib.tool_schemas import schema_problem
from webapp.providers.exchange import Json
from webapp.providers.text import dump_json

MAX_PATTERN = 2000
MAX_SCHEMA_STEPS = 100_000
_DATA = ("const", "default", "enum", "examples")
_BY_NAME = ("properties", "$defs", "definitions", "dependentSchemas")
# For these the validator turns to Python's `re`, or to steps that we cannot count.
_UNBOUNDED = (
    *("patternProperties", "unevaluatedProperties", "unevaluatedItems"),
    *("$schema", "$id", "$dynamicRef"),
)
_OWN_DEFINITION = re.compile(r"#(/(\$defs|definitions)/[^/%]+)?")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|.)")


def _as_re2(escape: re.Match[str]) -> str:
    """JSON Schema's patterns are JavaScript's, which name a character in another way."""
    return f"\\x{{{escape[1]}}}" if escape[1] else escape[0]


def compiled(pattern: str) -> Any:
    """RE2 takes time in step with the text, whatever the pattern."""
    import re2

    if len(pattern) > MAX_PATTERN:
        raise ValueError(f"A pattern has at most {MAX_PATTERN:,} characters.")
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        return re2.compile(_ESCAPE.sub(_as_re2, pattern), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")[:200]
        raise ValueError(
            f"This pattern cannot be used ({cause}). Patterns are in RE2's syntax, which has no "
            "look-around and no back-references."
        ) from None


def checked_schema(schema: Json) -> Json:
    """The schema, as draft 2020-12. Raises `ValueError` if it cannot be used."""
    schema = {key: value for key, value in schema.items() if key not in ("$schema", "$id")}
    _check_keywords(schema)
    if problem := schema_problem(dump_json(schema)):
        raise ValueError(f"This is not a JSON Schema ({problem}).")
    return schema


def _check_keywords(schema: Any) -> None:
    if isinstance(schema, list):
        for item in schema:
            _check_keywords(item)
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key in _UNBOUNDED:
            raise ValueError(f"A check's schema cannot use {key}. Write it another way.")
        if key == "$ref" and not _OWN_DEFINITION.fullmatch(str(value)):
            raise ValueError("A $ref in a check is # or #/$defs/NAME.")
        if key == "pattern" and isinstance(value, str):
            compiled(value)
        elif key in _BY_NAME and isinstance(value, dict):
            _check_keywords(list(value.values()))
        elif key not in _DATA:
            _check_keywords(value)


def misfit(schema: Json, value: Any) -> str | None:
    """The first way in which a value does not fit. Raises `ValueError` if that cannot be told."""
    from jsonschema import Draft202012Validator, ValidationError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    steps = 0

    def pattern(_: Any, wanted: str, text: Any, __: Json) -> Iterator[ValidationError]:
        if isinstance(text, str) and not compiled(wanted).search(text):
            yield ValidationError(f"{text[:100]!r} does not match {wanted!r}")

    def counted(keyword: Callable[..., Any]) -> Callable[..., Any]:
        def apply(*arguments: Any) -> Any:
            nonlocal steps
            if (steps := steps + 1) > MAX_SCHEMA_STEPS:  # References can multiply without end.
                raise ValueError("The schema takes too many steps to apply. Simplify it.")
            return keyword(*arguments)

        return apply

    keywords: Json = {**Draft202012Validator.VALIDATORS, "pattern": pattern}
    extend: Any = validators.extend
    bounded = extend(Draft202012Validator, {n: counted(k) for n, k in keywords.items()})
    try:
        found = next(bounded(schema, registry=Registry()).iter_errors(value), None)
    except RecursionError, Unresolvable:
        raise ValueError("A $ref in the schema leads nowhere, or back to itself.") from None
    return found and f"{found.json_path}: {found.message[:300]}"
