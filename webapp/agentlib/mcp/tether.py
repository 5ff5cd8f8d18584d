"""Runs a stdio server, and ends it and all that it started once the app is gone.

A killed app cleans up nothing, and a server that hangs never sees its input close. This file is
run by its path, as the leader of a new process group: `tether.py APP_PID PROGRAM ARGS...`.
"""

import os
import signal
import sys
import threading
import time

_TICK = 0.25
_GRACE = 1.0


def main(app: str, *command: str) -> None:
    # Python ignores these two, and a program expects not to.
    restored = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        server = os.posix_spawnp(command[0], command, os.environ, setsigdef=restored)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.close(0)
    os.close(1)
    running = threading.Thread(target=os.waitpid, args=(server, 0), daemon=True)
    running.start()
    while running.is_alive() and os.getppid() == int(app):
        running.join(_TICK)
    running.join(_GRACE)  # Its input has closed, which is the polite way to ask.
    os.killpg(0, signal.SIGTERM)
    running.join(_GRACE)
    time.sleep(0.05)  # For what the server started and left behind.
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
