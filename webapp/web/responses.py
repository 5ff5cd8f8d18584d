"""What every response has in common: its headers, its cookie, and how an error looks."""

import logging
from contextlib import suppress

from flask import Blueprint, Flask, Response, make_response, render_template, request
from flask.sessions import SecureCookieSessionInterface
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import CSRFError
from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as NoFreeConnection
from werkzeug.exceptions import HTTPException

from webapp.runtime.queueing import Refused
from webapp.storage.database import database
from webapp.web.access import public
from webapp.web.extensions import is_htmx

log = logging.getLogger(__name__)
bp = Blueprint("responses", __name__)
MAX_REQUEST_BYTES = 32 * 2**20
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_EXPLANATIONS = {
    401: "You are signed out. Sign in again, then retry.",
    403: "Only an admin can do this.",
    404: "There is nothing here. It may have been deleted, or belong to someone else.",
    413: "That is more than the {} MB that one request may hold.",
    500: "Something went wrong on the server. Its log has the details.",
}


class Sessions(SecureCookieSessionInterface):
    def get_cookie_secure(self, app: Flask) -> bool:
        """Secure over HTTPS. Over plain HTTP a browser would drop such a cookie."""
        return request.is_secure

    def get_cookie_path(self, app: Flask) -> str:
        """Other apps on the same host are not sent it."""
        return request.script_root or "/"


@bp.after_app_request
def _add_headers(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _problem(status: int, message: str) -> Response:
    if is_htmx():
        return make_response(message, status, {"Content-Type": "text/plain; charset=utf-8"})
    # Without scripts the typed text is gone from the page, so hand it back.
    draft = request.form.get("message") if "form" in vars(request) else None
    page = render_template("error.html", status=status, message=message, draft=draft)
    return make_response(page, status)


@bp.app_errorhandler(HTTPException)
def _http_error(error: HTTPException) -> Response:
    status, message = error.code or 500, error.description or ""
    if isinstance(error, CSRFError):
        message = "This page is out of date. Reload it and try again."
    elif message == type(error).description:
        message = _EXPLANATIONS.get(status, message)
        if status == 413:
            message = message.format((request.max_content_length or 0) // 2**20)
    response = _problem(status, message)
    response.headers.extend((k, v) for k, v in error.get_headers() if k != "Content-Type")
    return response


@bp.app_errorhandler(Refused)
def _refused(error: Refused) -> Response:
    return _problem(error.status, str(error))


@bp.app_errorhandler(OperationalError)
@bp.app_errorhandler(NoFreeConnection)
def _database_error(error: OperationalError | NoFreeConnection) -> Response:
    log.error("The database failed: %s", getattr(error, "orig", error))
    with suppress(HTTPException):  # It may have failed before the draft was read.
        request.form.get("message")
    return _problem(503, "The database is full or out of reach, so nothing was saved. Retry soon.")


@bp.get("/healthz")
@public
def healthz() -> ResponseReturnValue:
    with database().read() as connection:
        connection.execute(select(1))
    return {"status": "ok"}
