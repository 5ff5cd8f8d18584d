"""The app factory. It starts no thread, loop or child: the serving process does that."""

import importlib
import pkgutil
from collections.abc import Iterator

from flask import Blueprint, Flask, request
from flask_wtf import CSRFProtect
from htmx_flask import Htmx

from webapp import web
from webapp.agentlib import configure
from webapp.agents.registry import Registry
from webapp.config import ASSETS, Settings, load_settings
from webapp.rendering.templates import install
from webapp.runtime.announcer import Announcer
from webapp.runtime.service import Runtime
from webapp.storage.engines import engine_options
from webapp.storage.shared_redis import SharedRedis
from webapp.storage.urls import checked_url
from webapp.web import responses
from webapp.web.access import SIGN_IN_LASTS, logins, require_sign_in, signed_in_user
from webapp.web.extensions import IdConverter, LazyRule, db
from webapp.web.proxy import BehindProxy
from webapp.web.request_rate import MinuteCounts, limit_request_rate
from webapp.web.sockets import Sockets


def _blueprints() -> Iterator[Blueprint]:
    """The `bp` of each module in `webapp.web`."""
    for found in pkgutil.walk_packages(web.__path__, f"{web.__name__}."):
        if blueprint := getattr(importlib.import_module(found.name), "bp", None):
            yield blueprint


def create_app(settings: Settings | None = None) -> Flask:
    settings = settings or load_settings()
    url = checked_url(settings.database())
    app = Flask("webapp", static_folder=None, template_folder=ASSETS / "templates")
    app.config.update(
        SECRET_KEY=settings.secret_key(),
        SQLALCHEMY_DATABASE_URI=url,
        SQLALCHEMY_ENGINE_OPTIONS=engine_options(url),
        SESSION_COOKIE_NAME="glassdesk",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_REFRESH_EACH_REQUEST=False,
        PERMANENT_SESSION_LIFETIME=SIGN_IN_LASTS,
        MAX_CONTENT_LENGTH=responses.MAX_REQUEST_BYTES,
        MAX_FORM_MEMORY_SIZE=responses.MAX_REQUEST_BYTES,
        WTF_CSRF_TIME_LIMIT=None,  # A chat may stay open for days.
        WTF_CSRF_SSL_STRICT=False,  # It refuses any client that sends no Referer.
    )
    app.session_interface = responses.Sessions()
    app.url_rule_class = LazyRule
    app.url_map.converters["int"] = IdConverter
    install(app.jinja_env)
    app.add_template_global(signed_in_user)
    app.context_processor(lambda: {"root": request.script_root})

    db.init_app(app)
    logins.init_app(app, add_context_processor=False)
    Htmx(app)
    shared = SharedRedis(settings.redis_url) if settings.redis_url else None
    app.extensions["sockets"] = sockets = Sockets(app, settings, shared)
    app.wsgi_app = BehindProxy(sockets, settings)  # type: ignore[method-assign]
    announcer = Announcer(lambda name, payload, room: sockets.server.emit(name, payload, room))
    announcer.root = settings.root()
    with app.app_context():
        configure(settings=settings, engine=db.engine, broadcast=announcer.tool_status)
    runtime = Runtime(settings, Registry(settings.agents), announcer, shared)
    runtime.load_sockets = lambda: sockets.server
    app.extensions["runtime"] = runtime

    app.before_request(runtime.start)
    app.extensions["request_counts"] = MinuteCounts(shared)
    app.before_request(limit_request_rate)
    app.before_request(require_sign_in)
    CSRFProtect(app)
    for blueprint in dict.fromkeys(_blueprints()):
        app.register_blueprint(blueprint)
    return app
