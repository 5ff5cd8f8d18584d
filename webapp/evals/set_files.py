"""A test set as a YAML file that people edit by hand. JSON is YAML too."""

import difflib
import json
import math
import re
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationError
from pydantic_core import ErrorDetails

from webapp.agentlib.manifest.errors import Fault, Key, ManifestError, Origin, dotted, shown
from webapp.agentlib.manifest.limits import MAX_DEPTH, decoded
from webapp.agentlib.manifest.yaml_text import read_yaml, write_yaml
from webapp.evals.checks import Check
from webapp.evals.errors import EvalError
from webapp.evals.recordings import Earlier, Part, Text, ToolResult
from webapp.evals.sets import MAX_CASES, MAX_SET_BYTES, Case, Name, checked_slug
from webapp.providers.text import clean

MAX_FILE_BYTES = 3 * MAX_SET_BYTES
MAX_VALUES = 1_000_000
_PROBLEMS_SHOWN = 10
_ESCAPE = re.compile(r"(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\.", re.IGNORECASE)
_FIRST = ("name", "known_failure", "history", "question", "checks")
_WANTED = {
    "string_type": "text. Put it in quotes",
    "list_type": "a list, with `-` before each item",
    "dict_type": "a mapping, as in {name: value}",
    "model_type": "a mapping, as in `name: value`",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "string_pattern_mismatch": "a URL that begins with data:image/",
}


class SetFile(Part):
    name: Name | None = None
    agent: Annotated[Text, AfterValidator(checked_slug)]
    cases: list[Case]


_HOLDS: dict[object, type[Part]] = {
    "cases": Case,
    "checks": Check,
    "history": Earlier,
    "calls": ToolResult,
    "tool_results": ToolResult,
}


def read_set(data: bytes, file_name: str) -> SetFile:
    """Raises `EvalError`, with the line of each mistake."""
    origin = Origin()
    try:
        with origin.reporting():
            text = decoded(data, "The file", most=MAX_FILE_BYTES).replace("\r\n", "\n")
        if text.lstrip().startswith("{"):
            text = _ESCAPE.sub(lambda found: _whole(found[0]) if found[1] else found[0], text)
        content, lines = read_yaml(text, 1, origin, MAX_VALUES)
        origin = Origin(None, lines)
        with origin.reporting():
            _check_shape(content)
        try:
            return SetFile.model_validate(content)
        except ValidationError as error:
            errors = error.errors(include_url=False)[:_PROBLEMS_SHOWN]
            raise origin.error(*map(_fault, errors)) from None
    except ManifestError as error:
        message = str(error).replace("A manifest may", "A test set may")
        raise EvalError(f"{file_name} cannot be read.\n{message}") from None


def _whole(pair: str) -> str:
    """JSON may write an emoji as two halves, which is the one thing in it that YAML refuses."""
    return str(json.loads(f'"{pair}"'))


def _check_shape(content: Any) -> None:
    """Each use of an alias is counted, so a small file cannot stand for a vast one."""
    if not isinstance(content, dict):
        raise Fault((), "A test set is a mapping with `agent` and a list of `cases`.")
    if isinstance(cases := content.get("cases"), list) and len(cases) > MAX_CASES:
        raise Fault(("cases",), f"A set holds at most {MAX_CASES:,} cases. Split it.")
    waiting: list[tuple[Key, Any]] = [((), content)]
    values = size = 0
    while waiting:
        key, value = waiting.pop()
        if len(key) > MAX_DEPTH:
            raise Fault(key, f"A test set may nest {MAX_DEPTH} levels deep at most.")
        if isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += [((*key, name), member) for name, member in members]
            values += len(value)
            size += sum(map(len, value)) if isinstance(value, dict) else 0
        elif isinstance(value, str):
            size += len(value)
            if clean(value) != value:
                raise Fault(key, f"{dotted(key)} holds a NUL or half of a character. Remove it.")
        elif isinstance(value, float) and not math.isfinite(value):
            raise Fault(key, f"{dotted(key)} is too large a number. Put it in quotes.")
        if values > MAX_VALUES or size > MAX_SET_BYTES:
            most = f"{MAX_SET_BYTES // 2**20} MB and {MAX_VALUES:,} values"
            raise Fault((), f"A set holds at most {most}, counting each use of an alias.")


def _fault(error: ErrorDetails) -> Fault:
    key, kind = error["loc"], error["type"]
    if kind == "missing":
        return Fault(key, f"{dotted(key)} is missing. Add it.")
    if kind == "extra_forbidden":
        part = _HOLDS.get(key[-3], SetFile) if len(key) > 2 else SetFile
        known = [field.alias or name for name, field in part.model_fields.items()]
        meant = difflib.get_close_matches(str(key[-1]).lower(), known, n=1)
        fix = f"Write `{meant[0]}`." if meant else f"The keys here are {', '.join(known)}."
        return Fault(key, f"{shown(key[-1])} is not a key. {fix}")
    if kind in _WANTED:
        return Fault(key, f"{dotted(key)} is {shown(error['input'])}. Make it {_WANTED[kind]}.")
    return Fault(key, error["msg"].removeprefix("Value error, "))


def write_set(name: str, agent: str, cases: Sequence[Case]) -> str:
    written = [case.stored() for case in cases]
    ordered = [{key: case[key] for key in _FIRST if key in case} | case for case in written]
    return write_yaml({"name": name, "agent": agent, "cases": ordered})
