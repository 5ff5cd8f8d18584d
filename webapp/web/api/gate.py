"""What every route under `/v1` shares: a key in place of a cookie, limits, and errors as JSON."""

import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

from flask import Blueprint, Response, current_app, g, make_response, request
from flask.blueprints import BlueprintSetupState
from sqlalchemy.exc import OperationalError
from werkzeug.exceptions import HTTPException, MethodNotAllowed, NotFound

from webapp.reports.dashboard.periods import FilterError
from webapp.runtime.api_traffic import TooMuch
from webapp.storage import User
from webapp.storage.api_keys import key_holder
from webapp.web.access import public
from webapp.web.api.errors import ApiError, database_failure
from webapp.web.extensions import runtime
from webapp.web.request_rate import visitor_network

log = logging.getLogger(__name__)
bp = Blueprint("api", __name__, url_prefix="/v1")
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY")


@bp.record_once
def _needs_no_csrf_token(state: BlueprintSetupState) -> None:
    """No cookie counts here, so another site has nothing to ride on."""
    state.app.extensions["csrf"].exempt(bp)


def bearer_token() -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _authenticate() -> User:
    token = bearer_token()
    if found := token and key_holder(token):
        user, g.api_key = found
        _count(f"api:{user.id}", runtime().settings.api_requests_per_minute)
        return user
    _count(visitor_network(), runtime().settings.max_requests_per_address)
    if token:
        message = "This key is unknown or revoked, or its owner is disabled."
    else:
        message = "Send a key as `Authorization: Bearer KEY`. Make one under API keys."
    raise ApiError(message, 401, "invalid_api_key")


def _count(who: str, limit: int) -> None:
    if wait := current_app.extensions["request_counts"].wait(who, limit):
        message = f"The limit is {limit:,} requests a minute. Retry in {wait} s."
        raise ApiError(message, 429, "rate_limit_exceeded", wait=wait)


def _then(chunks: Iterator[bytes], finish: Callable[[], None]) -> Iterator[bytes]:
    try:
        yield from chunks
    finally:
        finish()


def keyed(view: Callable[..., Any]) -> Callable[..., Response]:
    """Open the view to a key alone. Its first argument is the key's owner."""

    @public
    @functools.wraps(view)
    def guarded(**arguments: Any) -> Response:
        user = _authenticate()
        leave = runtime().api.admit(user.id)
        try:
            response = make_response(view(user, **arguments))
        except BaseException:
            leave()
            raise
        if response.is_streamed:
            # A server may not close a response whose client has gone, or may never start it.
            response.response = _then(response.iter_encoded(), leave)
            response.call_on_close(leave)
        else:
            leave()
        return response

    vars(guarded)["counts_its_requests"] = True
    return guarded


@bp.route("/", methods=_METHODS, strict_slashes=False)
@bp.route("/<path:rest>", methods=_METHODS)
@keyed
def elsewhere(user: User, rest: str = "") -> Response:
    """Without this, a client with a wrong path would be sent to the sign-in page."""
    urls = current_app.create_url_adapter(request)
    assert urls is not None
    served = [m for m in ("GET", "POST") if urls.match(method=m)[0] != request.endpoint]
    if served:
        raise MethodNotAllowed(served, f"This route takes {served[0]} only.")
    raise NotFound(f"There is no route /v1/{rest[:100]}. Chat at /v1/chat/completions.")


@bp.errorhandler(Exception)
def _as_json(error: Exception) -> Response:
    if isinstance(error, ApiError):
        return error.response()
    if isinstance(error, TooMuch):
        return ApiError(str(error), error.status, "rate_limit_exceeded").response()
    if isinstance(error, FilterError):
        return ApiError(str(error)).response()
    if isinstance(error, HTTPException):
        message, code = error.description or "", error.name.lower().replace(" ", "_")
        if error.code == 413:
            message = f"A request can hold {(request.max_content_length or 0) // 2**20} MB."
        response = ApiError(message, error.code or 500, code).response()
        response.headers.update({k: v for k, v in error.get_headers() if k != "Content-Type"})
        return response
    if isinstance(error, OperationalError):
        log.error("The database failed: %s", error.orig)
        return database_failure().response()
    log.error("An API request failed", exc_info=error)
    message = "Something went wrong on the server. Its log has the details."
    return ApiError(message, 500, "internal_error").response()
