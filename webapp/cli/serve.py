import socket

import click

from webapp.config import load_settings
from webapp.logs import set_up_logging
from webapp.runtime.lock import take_serving_lock
from webapp.server import Server


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))
@click.option("--reload", is_flag=True, help="Pick up edits to agents and tool templates.")
def command(host: str, port: int, reload: bool) -> None:
    """Migrate the database and serve the app."""
    settings = load_settings()
    settings.reload |= reload
    set_up_logging(settings.log_level)
    # Said here, at once and in plain words, before gunicorn retries for seconds.
    if not settings.redis_url:
        take_serving_lock(settings, wait=1).release()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise click.ClickException(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Try --port or --host."
        ) from None
    Server(settings, f"[{host}]:{port}" if ":" in host else f"{host}:{port}").run()
