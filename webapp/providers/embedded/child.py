"""The child process: get the model, serve it, and end with the app. Reports go to stdout."""

import errno
import os
import signal
import sys
import threading
import time
import traceback
from dataclasses import replace
from pathlib import Path
from typing import NoReturn, TextIO

from webapp.providers.embedded import llama, store
from webapp.providers.embedded.seat import Seat
from webapp.providers.embedded.source import Source, parse
from webapp.providers.embedded.status import (
    LOG_NAME,
    EmbeddedModelError,
    Report,
    Stage,
    Status,
)

_TICK = 0.1
_CLEAN_UP_GRACE = 2.0


class Child:
    def __init__(self, spec: str, folder: Path, pipe: TextIO) -> None:
        self._spec = spec
        self._folder = folder
        self._pipe = pipe
        self._seat = Seat(folder, spec)
        self._status = Status("loading", spec)
        self._sent_at = 0.0

    def run(self) -> None:
        try:
            self._serve()
        except Exception as error:
            failure = Status("failed", self._status.model, note=self._explain(error))
            # Whoever hears of the failure may try again at once.
            self._seat.leave()
            self._tell(Report(failure))

    def _serve(self) -> NoReturn:
        self._choose(parse(self._spec), "")
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        for report in self._seat.follow_until_free(meanwhile=self._status):
            self._tell(report)
        with (self._folder / LOG_NAME).open("w") as log:
            os.dup2(log.fileno(), sys.stdout.fileno())
            os.dup2(log.fileno(), sys.stderr.fileno())
        self._seat.publish(Report(self._status))

        llama.load_library()  # Before a long download, not after it.
        path = store.obtain(self._spec, self._folder, self._choose, self._progress)
        self._progress("loading", 0, 0)
        with llama.serving(path, self._status.model, self._folder / LOG_NAME) as server:
            # llama.cpp takes this signal to stop its own thread, which would leave us running.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self._announce(Report(replace(self._status, stage="ready"), server))
            while True:
                signal.pause()

    def _choose(self, source: Source, note: str) -> None:
        self._seat.source = str(source)
        self._status = replace(self._status, model=source.name, note=note)

    def _progress(self, stage: Stage, done: int, total: int) -> None:
        same = stage == self._status.stage and total == self._status.total_bytes
        self._status = replace(self._status, stage=stage, done_bytes=done, total_bytes=total)
        if not same or done == total or time.monotonic() - self._sent_at >= _TICK:
            self._announce(Report(self._status))
            self._sent_at = time.monotonic()

    def _announce(self, report: Report) -> None:
        self._seat.publish(report)
        self._tell(report)

    def _tell(self, report: Report) -> None:
        print(report.to_json(), file=self._pipe, flush=True)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, EmbeddedModelError):
            return str(error)
        # The hub's Xet client has no errno, only the system's words for it.
        if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
            return (
                "The disk filled up while the model was being saved. Free some space, or point "
                "HF_HOME and GLASSDESK_DATA at a larger disk, then try again."
            )
        if isinstance(error, OSError) and error.filename:
            return f"{error.filename} cannot be used: {error.strerror}."
        traceback.print_exception(error)
        return (
            f"The model could not be prepared ({type(error).__name__}: {error}). "
            f"Try again, and if it keeps happening, see {self._folder / LOG_NAME}."
        )


def _end_with(parent: int) -> None:
    # A closed pipe is no proof: a fork of the app would hold it open.
    while os.getppid() == parent:
        time.sleep(_TICK)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_CLEAN_UP_GRACE)
    os._exit(1)


def main(spec: str, folder: str, parent: str) -> NoReturn:
    # Raising unwinds a download or a conversion, so that it removes its partial file.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        threading.Thread(target=_end_with, args=(int(parent),), daemon=True).start()
        pipe = os.fdopen(os.dup(sys.stdout.fileno()), "w")
        Child(spec, Path(folder), pipe).run()
    finally:
        # An ordinary exit would wait for native threads.
        os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
