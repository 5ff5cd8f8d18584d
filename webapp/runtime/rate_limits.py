"""Moving windows that every process shares, if there is Redis."""

import functools
from typing import Any

from webapp.storage.shared_redis import SharedRedis


class RateLimits:
    """Each process also counts for itself, so that losing Redis lifts no limit altogether."""

    def __init__(self, shared: SharedRedis | None) -> None:
        self._shared = shared

    @functools.cached_property
    def _here(self) -> Any:
        from limits import storage, strategies

        return strategies.MovingWindowRateLimiter(storage.MemoryStorage())  # Starts a thread.

    @functools.cached_property
    def _everywhere(self) -> Any:
        from limits import storage, strategies

        assert self._shared
        pool = self._shared.client.connection_pool
        counts = storage.RedisStorage(self._shared.url, pool, key_prefix="glassdesk:limits")
        return strategies.MovingWindowRateLimiter(counts)

    def _ask_redis(self, method: str, *counter: object) -> Any:
        if self._shared is None:
            return None
        return self._shared.attempt(lambda: getattr(self._everywhere, method)(*counter))

    def test(self, *counter: object) -> bool:
        return bool(self._here.test(*counter)) and self._ask_redis("test", *counter) is not False

    def hit(self, *counter: object) -> bool:
        if not self._here.test(*counter) or self._ask_redis("hit", *counter) is False:
            return False
        return bool(self._here.hit(*counter))

    def get_window_stats(self, *counter: object) -> Any:
        both = self._here.get_window_stats(*counter), self._ask_redis("get_window_stats", *counter)
        return min(filter(None, both), key=lambda stats: stats.remaining)
