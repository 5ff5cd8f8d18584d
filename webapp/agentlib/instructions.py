"""Instructions that are filled in for each turn, and yet count as one version."""

import functools
from collections.abc import Collection, Mapping
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import SandboxedEnvironment

from webapp.agentlib.errors import DeclarationError
from webapp.storage.columns import now

_JINJA = SandboxedEnvironment(undefined=jinja2.StrictUndefined, trim_blocks=True)


class Template(str):
    """The text is the template. A subclass may bring another template language."""

    def render(self, fields: Mapping[str, Any]) -> str:
        return _compiled(str(self)).render({"today": now().date(), **fields})

    def check(self, agent: str, fields: Collection[str]) -> None:
        """Raise `DeclarationError` if this cannot be filled in from these fields."""


class _JinjaTemplate(Template):
    def check(self, agent: str, fields: Collection[str]) -> None:
        used = meta.find_undeclared_variables(_JINJA.parse(str(self)))
        if unknown := sorted(used - {"today", *fields}):
            raise DeclarationError(
                f"{agent}.instructions uses {unknown[0]!r}, which is not a field. "
                f"Add `{unknown[0]}: str` to the class."
            )


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> jinja2.Template:
    return _JINJA.from_string(source)


def template(source: str) -> Template:
    """Jinja instructions, which see the agent's fields and `today`, the date in UTC."""
    try:
        _compiled(source)
    except jinja2.TemplateSyntaxError as error:
        raise DeclarationError(
            f"Line {error.lineno} of the instructions is not valid Jinja: {error.message}."
        ) from None
    return _JinjaTemplate(source)
