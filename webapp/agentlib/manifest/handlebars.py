"""Handlebars instructions, filled in within a limit."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

from dotpromptz_handlebars import Handlebars, HelperOptions

from webapp.agentlib.errors import TurnError
from webapp.agentlib.instructions import Template
from webapp.agentlib.json_values import jsonable
from webapp.agentlib.manifest.errors import BODY, Fault
from webapp.agentlib.manifest.handlebars_tags import ROLES, Scan
from webapp.providers.text import clean
from webapp.storage import Record, User
from webapp.storage.columns import now

MAX_RENDERED = 10_000_000


def _spend(characters: int, options: HelperOptions) -> None:
    # The key has a dot in it, so that no tag can name it.
    left = options.data["characters.left"]
    left[0] -= characters
    if left[0] < 0:
        raise TurnError(
            f"The instructions come to more than {MAX_RENDERED:,} characters once they are "
            "filled in. Give the agent smaller inputs."
        )


def _show(arguments: list[Any], options: HelperOptions) -> str:
    """As Handlebars prints a value, but a mapping is JSON and not `[object Object]`."""
    text = clean(_as_text(arguments[0]))
    _spend(len(text), options)
    return text


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_as_text, value))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else value if isinstance(value, str) else _as_json(value)


def _as_json(value: object, indent: int | None = None) -> str:
    separators = None if indent else (",", ":")
    return json.dumps(value, ensure_ascii=False, indent=indent, separators=separators)


def _repeat(arguments: list[Any], options: HelperOptions) -> Any:
    items, length = arguments
    _spend(len(items) * length if isinstance(items, list | dict) else 0, options)
    return items


def _lookup(arguments: list[Any], _: HelperOptions) -> Any:
    held, key = arguments
    items = dict(enumerate(held)) if isinstance(held, list) else held
    return items.get(key) if isinstance(items, dict) and isinstance(key, str | int) else None


_ENGINE = Handlebars(escape_html=False)
_IMPLEMENTED: dict[str, Callable[[list[Any], HelperOptions], Any]] = {
    "show": _show,
    "repeat": _repeat,
    "lookup": _lookup,
    "json": lambda values, options: _as_json(values[0], options.hash.get("indent") or None),
    "role": lambda values, _: f"\0{values[0]}\0",  # No input can forge this: `_show` drops NULs.
    "section": lambda *_: "",
    "ifEquals": lambda values, block: block.fn() if values[0] == values[1] else block.inverse(),
    "unlessEquals": lambda values, block: block.inverse() if values[0] == values[1] else block.fn(),
}
for _name, _helper in _IMPLEMENTED.items():
    _ENGINE.register_helper(_name, _helper)


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> tuple[Callable[..., str], dict[str, int]]:
    (scan := Scan(source)).run()
    try:
        return _ENGINE.compile("".join(scan.pieces)), scan.names
    except ValueError as error:
        raise Fault((BODY,), f"The instructions are not valid Handlebars: {error}.") from None


def variables(source: str) -> Mapping[str, int]:
    """Each input that the instructions use, and where. Raises `Fault` if they are not sound."""
    return {name: at for name, at in _compiled(source)[1].items() if name != "this"}


def plain(value: object) -> Any:
    """A field as data. Of a user there is only the id and the name, so never a password's hash."""
    if isinstance(value, User):
        return {"id": value.id, "name": value.name}
    if isinstance(value, Record):
        return jsonable({c.key: getattr(value, c.key, None) for c in value.__table__.columns})
    return jsonable(value)


class HandlebarsTemplate(Template):
    """`fields` maps each input to the field that holds it."""

    fields: Mapping[str, str] = {}

    def render(self, fields: Mapping[str, Any]) -> str:
        return joined(self.parts(fields))

    def parts(self, fields: Mapping[str, Any]) -> list[tuple[str, str]]:
        """Each stretch of text with the role that it was given, or with "" before any role."""
        fill, used = _compiled(str(self))
        values = {"today": now().date(), **fields}
        values |= {name: fields.get(held) for name, held in self.fields.items()}
        wanted = {*used, *self.fields} if "this" in used else used
        data = {name: plain(value) for name, value in values.items() if name in wanted}
        text = fill(data, data={"characters.left": [MAX_RENDERED]})
        pieces = ["", *text.split("\0")]
        parts = zip(pieces[::2], map(str.strip, pieces[1::2]), strict=True)
        return [(role, text) for role, text in parts if text]


def joined(parts: list[tuple[str, str]]) -> str:
    """Parts that a user or the model speaks stay in the instructions, as labelled examples."""
    return "\n\n".join(ROLES.get(role, "") + text for role, text in parts)
