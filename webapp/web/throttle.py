"""Slows down password guessing. Only failures count."""

import functools
import math
import threading
import time

from flask import abort
from werkzeug.security import check_password_hash, generate_password_hash

from webapp.storage import User
from webapp.storage.users import MAX_NAME, name_key
from webapp.web.extensions import runtime
from webapp.web.request_rate import visitor_network

# The wider limits are higher, so that one person's typing does not lock out a whole office.
_LIMITS = {"pair": "10 per 5 minutes", "address": "50 per 5 minutes", "name": "100 per hour"}
# A hash takes 32 MB. Taking turns also stops a burst from slipping in before it is counted.
_hashing = threading.BoundedSemaphore(2)


@functools.cache
def _decoy() -> str:
    return generate_password_hash("so that an unknown name takes as long as a known one")


def check_password(name: str, password: str) -> User | None:
    """The user, if the password is theirs. Past a limit, even the right one gets a 429."""
    from limits import parse

    key, address = name_key(name[: MAX_NAME * 2]), visitor_network()
    subjects = {"pair": f"{address} {key}", "address": address, "name": key}
    counters = [(parse(limit), kind, subjects[kind]) for kind, limit in _LIMITS.items()]
    user, limiter = User.named(key), runtime().limits
    with _hashing:
        for counter in counters:
            if not limiter.test(*counter):
                wait = math.ceil(limiter.get_window_stats(*counter).reset_time - time.time())
                minutes = max(1, math.ceil(wait / 60))
                abort(
                    429, f"Too many failed attempts. Try again in {minutes} min.", retry_after=wait
                )
        if check_password_hash((user and user.password_hash) or _decoy(), password) and user:
            return user if user.password_hash else None
        for counter in counters:
            limiter.hit(*counter)
    return None
