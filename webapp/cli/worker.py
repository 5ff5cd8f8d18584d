import itertools
import signal

import click

from webapp.config import load_settings
from webapp.ending import DRAIN_SECONDS, end_process, off_the_handler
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
    from webapp.server import allow_more_open_files

    allow_more_open_files()
    process, signals = WorkerProcess(settings), itertools.count()

    def end(seconds: float) -> None:
        try:
            process.drain(seconds)
        finally:
            end_process(process.close)

    def on_signal(number: int, _: object) -> None:
        patient = next(signals) == 0 and number == signal.SIGTERM
        off_the_handler(lambda: end(DRAIN_SECONDS * patient))

    signal.signal(signal.SIGTERM, on_signal)
    signal.signal(signal.SIGINT, on_signal)
    process.run(lambda: click.echo("Glassdesk worker is ready"))
