import atexit
import os
import signal
import sys
import threading

import click

from webapp.config import load_settings
from webapp.logs import set_up_logging


@click.command()
def command() -> None:
    """Run turns and test sets for web processes that share GLASSDESK_REDIS_URL."""
    settings = load_settings()
    if not settings.redis_url:
        raise click.ClickException(
            "A worker needs GLASSDESK_REDIS_URL. Without it, `glassdesk serve` runs turns itself."
        )
    set_up_logging(settings.log_level)

    from webapp.runtime.worker_process import WorkerProcess
    from webapp.server import DRAIN_SECONDS, allow_more_open_files

    allow_more_open_files()
    process, ending = WorkerProcess(settings), threading.Event()

    def end(seconds: float) -> None:
        """A normal exit would join the threads of turns that have not finished."""
        try:
            process.finish(seconds)
            atexit._run_exitfuncs()  # MCP programs, unsent traces, and agents' own clean-ups.
            sys.stdout.flush()
        finally:
            os._exit(0)

    def on_signal(number: int, _: object) -> None:
        patient = number == signal.SIGTERM and not ending.is_set()
        ending.set()
        threading.Thread(target=end, args=[DRAIN_SECONDS * patient], name="shutdown").start()

    signal.signal(signal.SIGTERM, on_signal)
    signal.signal(signal.SIGINT, on_signal)
    process.run(lambda: click.echo("Glassdesk worker is ready"))
