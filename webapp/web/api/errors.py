"""Failures in OpenAI's shape.

The official clients send a request again after a 408, 409, 429 or 5xx, so only what can succeed
later gets one of those. `X-Should-Retry`, which they obey before the status, says the same.
"""

import math

from flask import Response
from sqlalchemy.exc import OperationalError

from webapp.agentlib import ProviderError
from webapp.agentlib.errors import explain
from webapp.providers.exchange import Json
from webapp.providers.text import dump_json

FAILED_DEPENDENCY = 424
_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    FAILED_DEPENDENCY: "server_error",
    429: "rate_limit_error",
}
# A turn's status and code, by the kind that is stored on its run.
_KINDS = {
    "rate": (429, "rate_limit_exceeded"),
    "unavailable": (503, "provider_unavailable"),
    "budget": (402, "insufficient_quota"),
    "unpriced": (402, "insufficient_quota"),
    "context_length": (400, "context_length_exceeded"),
    "refusal": (400, "content_filter"),
    "request": (400, "provider_rejected"),
    "key": (FAILED_DEPENDENCY, "provider_key"),
    "quota": (FAILED_DEPENDENCY, "provider_quota"),
    "agent": (FAILED_DEPENDENCY, "agent_error"),
    "empty": (FAILED_DEPENDENCY, "empty_reply"),
    "output": (FAILED_DEPENDENCY, "invalid_output"),
}


class ApiError(Exception):
    def __init__(
        self,
        message: str,
        status: int = 400,
        code: str = "invalid_value",
        *,
        param: str | None = None,
        wait: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.wait = status, code, param, wait

    @property
    def passes(self) -> bool:
        return self.status in (429, 503)

    def body(self) -> Json:
        usual = "server_error" if self.status >= 500 else "invalid_request_error"
        fields = {"message": str(self), "type": _TYPES.get(self.status, usual)}
        return {"error": fields | {"param": self.param, "code": self.code}}

    def response(self) -> Response:
        response = json_response(self.body(), self.status)
        response.headers["X-Should-Retry"] = "true" if self.passes else "false"
        if self.passes:
            response.headers["Retry-After"] = str(math.ceil(1 if self.wait is None else self.wait))
        if self.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response


def json_response(body: Json, status: int = 200) -> Response:
    return Response(dump_json(body), status, mimetype="application/json")


def unsupported(param: str, why: str) -> ApiError:
    return ApiError(f"{param} is not supported: {why}.", code="unsupported_parameter", param=param)


def database_failure() -> ApiError:
    return ApiError("The database is full or out of reach. Retry soon.", 503, "database_error")


def turn_failure(error: BaseException, *, tool_ran: bool) -> ApiError:
    kind, message = explain(error)
    status, code = _KINDS.get(kind, (FAILED_DEPENDENCY, kind))
    wait = error.retry_after if isinstance(error, ProviderError) else None
    failure = ApiError(message, status, code, wait=wait if wait and 0 < wait < 86_400 else None)
    if isinstance(error, OperationalError):
        failure = database_failure()
    elif getattr(error, "held_by_others", False):
        failure = ApiError(message, 429, "budget_reserved")
    if failure.passes and tool_ran:
        warning = "A tool had already run, and sending this again may run it again."
        return ApiError(f"{failure} {warning}", FAILED_DEPENDENCY, failure.code)
    return failure
