"""One model per data directory. The child that holds the lock serves; the others relay its news."""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from webapp.providers.embedded.source import is_default
from webapp.providers.embedded.status import EmbeddedModelError, Report, Status

_TICK = 0.1
# A child whose app has died lets go once llama.cpp returns from loading.
_PATIENCE = 60.0


class Seat:
    def __init__(self, folder: Path, spec: str) -> None:
        self._folder = folder
        self._lock = FileLock(folder / "running.lock")
        self._file = folder / "running.json"
        self._wants_default = is_default(spec)
        self._app = os.getppid()
        self.source = ""

    def follow_until_free(self, meanwhile: Status) -> Iterator[Report]:
        """Yield the holder's reports for as long as there is one, then take its place."""
        last = waiting = Report(meanwhile)
        heard_at = time.monotonic()
        while not self._take():
            if holder := self._holder():
                self._require_same_model(holder)
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > _PATIENCE:
                raise self._out_of_reach()
            report = Report.from_json(holder["report"]) if holder else waiting
            if report != last:
                yield (last := report)
            time.sleep(_TICK)
        if last != waiting:
            yield waiting

    def publish(self, report: Report) -> None:
        holder = {
            "host": socket.gethostname(),
            "app": self._app,
            "child": os.getpid(),
            "default": self._wants_default,
            "source": self.source,
            "report": report.to_json(),
        }
        draft = self._file.with_suffix(".new")
        draft.touch(mode=0o600)  # It holds the API key.
        draft.write_text(json.dumps(holder))
        draft.replace(self._file)

    def leave(self) -> None:
        if self._lock.is_locked:
            with suppress(OSError):
                self._file.unlink()
            self._lock.release()

    def _take(self) -> bool:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            return False
        self._file.unlink(missing_ok=True)
        return True

    def _holder(self) -> dict[str, Any] | None:
        """What the holder last published, unless it has yet to speak or is on its way out."""
        try:
            holder: dict[str, Any] = json.loads(self._file.read_text())
            if holder["host"] != socket.gethostname():
                raise self._out_of_reach()
            with suppress(PermissionError):  # Another user's process, so alive.
                os.kill(holder["app"], 0)
                os.kill(holder["child"], 0)
        except FileNotFoundError, ProcessLookupError, ValueError:
            return None
        return holder

    def _require_same_model(self, holder: dict[str, Any]) -> None:
        if holder["source"] == self.source or (self._wants_default and holder["default"]):
            return
        wanted = "default" if self._wants_default else self.source
        raise EmbeddedModelError(
            f"Process {holder['app']} is running local/{holder['source']}, and a data directory "
            f"runs one embedded model at a time. To use local/{wanted}, stop that process or set "
            "another GLASSDESK_DATA."
        )

    def _out_of_reach(self) -> EmbeddedModelError:
        return EmbeddedModelError(
            f"The embedded model in {self._folder} is held by a process that cannot be reached "
            "from here, perhaps in another container. Stop it, or set another GLASSDESK_DATA."
        )
