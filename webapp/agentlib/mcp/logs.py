"""Keeps credentials out of what the SDK and its HTTP client log."""

import logging
from contextvars import ContextVar

from webapp.agentlib.mcp.endpoint import Endpoint

# Set for all work on a server. The tasks that the SDK starts inherit it.
speaking_to: ContextVar[Endpoint | None] = ContextVar("speaking_to", default=None)

_LOGGERS = (
    *("client", "mcp.client.client", "mcp.client.sse", "mcp.client.stdio"),
    *("mcp.client.streamable_http", "mcp.shared.jsonrpc_dispatcher", "httpcore2.http11", "httpx2"),
)


def guard_logs() -> None:
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_without_credentials)


def _without_credentials(record: logging.LogRecord) -> bool:
    if (endpoint := speaking_to.get()) is None:
        return True
    # Below a warning they log whole addresses, messages and session ids.
    if record.levelno < logging.WARNING:
        return False
    text = record.getMessage()
    if text.startswith("Session termination"):  # Taking leave of a server that has gone.
        return False
    if record.exc_info and record.exc_info[0]:
        # An error's own text quotes input cut short, in which a credential would not be found.
        text += f" ({record.exc_info[0].__name__})"
    record.msg = f"{endpoint.label}: {endpoint.credentials.hide(text)}"
    record.args = record.exc_info = None
    return True
