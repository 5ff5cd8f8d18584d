"""Provider failures, sorted into a few kinds that each say what to do."""

import json
import re
from typing import Any, ClassVar

from webapp.providers.text import clean, is_shallow


class ProviderError(Exception):
    """A failed call. `detail` is the provider's own words, and `str()` adds what to do."""

    kind: ClassVar[str] = "request"
    retryable: ClassVar[bool] = False
    summary: ClassVar[str] = "The provider rejected the request"
    advice: str = "Check the model's name and the agent's settings."

    def __init__(
        self,
        detail: str = "",
        *,
        status: int | None = None,
        code: str | int | None = None,
        type: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.status = status
        self.code = code
        self.type = type
        self.retry_after = retry_after

    def __str__(self) -> str:
        said = f" ({self.detail[:600].rstrip('. ')})" if self.detail else ""
        return f"{self.summary}{said}. {self.advice}"


class BadKeyError(ProviderError):
    kind = "key"
    summary = "The provider did not accept the API key"
    advice = "An admin needs to check the key, and that it may use this model."


class QuotaError(ProviderError):
    kind = "quota"
    summary = "The provider account is out of credit"
    advice = "An admin needs to add credit or raise the limit with the provider."


class RateLimitError(ProviderError):
    kind = "rate"
    retryable = True
    summary = "The provider is limiting how fast we may send"
    advice = "Wait a moment, then retry."


class ContextLengthError(ProviderError):
    kind = "context_length"
    summary = "This is too long for the model"
    advice = "Send a shorter message, or use a model with a larger context window."


class RefusalError(ProviderError):
    kind = "refusal"
    summary = "The model declined to answer"
    advice = "Rephrase the request."


class UnavailableError(ProviderError):
    kind = "unavailable"
    retryable = True
    summary = "The provider is unavailable"
    advice = "Retry in a moment. If it lasts, check its status and its base URL."


class WrongAddressError(ProviderError):
    summary = "The answer did not come from a model"
    advice = "An admin needs to check the provider's base URL, which often ends in /v1."


class StaleReasoningError(ProviderError):
    """It will not take back reasoning that it sent, as after a move to another account."""


class SetupError(ProviderError):
    """A model that cannot be called as the app is configured. The detail names the fix."""

    kind = "setup"

    def __str__(self) -> str:
        return self.detail


# Providers share no codes, so each kind is known by its words. The first match wins.
_RATE_WORDS = re.compile(r"per (minute|second)|retry in \d|rate.?limit", re.I)
_SAID_WAIT = re.compile(r"(?:retry|try again) (?:in|after) (\d+(?:\.\d+)?) ?(ms|s)", re.I)
_WORDS: list[tuple[type[ProviderError], re.Pattern[str]]] = [
    (kind, re.compile(words, re.I))
    for kind, words in (
        (
            QuotaError,
            r"insufficient.(quota|balance|credit|funds)|credit balance|billing.(hard.limit|not)"
            r"|exceeded your current quota|spend(ing)?.(limit|cap)|API usage limits",
        ),
        (
            ContextLengthError,
            r"context.(length|window|size|limit)|(prompt|input|messages) (is )?too long"
            r"|request.too.large|too large for model|reduce the length|too many (input )?tokens"
            r"|input token.{0,40}exceed|maximum (prompt|input|model) length|max_new_tokens` must"
            r"|string too long.{0,60}length \d{6}",
        ),
        (
            StaleReasoningError,
            r"invalid.encrypted.content|encrypted content.{0,80}(verified|decrypted)"
            r"|thought.signature|invalid .?signature|without its required",
        ),
        (RefusalError, r"content.(filter|policy|management)|invalid_prompt|flagged|moderation"),
        (
            BadKeyError,
            r"(invalid|incorrect|valid|missing).(x.)?api.?key|api.?key.{0,40}(valid|expired)",
        ),
        (RateLimitError, r"rate.?limit|too.many.requests|resource.exhausted"),
        (UnavailableError, r"overloaded|(server|internal).error|unavailable|timed?.?out|try again"),
    )
]
_STATUSES: dict[int, type[ProviderError]] = {
    401: BadKeyError,
    402: QuotaError,
    403: BadKeyError,
    408: UnavailableError,
    409: UnavailableError,
    413: ContextLengthError,
    429: RateLimitError,
}


def is_error(body: Any) -> bool:
    if isinstance(body, list) and body:
        body = body[0]
    return isinstance(body, dict) and any(map(body.get, ("error", "message", "detail")))


def read_error(
    body: Any, status: int | None = None, retry_after: float | None = None
) -> ProviderError:
    """The error in a response's body or in one of its events."""
    body = body if is_shallow(body) else None
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and isinstance(body.get("error"), dict | list):
        return read_error(body["error"], status, retry_after)
    fields = body if isinstance(body, dict) else {"message": body}
    message = fields.get("message") or fields.get("error") or fields.get("detail") or ""
    detail = message if isinstance(message, str) else json.dumps(message)
    # OpenRouter's own message is only "Provider returned error".
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        detail += f": {metadata['raw']}"
    code, type_ = fields.get("code"), fields.get("type")
    inner = (str(fields.get("status_code")), str(code))
    inner_status = next((int(n) for n in inner if re.fullmatch(r"[45]\d\d", n)), None)
    # A list of validation errors quotes the request, whose words say nothing about the failure.
    words = f"{code} {type_} {detail[:2000] if isinstance(message, str) else ''}"
    kind = _kind(status or inner_status, words)
    if kind is RateLimitError and "PerDay" in str(fields.get("details")):  # Gemini's daily quota.
        kind = QuotaError
    if retry_after is None and (said := _SAID_WAIT.search(words)):
        retry_after = float(said[1]) / (1000 if said[2] == "ms" else 1)
    return kind(
        clean(detail or (f"HTTP {status}" if status else "no reason given")),
        status=status,
        code=code,
        type=type_,
        retry_after=retry_after,
    )


def _kind(status: int | None, words: str) -> type[ProviderError]:
    named = next((kind for kind, pattern in _WORDS if pattern.search(words)), None)
    if status == 401:
        return BadKeyError
    if status == 429:
        if "Request too large" in words:  # Over a whole minute's allowance, so waiting is no use.
            return ContextLengthError
        # Gemini words a limit per minute just as OpenAI words an empty account.
        empty = named is QuotaError and ("insufficient" in words or not _RATE_WORDS.search(words))
        return QuotaError if empty else RateLimitError
    if status and status >= 500:
        if named in (ContextLengthError, QuotaError):
            return named
        # llama.cpp answers 500 to what its model or its flags rule out.
        lasting = status == 501 or re.search("not supported|requires --", words)
        return ProviderError if lasting else UnavailableError
    if named is UnavailableError and (status or "invalid_request" in words):
        named = None  # Sent again, it would fail in the same way.
    if named is RateLimitError and status:
        named = None
    return named or _STATUSES.get(status or 0, ProviderError)
