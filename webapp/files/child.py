"""Reads one file in a process of its own, with little priority and bounded time and memory."""

import logging
import os
import pickle
import resource
import sys
from contextlib import suppress

from webapp.files.contents import MB, Contents, Unreadable
from webapp.files.formats import read_as

_MEMORY = 2048 * MB


def main() -> None:
    os.nice(10)
    logging.disable()
    known, data, seconds = pickle.load(sys.stdin.buffer)
    # The server ends this process sooner, unless the server has itself been killed.
    limits = {resource.RLIMIT_CPU: int(seconds) + 2, resource.RLIMIT_DATA: _MEMORY}
    for kind, limit in (limits | {resource.RLIMIT_CORE: 0}).items():
        with suppress(ValueError, OSError):  # There is a lower one, or macOS refuses it.
            resource.setrlimit(kind, (limit, limit))
    result: Contents | Unreadable
    try:
        result = read_as(known, data)
    except Unreadable as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)


if __name__ == "__main__":
    main()
