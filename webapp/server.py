"""Gunicorn's settings and hooks, for `glassdesk serve` and for `gunicorn.conf.py` alike."""

import logging
import os
import resource
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter

from webapp.config import Settings, SettingsError, set_up_logging

log = logging.getLogger(__name__)
PAGE_THREADS = 64  # Kept free of sockets and API requests, so that neither can starve pages.
DRAIN_SECONDS = 25


def gunicorn_settings(settings: Settings) -> dict[str, Any]:
    threads = settings.max_sockets + settings.max_api_requests + PAGE_THREADS
    return {
        "workers": 1,
        "worker_class": "gthread",
        "threads": threads,  # Started as they are needed.
        "worker_connections": threads * 3,  # Browsers also keep idle connections open.
        "keepalive": 30,
        "graceful_timeout": DRAIN_SECONDS + 5,
        "timeout": 300,
        "loglevel": "warning",
        "control_socket_disable": True,
        "post_worker_init": _worker_started,
        "worker_int": _end_worker,
    }


def _worker_started(worker: Any) -> None:
    from webapp.web.auth import setup_token

    runtime = worker.wsgi.extensions["runtime"]
    set_up_logging(runtime.settings)
    with suppress(ValueError, OSError):  # The usual 1,024 open files is about 300 chats.
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536) if hard > 0 else 10240, hard))
    try:
        runtime.start()
    except SettingsError as error:
        log.error("%s", error)
        sys.exit(Arbiter.WORKER_BOOT_ERROR)
    # Not a daemon: with no connection open, gunicorn would exit before the turns have drained.
    threading.Thread(target=_watch, args=[worker], name="shutdown").start()

    url = str(worker.sockets[0]).replace("0.0.0.0", "127.0.0.1").replace("[::]", "[::1]")
    print(f"Glassdesk is at {url}", flush=True)
    if token := setup_token(runtime.settings.secret_key()):
        print(f"Create the admin account here (works once): {url}/setup/{token}", flush=True)


def _watch(worker: Any) -> None:
    """Gunicorn would wait for open sockets, which never close, and not for running turns."""
    while worker.alive and os.getppid() == worker.ppid:
        time.sleep(0.1)
    if not worker.alive:
        worker.wsgi.extensions["runtime"].drain(DRAIN_SECONDS)
        time.sleep(0.1)  # For the last events to reach their pages.
    _end_worker(worker)


def _end_worker(worker: Any) -> None:
    try:
        if app := getattr(worker, "wsgi", None):
            app.extensions["runtime"].close()
    finally:
        os._exit(0)  # A normal exit joins the threads that hold sockets.


class Server(BaseApplication):  # type: ignore[misc]
    """The app loads in the worker, so the process that watches over it stays small."""

    def __init__(self, settings: Settings, address: str) -> None:
        self._settings, self._address = settings, address
        super().__init__()

    def load_config(self) -> None:
        for name, value in {**gunicorn_settings(self._settings), "bind": self._address}.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        from webapp.app import create_app

        try:
            return create_app(self._settings)
        except SettingsError as error:
            log.error("%s", error)
            sys.exit(Arbiter.WORKER_BOOT_ERROR)
