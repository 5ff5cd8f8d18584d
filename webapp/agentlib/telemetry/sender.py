"""The thread that exports turns. While a collector is down, only their ids pile up."""

import atexit
import importlib
import itertools
import logging
import threading
import time
from collections import deque
from typing import Any

from webapp.storage.database import database

log = logging.getLogger(__name__)
MAX_WAITING_TURNS = 10_000
_GATHER_SECONDS = 0.5
_CLOSING_SECONDS = 3
_SPANS_AT_ONCE = 512
_BYTES_AT_ONCE = 2_000_000  # Half of what a collector takes by gRPC unless it is told otherwise.


class Sender:
    def __init__(self, exporter_module: str) -> None:
        self._module = exporter_module
        self._waiting: deque[int] = deque(maxlen=MAX_WAITING_TURNS)  # The oldest give way.
        self._news, self._closing, self._failing = (threading.Event() for _ in range(3))
        self._thread = threading.Thread(target=self._run, name="telemetry", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def add(self, run_id: int) -> None:
        self._waiting.append(run_id)
        self._news.set()

    def close(self) -> None:
        atexit.unregister(self.close)
        self._closing.set()
        self._news.set()
        deadline = time.monotonic() + _CLOSING_SECONDS
        while (
            self._thread.is_alive() and not self._failing.is_set() and time.monotonic() < deadline
        ):
            self._thread.join(0.01)
        self._waiting.clear()

    def _complaint(self, record: logging.LogRecord) -> bool:
        """The exporter tells of a failure only in its log, and there at each of its retries."""
        if record.levelno >= logging.WARNING and not self._failing.is_set():
            log.warning("Traces are not reaching the collector: %s", record.getMessage())
            self._failing.set()
        return False

    def _run(self) -> None:
        logging.getLogger(self._module).addFilter(self._complaint)
        try:
            from webapp.agentlib.telemetry.spans import SpanMaker

            exporter, maker = importlib.import_module(self._module).OTLPSpanExporter(), SpanMaker()
            while self._waiting or not self._closing.is_set():
                if not self._waiting:
                    self._news.wait()
                    self._closing.wait(_GATHER_SECONDS)
                    self._news.clear()
                self._send_some(exporter, maker)
            exporter.shutdown()
        except Exception:
            log.exception("No traces are sent. Check the OTEL_* variables")
        finally:
            logging.getLogger(self._module).removeFilter(self._complaint)

    def _send_some(self, exporter: Any, maker: Any) -> None:
        spans: list[Any] = []
        size = 0
        while self._waiting and len(spans) < _SPANS_AT_ONCE and size < _BYTES_AT_ONCE:
            try:
                with database().snapshot() as connection:
                    made = maker.of_turn(connection, self._waiting.popleft())
            except Exception:
                log.exception("A turn's trace could not be read")
                continue
            spans += made
            size += sum(map(_size, made))
        sizes = itertools.accumulate(map(_size, spans))
        for _, batch in itertools.groupby(spans, lambda _: next(sizes) // _BYTES_AT_ONCE):
            if exporter.export(list(batch)).name == "SUCCESS" and self._failing.is_set():
                log.info("Traces are reaching the collector again")
                self._failing.clear()


def _size(span: Any) -> int:
    return 500 + sum(len(value) for value in span.attributes.values() if isinstance(value, str))
