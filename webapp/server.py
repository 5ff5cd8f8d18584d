"""Gunicorn's settings and hooks, for `glassdesk serve` and for `gunicorn.conf.py` alike."""

import gc
import logging
import os
import re
import resource
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from gunicorn.workers.gthread import ThreadWorker

from webapp.config import Settings, SettingsError
from webapp.ending import CLEAN_UP_SECONDS, DRAIN_SECONDS, end_process, off_the_handler
from webapp.logs import set_up_logging
from webapp.scheduling import choose_core, keep_to_core, loading

log = logging.getLogger(__name__)
PAGE_THREADS = 64  # Kept free of sockets and API requests, so that neither can starve pages.
_requests: set[object] = set()  # Those being answered, apart from sockets.
_CARRIES_CHATS = re.compile(r"POST .*/chats(/\d+/turns)?|GET .*/socket\.io/")


def gunicorn_settings(settings: Settings) -> dict[str, Any]:
    threads = settings.max_sockets + settings.max_api_requests + PAGE_THREADS
    return {
        "workers": 1,
        "worker_class": "webapp.server.Worker",
        "threads": threads,  # Started as they are needed.
        "worker_connections": threads * 3,  # Browsers also keep idle connections open.
        "keepalive": 30,
        "graceful_timeout": DRAIN_SECONDS + CLEAN_UP_SECONDS + 1,
        "timeout": 300,
        "loglevel": "warning",
        "control_socket_disable": True,
        "forwarded_allow_ips": "",  # By default, any local client may set the scheme and prefix.
        "secure_scheme_headers": {},
        "forwarder_headers": "",
        "pre_request": _request_began,
        "post_request": _request_ended,
        "post_worker_init": _worker_started,
    }


class Worker(ThreadWorker):  # type: ignore[misc]
    def handle_quit(self, number: int, frame: object) -> None:
        """Ctrl-C arrives twice, and gunicorn's own handler deadlocks if it interrupts itself."""
        self.alive = False
        off_the_handler(lambda: _end_worker(self))


def _request_began(worker: Any, request: Any) -> None:
    keep_to_core(bool(_CARRIES_CHATS.fullmatch(f"{request.method} {request.path}")))
    if "/socket.io/" not in request.path:
        _requests.add(request)


def _request_ended(worker: Any, request: Any, environ: Any, response: Any) -> None:
    _requests.discard(request)


def allow_more_open_files() -> None:
    with suppress(ValueError, OSError):  # The usual 1,024 open files is about 300 chats.
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536) if hard > 0 else 10240, hard))


def _worker_started(worker: Any) -> None:
    from webapp.web.auth import setup_token

    runtime = worker.wsgi.extensions["runtime"]
    set_up_logging(runtime.settings.log_level)
    allow_more_open_files()
    try:
        runtime.start()
    except SettingsError as error:
        log.error("%s", error)
        sys.exit(Arbiter.WORKER_BOOT_ERROR)
    gc.freeze()  # What has been loaded stays, so no later collection need pause to look at it.
    if not runtime.settings.redis_url:  # Several processes might choose the same one.
        choose_core()
    # Not a daemon: with no connection open, gunicorn would exit before the turns have drained.
    threading.Thread(target=_watch, args=[worker], name="shutdown").start()

    url = str(worker.sockets[0]).replace("0.0.0.0", "127.0.0.1").replace("[::]", "[::1]")
    if public := runtime.settings.url:
        print(f"Listening for the proxy on {url}")
        url = public
    print(f"Glassdesk is at {url}", flush=True)
    if token := setup_token(runtime.settings.secret_key()):
        print(f"Create the admin account here (works once): {url}/setup/{token}", flush=True)


def _watch(worker: Any) -> None:
    """Gunicorn would wait for open sockets, which never close, and not for running turns."""
    while worker.alive and os.getppid() == worker.ppid:
        time.sleep(0.1)
    if not worker.alive:
        deadline = time.monotonic() + DRAIN_SECONDS
        worker.wsgi.extensions["runtime"].drain(DRAIN_SECONDS)
        while _requests and time.monotonic() < deadline:  # Such as a reply over the API.
            time.sleep(0.05)
        time.sleep(0.1)  # For the last events to reach their pages.
    _end_worker(worker)


def _end_worker(worker: Any) -> None:
    app = getattr(worker, "wsgi", None)
    end_process(lambda: app and app.extensions["runtime"].close())


class Server(BaseApplication):  # type: ignore[misc]
    """The app loads in the worker, so the process that watches over it stays small."""

    def __init__(self, settings: Settings, address: str) -> None:
        self._settings, self._address = settings, address
        super().__init__()

    def run(self) -> None:
        self._migrate()
        super().run()

    @loading()
    def _migrate(self) -> None:
        """Before the fork: a fault is then one sentence, and a long migration meets no timeout."""
        from webapp.storage.database import Database
        from webapp.storage.engines import new_engine
        from webapp.storage.migrate import migrate
        from webapp.storage.urls import checked_url

        self._settings.secret_key()
        engine = new_engine(checked_url(self._settings.database()))
        try:
            migrate(Database(engine))
        finally:
            engine.dispose()  # No connection may cross the fork.

    def load_config(self) -> None:
        for name, value in {**gunicorn_settings(self._settings), "bind": self._address}.items():
            self.cfg.set(name, value)

    @loading()
    def load(self) -> Any:
        from webapp.app import create_app

        try:
            return create_app(self._settings)
        except SettingsError as error:
            log.error("%s", error)
            sys.exit(Arbiter.WORKER_BOOT_ERROR)
