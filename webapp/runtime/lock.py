"""Lets one web process serve a data directory, since its sockets and turns are its own."""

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
