"""Concerns: the library's mixins, as a manifest names them."""

import re
from collections.abc import Callable
from typing import Any

from webapp.agentlib.context import HasContext
from webapp.agentlib.manifest.errors import Fault, Key, shown, wrong
from webapp.agentlib.memory import HasMemory
from webapp.agentlib.reasons import HasReasons
from webapp.agentlib.tools import HasTools
from webapp.agentlib.updates import StreamsToolUpdates
from webapp.providers.exchange import Json
from webapp.storage.base import snake_case

_Rule = tuple[Callable[[Any], object], str]


def _is_name(value: object) -> object:
    return isinstance(value, str) and re.fullmatch(r"[a-z][a-z0-9_]{0,99}", value)


_SWITCH: _Rule = (lambda value: isinstance(value, bool), "true or false")
MIXINS: dict[str, type] = {
    "has_context": HasContext,
    "has_memory": HasMemory,
    "has_reasons": HasReasons,
    "streams_tool_updates": StreamsToolUpdates,
    "has_tools": HasTools,
}
_OPTIONS: dict[str, dict[str, _Rule]] = {
    "has_context": {
        "name": (_is_name, "a name such as conversation"),
        "contextual": (
            lambda v: v is None or v is False or _is_name(v),
            "a field's name, or false",
        ),
        "auto_save": _SWITCH,
    },
    "has_memory": {"scope": (lambda value: isinstance(value, str) and value, "text")},
    "has_reasons": {
        "auto_capture": _SWITCH,
        "persist": _SWITCH,
        "redact_on_persist": _SWITCH,
        "budget_tokens": (lambda v: type(v) is int and v > 0, "a whole number above zero"),
    },
}


def read_concern(value: Any, key: Key) -> Json:
    """`name` or `name: {options}`, as the second."""
    if isinstance(value, str):
        value = {value: None}
    if not isinstance(value, dict) or len(value) != 1:
        raise wrong(key, value, "one concern, with its options indented under it")
    [(written, options)] = value.items()
    if (name := snake_case(written)) not in MIXINS:
        raise Fault(key, f"There is no concern {shown(written)}. Use {', '.join(MIXINS)}.")
    if options is None or options is True:
        options = {}
    if name == "has_tools" and options:
        raise Fault(key, "A manifest reads no tool templates. Write each tool under `tools`.")
    if not isinstance(options, dict):
        raise wrong((*key, written), options, "options such as {contextual: user}, or nothing")
    rules = _OPTIONS.get(name, {})
    for option, setting in options.items():
        at = (*key, written, option)
        if option not in rules:
            fix = f"Use {', '.join(rules)}" if rules else "Remove it"
            raise Fault(at, f"{name} has no option {shown(option)}. {fix}.")
        if not rules[option][0](setting):
            raise wrong(at, setting, rules[option][1])
    return {name: options}
