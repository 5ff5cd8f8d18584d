"""Lets one web process serve a data directory, since its sockets and turns are its own."""

import fcntl
from typing import IO

from filelock import FileLock, Timeout

from webapp.config import Settings, SettingsError, writable


def take_serving_lock(settings: Settings, wait: float) -> FileLock:
    lock = FileLock(writable(settings.data_directory() / "serving.lock"), thread_local=False)
    try:
        lock.acquire(timeout=wait)
    except Timeout:
        raise SettingsError(
            f"Another Glassdesk process is serving {settings.data}. Without GLASSDESK_REDIS_URL "
            "there can be only one: stop the other, and give gunicorn a single worker."
        ) from None
    return lock


def share_serving_lock(settings: Settings) -> IO[str]:
    """Any number of processes that use Redis hold it together. Closing the file releases it."""
    file = writable(settings.data_directory() / "serving.lock").open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise SettingsError(
            f"A restore, or a Glassdesk process without GLASSDESK_REDIS_URL, is using "
            f"{settings.data}. Stop that one first."
        ) from None
    return file
