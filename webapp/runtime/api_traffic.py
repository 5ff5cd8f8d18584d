"""How much the API takes on. Each open request holds a server thread, so their number is capped."""

import functools
import threading
from collections import Counter
from collections.abc import Callable

from webapp.config import Settings


class TooMuch(Exception):
    """The same request can succeed as soon as another has ended."""

    def __init__(self, message: str, status: int = 429) -> None:
        super().__init__(message)
        self.status = status


class ApiTraffic:
    """Limits are per person and not per key, since anyone can make more keys."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._open = Counter[int]()
        self._lock = threading.Lock()

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def admit(self, user_id: int) -> Callable[[], None]:
        """Return the function to call when the response has been sent."""
        settings = self._settings
        with self._lock:
            if self._open[user_id] >= (most := settings.max_api_requests_per_user):
                raise TooMuch(f"You have {most:,} requests open, which is the limit. Retry soon.")
            if self._open.total() >= settings.max_api_requests:
                raise TooMuch("The server has as many API requests as it takes. Retry soon.", 503)
            self._open[user_id] += 1

        @functools.cache
        def leave() -> None:
            with self._lock:
                self._open -= {user_id: 1}

        return leave
