"""What the views share. `create_app` binds these to an app."""

import functools
from collections.abc import Callable
from typing import Any, cast

import htmx_flask
from flask import current_app, make_response, redirect, request
from flask_sqlalchemy import SQLAlchemy
from werkzeug import Response
from werkzeug.routing import IntegerConverter, Map, Rule

from webapp.runtime.service import Runtime
from webapp.storage import Base
from webapp.storage.columns import MAX_ID

db = SQLAlchemy(model_class=Base, session_options={"expire_on_commit": False})


def runtime() -> Runtime:
    return cast("Runtime", current_app.extensions["runtime"])


def is_htmx() -> bool:
    return bool(htmx_flask.request.htmx)


def go_to(url: str) -> Response:
    """Send the whole page elsewhere, whether a form or HTMX asked."""
    if is_htmx():
        return make_response("", 200, {"HX-Redirect": url})
    return redirect(url, 303)


def id_in(name: str) -> int | None:
    """A parameter that can be a row's id, or `None`."""
    value = request.values.get(name, type=int)
    return value if value and 0 < value <= MAX_ID else None


class LazyRule(Rule):
    """Compiles its URL builder when first used. All of them take a twentieth of the start-up."""

    def _compile_builder(self, append_unknown: bool = True) -> Callable[..., tuple[str, str]]:
        compiled = functools.cache(functools.partial(super()._compile_builder, append_unknown))

        def build(rule: Rule, /, **values: Any) -> tuple[str, str]:
            return compiled()(rule, **values)

        return build


class IdConverter(IntegerConverter):
    """A number too large for the database is simply not found."""

    def __init__(self, url_map: Map) -> None:
        super().__init__(url_map, max=MAX_ID)
