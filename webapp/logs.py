"""Log lines that name the trace in which they were written, and hold no secret."""

import logging
import os
import re
from collections.abc import Generator
from contextvars import ContextVar
from urllib.parse import unquote

current_trace: ContextVar[str | None] = ContextVar("current_trace", default=None)

_HIDDEN = "[hidden]"
_SHORTEST_SECRET = 8  # Hiding a value such as `1` or `none` would garble every line.
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|HEADERS)$", re.IGNORECASE)
_LOOKS_SECRET = re.compile(
    r"\b(?:gd_|sk-|gsk_|AIza)[\w-]{12,}"
    r"|(?:(?<=Bearer )|(?<=Basic ))[\w.~+/=-]{16,}"
    r"|(?<=://)[^\s/:]*:[^\s/]+(?=@)"
    r"|(?:(?<=/setup/)|(?<=/join/)|(?<=/reset/)|(?<=/shared/))[\w-]{20,}"
    r"|(?:(?<=[?&_]key=)|(?<=[?&_]token=)|(?<=[?&_]secret=)|(?<=password=))[^\s&'\"]+"
)
_known: set[str] = set()


def keep_out_of_logs(secret: str | None) -> None:
    """For a secret that is not in the environment."""
    if secret and len(secret) >= _SHORTEST_SECRET:
        _known.add(secret)


def _secrets() -> list[str]:
    found = set(_known)
    for name in filter(_SECRET_NAME.search, list(os.environ)):
        value = os.environ.get(name, "").strip()
        found.add(value)
        if name.endswith("HEADERS"):
            found.update(unquote(pair.partition("=")[2]).strip() for pair in value.split(","))
    return sorted((s for s in found if len(s) >= _SHORTEST_SECRET), key=len, reverse=True)


class Lines(logging.Formatter):
    """Tracebacks are covered too: a library's error often quotes the request that failed."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(trace)s%(message)s", "%H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        record.trace = f"trace={trace} " if (trace := current_trace.get()) else ""
        text = super().format(record)
        for secret in _secrets():
            text = text.replace(secret, _HIDDEN)
        return _LOOKS_SECRET.sub(_HIDDEN, text)


def set_up_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Lines())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("webapp").setLevel(level)


def in_trace[T](trace_id: str, events: Generator[T]) -> Generator[T]:
    """The trace is current while `events` runs, and not while its caller does."""
    try:
        while True:
            token = current_trace.set(trace_id)
            try:
                event = next(events)
            except StopIteration:
                return
            finally:
                current_trace.reset(token)
            yield event
    finally:
        token = current_trace.set(trace_id)
        try:
            events.close()
        finally:
            current_trace.reset(token)
