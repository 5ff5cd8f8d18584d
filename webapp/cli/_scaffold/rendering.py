"""Fills in the generators' templates."""

from collections.abc import Sequence

import jinja2

from webapp.config import ASSETS

_WIDTH = 88  # Ruff's default, since the output lives in someone else's project.


def bracketed(items: Sequence[str], before: str, after: str = "", indent: int = 0) -> str:
    """`before(a, b)after`, laid out so that a formatter of any usual width leaves it alone."""
    margin = " " * indent
    if len(line := f"{margin}{before}({', '.join(items)}){after}") <= _WIDTH or not items:
        return line
    listed = "".join(f"{margin}    {item},\n" for item in items)
    return f"{margin}{before}(\n{listed}{margin}){after}"


_JINJA = jinja2.Environment(
    loader=jinja2.FileSystemLoader(ASSETS / "templates" / "generators"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_JINJA.filters["bracketed"] = bracketed


def render(template: str, /, **values: object) -> str:
    return _JINJA.get_template(f"{template}.jinja").render(values)
