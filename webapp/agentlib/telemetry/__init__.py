"""Sends finished turns to an OpenTelemetry collector, if the standard variables name one.

A turn only queues its id. A thread reads its rows back and sends them, and alone imports the SDK.
"""

import functools
import importlib.util
import logging
import os
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from webapp.agentlib.telemetry.sender import Sender

log = logging.getLogger(__name__)
_EXPORTERS = {"http/protobuf": "http", "grpc": "grpc"}
_sender: Sender | None = None
_starting = threading.Lock()


def variable(*names: str) -> str:
    """The first of these `OTEL_` variables that is set, in lower case."""
    values = (os.environ.get(f"OTEL_{name}", "").strip().lower() for name in names)
    return next(filter(None, values), "")


def _is_asked_for() -> bool:
    if variable("SDK_DISABLED") == "true":
        return False
    if exporters := variable("TRACES_EXPORTER"):
        return "otlp" in map(str.strip, exporters.split(","))
    return bool(variable("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT"))


@functools.cache
def _exporter_module(protocol: str) -> str | None:
    """`None`, having said why once, if traces cannot be sent by this protocol."""
    if (kind := _EXPORTERS.get(protocol)) is None:
        log.error(
            "No traces are sent: the OTLP protocol is http/protobuf or grpc, not %s.", protocol
        )
        return None
    package = f"opentelemetry.exporter.otlp.proto.{kind}"
    try:
        if importlib.util.find_spec(package):
            return f"{package}.trace_exporter"
    except ImportError:
        pass
    wanted = (
        "'glassdesk[telemetry]'" if kind == "http" else "opentelemetry-exporter-otlp-proto-grpc"
    )
    log.error("OTEL_* asks for traces, but none can be sent. Run: pip install %s", wanted)
    return None


def start() -> Sender | None:
    global _sender
    if not _is_asked_for():
        return None
    protocol = variable("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL")
    with _starting:
        if _sender is None and (module := _exporter_module(protocol or "http/protobuf")):
            from webapp.agentlib.telemetry.sender import Sender

            _sender = Sender(module)
        return _sender


def turn_ended(run_id: int) -> None:
    """Call it once the ending is committed. It neither waits nor raises."""
    try:
        if sender := start():
            sender.add(run_id)
    except RuntimeError as error:  # No thread can be started.
        log.warning("The trace of turn %s was not sent: %s", run_id, error)


def close() -> None:
    """Send what is waiting, unless the collector is failing. A later turn starts afresh."""
    global _sender
    with _starting:
        sender, _sender = _sender, None
    if sender:
        sender.close()


def _forget_parents_thread() -> None:
    global _sender, _starting
    _sender, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_parents_thread)
