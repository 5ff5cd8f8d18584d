"""Caps the requests of one person, or of one address that is not signed in, in each minute."""

import ipaddress
import math
import threading
import time
from collections import Counter

from flask import abort, current_app, request

from webapp.storage.shared_redis import SharedRedis
from webapp.web.access import signed_in_user
from webapp.web.extensions import runtime
from webapp.web.proxy import parse_address

_EXEMPT = ("assets.serve", "responses.healthz")


class MinuteCounts:
    """All counts are dropped together, so nothing needs sweeping and a count costs one look-up."""

    def __init__(self, shared: SharedRedis | None = None) -> None:
        self._shared = shared
        self._counts: Counter[int | str] = Counter()
        self._ends = -math.inf
        self._lock = threading.Lock()

    def wait(self, who: int | str, limit: int) -> int:
        """Count a request. Returns 0 if it is within the limit, or else the seconds to wait."""
        with self._lock:
            if (moment := time.monotonic()) >= self._ends:
                self._counts, self._ends = Counter(), moment + 60
            self._counts[who] += 1
            if self._counts[who] > limit:
                return math.ceil(self._ends - moment)
        if (shared := self._shared) is None:
            return 0
        key = f"glassdesk:requests:{who}"
        counting = shared.client.pipeline()
        counting.set(key, 0, ex=60, nx=True)
        counting.incr(key)
        counting.ttl(key)
        _, count, left = shared.attempt(counting.execute) or (None, 0, 0)
        return max(1, left) if count > limit else 0


def visitor_network() -> str:
    """The visitor's address. With IPv6 one household has a whole /64, so that counts as one."""
    address = parse_address(request.remote_addr or "")
    if address and address.version == 6:
        return str(ipaddress.IPv6Address(int(address) >> 64 << 64))
    return str(address)


def limit_request_rate() -> None:
    view = current_app.view_functions.get(request.endpoint or "")
    if request.endpoint in _EXEMPT or hasattr(view, "counts_its_requests"):
        return
    settings, user = runtime().settings, signed_in_user()
    limit = settings.max_requests_per_user if user else settings.max_requests_per_address
    counts: MinuteCounts = current_app.extensions["request_counts"]
    if wait := counts.wait(user.id if user else visitor_network(), limit):
        message = f"That is more than {limit:,} requests in a minute. Try again in {wait} s."
        abort(429, message, retry_after=wait)
