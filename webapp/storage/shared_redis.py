"""Redis, for what can be lost. While it is away, callers go on without it and do not wait."""

import importlib.util
import logging
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from webapp.config import SettingsError

if TYPE_CHECKING:
    from redis import Redis

log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 2
RETRY_SECONDS = 1
_CONNECTIONS = 32


class SharedRedis:
    """It connects at the first use, so it can be made before a fork."""

    def __init__(self, url: str) -> None:
        if not all(map(importlib.util.find_spec, ("redis", "celery"))):
            raise SettingsError(
                "GLASSDESK_REDIS_URL needs two more packages: pip install 'glassdesk[redis]'"
            )
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        options: dict[str, Any] = {
            "max_connections": _CONNECTIONS,
            "timeout": TIMEOUT_SECONDS,
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            "retry": Retry(NoBackoff(), 0),
        }
        self.url = url
        self.client: Redis = redis.Redis(
            connection_pool=redis.BlockingConnectionPool.from_url(url, **options)
        )
        self._retry_at: float | None = None
        self._lock = threading.Lock()

    def attempt[T](self, use: Callable[[], T]) -> T | None:
        """`None` if Redis is away. One caller a second then finds out whether it is back."""
        from redis import RedisError

        with self._lock:
            if was_away := self._retry_at is not None:
                if time.monotonic() < (self._retry_at or 0):
                    return None
                self._retry_at = time.monotonic() + TIMEOUT_SECONDS + RETRY_SECONDS
        try:
            result = use()
        except (RedisError, OSError) as error:
            if self._retry_at is None:
                log.warning("Redis is out of reach, so updates will be late: %s", error)
            self._retry_at = time.monotonic() + RETRY_SECONDS
            return None
        if was_away:
            self._retry_at = None
            log.info("Redis is back")
        return result
