"""Checks an agent class's settings when it is defined."""

import difflib
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from webapp.agentlib.errors import DeclarationError
from webapp.agentlib.instructions import Template
from webapp.providers.catalog import qualified
from webapp.providers.presets import LOCAL, PRESETS

SLUG = re.compile(r"[^\W_][\w-]{0,99}")
_MODEL = f"a name such as 'openai/gpt-5', with one of {', '.join([*PRESETS, LOCAL.name])}"


def is_model_name(value: object) -> bool:
    provider, _, model = qualified(value).partition("/") if isinstance(value, str) else ("", "", "")
    return bool(model) and provider.lower() in (*PRESETS, LOCAL.name)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _between(low: float, high: float) -> Callable[[Any], bool]:
    return lambda value: _is_number(value) and low <= value <= high


def _count(value: object) -> bool:
    return _is_number(value) and isinstance(value, int) and value > 0


def _list_of(check: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list | tuple) and all(map(check, value))


def _text(value: object) -> bool:
    return isinstance(value, str)


# Each setting's check, whether it may be None, and what to write.
_RULES: dict[str, tuple[Callable[[Any], object], bool, str]] = {
    "model": (is_model_name, True, _MODEL),
    "fallback_models": (_list_of(is_model_name), False, f"a list, each {_MODEL}"),
    "instructions": (_text, False, "a string, or template(...) to fill it in for each turn"),
    "temperature": (_between(0, 2), True, "a number from 0 to 2"),
    "top_p": (_between(0, 1), True, "a number from 0 to 1"),
    "max_tokens": (_count, True, "a whole number above zero"),
    "stop_sequences": (_list_of(_text), False, "a list of strings"),
    "max_steps": (_count, False, "a whole number above zero"),
    "max_cost_per_turn": (_between(0, 1e9), True, "dollars, as in Decimal('0.50')"),
    "tool_timeout": (_between(0.001, 1e6), False, "a number of seconds"),
    "slug": (lambda v: _text(v) and SLUG.fullmatch(v), False, "letters, digits and hyphens"),
}


def rule_for(setting: str) -> tuple[Callable[[Any], object], str]:
    """Its check, and what to write."""
    is_valid, _, wanted = _RULES[setting]
    return is_valid, wanted


def check_settings(cls: Any, fields: list[str]) -> None:
    for name, (is_valid, optional, wanted) in _RULES.items():
        value = getattr(cls, name)
        if not ((optional and value is None) or is_valid(value)):
            raise DeclarationError(f"{cls.__name__}.{name} is {value!r}. Make it {wanted}.")
    for name, value in vars(cls).items():
        if name.startswith("_") or name in _RULES or name in fields or hasattr(value, "__get__"):
            continue
        if meant := difflib.get_close_matches(name, _RULES, n=1, cutoff=0.92):
            raise DeclarationError(f"{cls.__name__}.{name} is no setting. Write `{meant[0]}`.")
    if isinstance(cls.instructions, Template):
        cls.instructions.check(cls.__name__, fields)
