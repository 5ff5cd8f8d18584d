"""The Jinja set-up that pages and pushed partials share."""

from collections.abc import Callable

import jinja2
from markupsafe import Markup

from webapp.config import ASSETS
from webapp.rendering import formats
from webapp.rendering.markdown import as_typed, markdown

_FILTERS: tuple[Callable[..., str], ...] = (
    *(formats.money, formats.exact_money, formats.spending, formats.number, formats.plural),
    *(formats.duration, formats.file_size, formats.pretty, formats.unmasked, formats.error_words),
    *(markdown, as_typed),
)


def icon(name: str) -> Markup:
    """One of the symbols in `templates/_icons.html`."""
    return Markup(f'<svg class="icon" aria-hidden="true"><use href="#i-{name}"/></svg>')


def install(environment: jinja2.Environment) -> jinja2.Environment:
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.globals["icon"] = icon
    environment.filters |= {function.__name__: function for function in _FILTERS}
    return environment


partials = install(
    jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS / "templates"), autoescape=True, auto_reload=False
    )
)
