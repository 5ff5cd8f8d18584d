"""What a case asks of a turn, and whether an outcome meets it."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_serializer, model_validator

from webapp.agentlib.patterns import checked_schema, compiled, misfit
from webapp.evals.outcomes import Outcome
from webapp.evals.recordings import Part, Text, same, with_defaults
from webapp.providers.exchange import Json
from webapp.providers.text import is_shallow
from webapp.storage.columns import to_nano
from webapp.storage.money import money

KINDS = {
    "contains": "Contains",
    "not_contains": "Does not contain",
    "matches": "Matches",
    "calls": "Calls the tool",
    "schema": "Fits the schema",
    "cost_under": "Costs under",
    "rubric": "Meets the rubric",
}
MAX_CHECK = 20_000
_FENCED = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)


def _dollars(value: object) -> object:
    text = str(value).strip().removeprefix("$").strip()
    if not re.fullmatch(r"(\d{1,9}|\d{0,9}\.\d{1,20})(e-\d\d?)?", text, re.IGNORECASE | re.ASCII):
        raise ValueError(f"{text[:40]!r} is not an amount. Write dollars with a point, as in 0.05.")
    if not to_nano(Decimal(text)):
        raise ValueError("No turn costs less than nothing. Give a limit above zero.")
    return Decimal(text)


@dataclass(frozen=True, slots=True)
class Verdict:
    passed: bool | None  # None if it could not be told.
    reason: str = ""
    judged_by: str | None = None  # Set when a model gave the label.


class Check(Part):
    """It has one key of `KINDS`, and `calls` may have `arguments` beside it."""

    contains: Text | None = None
    not_contains: Text | None = None
    matches: Text | None = None
    calls: Text | None = None
    arguments: Json = {}
    fits: Json | None = Field(None, alias="schema")
    cost_under: Annotated[Decimal | None, BeforeValidator(_dollars)] = None
    rubric: Text | None = None

    @field_serializer("cost_under")
    def _as_number(self, limit: Decimal | None) -> float | None:
        return None if limit is None else float(limit)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if sum(key in KINDS for key in self.stored()) != 1:
            raise ValueError(f"A check is one of {', '.join(KINDS)}. Begin each with `-`.")
        if self.arguments and not self.calls:
            raise ValueError("Only `calls` takes arguments.")
        if not self.typed.strip() or self.fits == {}:
            raise ValueError(f"This `{self.kind}` is empty, so it would check nothing.")
        if len(self.typed) > MAX_CHECK:
            raise ValueError(f"A check has at most {MAX_CHECK:,} characters.")
        if self.calls and not re.fullmatch(r"[\w-]+", self.calls):
            raise ValueError("Give `calls` the tool's name alone, and put `arguments` beside it.")
        if self.matches:
            compiled(self.matches)
        if self.fits:
            checked_schema(self.fits)
        return self

    @property
    def kind(self) -> str:
        return next(key for key in self.stored() if key in KINDS)

    @property
    def typed(self) -> str:
        """Its value as one piece of text, for a form."""
        if self.calls:
            return f"{self.calls} {_written(self.arguments)}" if self.arguments else self.calls
        if self.cost_under is not None:
            return f"${self.cost_under:f}"
        return str(self.stored()[self.kind]) if self.fits is None else _written(self.fits)

    def __str__(self) -> str:
        return f"{KINDS[self.kind]} {self.typed}"

    def verdict(
        self, outcome: Outcome, tools: Sequence[Json], judge: Callable[[str], Verdict]
    ) -> Verdict:
        if self.rubric:
            return judge(self.rubric)
        try:
            problem = self._problem(outcome, tools)
        except ValueError as error:
            return Verdict(None, str(error))
        return Verdict(problem is None, problem or "")

    def _problem(self, outcome: Outcome, tools: Sequence[Json]) -> str | None:
        text = outcome.text
        if self.contains:
            return None if _folded(self.contains) in _folded(text) else "The reply lacks it."
        if self.not_contains:
            return "The reply has it." if _folded(self.not_contains) in _folded(text) else None
        if self.matches:
            found = compiled(self.matches).search(text.strip())
            return None if found else "Nothing in the reply matches."
        if self.calls:
            return self._wrong_calls(outcome, tools)
        if self.fits:
            return _misfit(self.fits, text.strip())
        if outcome.unpriced_count:
            raise ValueError(f"{outcome.model} has no price, so the cost is unknown.")
        under = outcome.cost_nano < to_nano(self.cost_under or Decimal(0))
        return None if under else f"It cost {money(outcome.cost_nano)}."

    def _wrong_calls(self, outcome: Outcome, tools: Sequence[Json]) -> str | None:
        """Arguments that the check does not name may be anything."""
        if (schema := next((t for t in tools if t.get("name") == self.calls), None)) is None:
            return "This version has no such tool."
        made = [c.arguments for c in outcome.calls if c.tool == self.calls]
        for given in (with_defaults(a, schema) for a in made if a is not None):
            if all(same(given.get(name), value) for name, value in self.arguments.items()):
                return None
        return f"It was called with {_written(made[0])[:300]}." if made else "It was not called."


def typed_check(kind: str, text: str) -> Json:
    """The reverse of `Check.typed`. Raises `ValueError`."""
    if kind == "calls":
        name, brace, rest = text.partition("{")
        return {"calls": name.strip(), "arguments": _object(brace + rest) if brace else {}}
    return {kind: _object(text) if kind == "schema" else text}


def _object(text: str) -> Any:
    try:
        value = _strict_json(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f'Write this as JSON, as in {{"name": "value"}} ({error}).') from None
    if not (isinstance(value, dict) and is_shallow(value)):
        raise ValueError('Write this as one JSON object, as in {"name": "value"}.')
    return value


def _strict_json(text: str) -> Any:
    def refuse(word: str) -> None:
        raise ValueError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)


def _written(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _misfit(schema: Json, text: str) -> str | None:
    fenced = _FENCED.fullmatch(text)
    try:
        value = _strict_json(fenced[1] if fenced else text)
    except ValueError, RecursionError:
        return "The reply is not JSON."
    return misfit(checked_schema(schema), value)
