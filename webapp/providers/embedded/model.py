"""The app's handle on the child process that fetches, converts and serves the model."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from webapp.providers.embedded.source import parse
from webapp.providers.embedded.status import (
    LOG_NAME,
    EmbeddedModelError,
    Report,
    Server,
    Status,
    size,
)

logger = logging.getLogger("webapp.providers.embedded")

_LOG_EVERY = 5.0
_STOP_GRACE = 3.0


class EmbeddedModel:
    """One model. `spec` is `default`, `OWNER/REPO[:FILE]`, a GGUF file or a safetensors folder."""

    def __init__(self, spec: str, data: Path) -> None:
        self._spec = spec
        self._folder = data.absolute() / "embedded"
        name = spec
        with suppress(EmbeddedModelError):  # The child reports a bad name, as it does any failure.
            name = parse(spec).name
        self._report = Report(Status("idle", name))
        self._child: subprocess.Popen[str] | None = None
        self._changed = threading.Condition()
        self._logged_at = 0.0

    def start(self) -> None:
        """Set the model on its way, unless it already is. After a failure, try again."""
        with self._changed:
            status = self._report.status
            if self._child and status.stage != "failed" and self._child.poll() is None:
                return
            try:
                self._child = self._spawn()
            except OSError as error:
                self._child = None
                self._fail(f"The model's process could not be started: {error.strerror}.")
                return
            self._report = Report(Status("loading", status.model))
            threading.Thread(
                target=self._listen, args=(self._child,), name="embedded-model", daemon=True
            ).start()

    def status(self) -> Status:
        return self._report.status

    def wait(self, timeout: float) -> Server | None:
        """The server, or None if it is still on its way. Raises if it failed or was stopped."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._report.status.stage in ("ready", "failed", "idle"), timeout
            )
            report = self._report
        if report.status.stage == "failed":
            raise EmbeddedModelError(report.status.note)
        if report.status.stage == "idle":
            raise EmbeddedModelError("The embedded model is not running.")
        return report.server

    def stop(self) -> None:
        """End our child. A model that another process started goes on running."""
        with self._changed:
            child, self._child = self._child, None
            self._report = Report(Status("idle", self._report.status.model))
            self._changed.notify_all()
        if child:
            child.terminate()
            try:
                child.wait(_STOP_GRACE)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()

    def _spawn(self) -> subprocess.Popen[str]:
        arguments = [self._spec, str(self._folder), str(os.getpid())]
        return subprocess.Popen(
            # -P and PYTHONPATH: the child imports what we would, whatever the directory holds.
            [sys.executable, "-P", "-m", "webapp.providers.embedded.child", *arguments],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            # Ctrl-C goes to the app alone, which may want to finish a reply first.
            start_new_session=True,
        )

    def _listen(self, child: subprocess.Popen[str]) -> None:
        assert child.stdout
        with child.stdout as lines:
            for line in lines:
                # A child that is killed may leave half a line, and site hooks may print.
                with suppress(ValueError), self._changed:
                    if self._child is child:
                        self._update(Report.from_json(line))
        code = child.wait()
        with self._changed:
            if self._child is child and self._report.status.stage != "failed":
                self._fail(self._explain_exit(code))

    def _explain_exit(self, code: int) -> str:
        if code == -signal.SIGKILL:
            return (
                "The model's process was killed, most likely because memory ran out. "
                "Free some memory or choose a smaller model, then try again."
            )
        if code == -signal.SIGILL:
            return (
                "This processor lacks instructions that llama.cpp's prebuilt package needs "
                "(AVX2 on x86). Build xllamacpp from source, or connect a model provider."
            )
        how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return (
            f"The model's process ended unexpectedly ({how}). "
            f"Try again, and if it keeps happening, see {self._folder / LOG_NAME}."
        )

    def _fail(self, note: str) -> None:
        self._update(Report(Status("failed", self._report.status.model, note=note)))

    def _update(self, report: Report) -> None:
        self._log(self._report.status, report.status)
        self._report = report
        self._changed.notify_all()

    def _log(self, before: Status, status: Status) -> None:
        if status.stage == "failed":
            logger.error("%s cannot run. %s", status.model, status.note)
            return
        if status.note and status.note != before.note:
            logger.warning("%s", status.note)
        if status.stage == before.stage and time.monotonic() - self._logged_at < _LOG_EVERY:
            return
        if status.stage == "ready":
            logger.info("%s is ready", status.model)
        elif status.total_bytes:
            done, total = status.done_bytes, status.total_bytes
            amount = f"{100 * done // total}% of {size(total)}"
            logger.info("%s %s: %s", status.stage.capitalize(), status.model, amount)
        else:
            logger.info("%s %s", status.stage.capitalize(), status.model)
        self._logged_at = time.monotonic()
