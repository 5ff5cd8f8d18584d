from pathlib import Path

import click

from webapp.config import load_settings
from webapp.runtime.backups import back_up


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def command(file: Path) -> None:
    """Write the database, the secret key and your agents to one zip. The app may be running."""
    back_up(load_settings(), file)
    size = file.stat().st_size / 2**20
    click.echo(f"Wrote {file} ({size:,.1f} MB). It holds every chat and key, so keep it private.")
