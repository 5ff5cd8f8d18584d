from pathlib import Path

import click

from webapp.config import load_settings
from webapp.runtime.restoring import restore


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace existing data, which is moved aside.")
def command(file: Path, force: bool) -> None:
    """Check a backup and put it in place. Stop the app first."""
    settings = load_settings()
    restored = restore(settings, file, force=force)
    taken = restored.taken_at[:16].replace("T", " ")
    click.echo(f"Restored the backup of {taken} UTC to {settings.data}.")
    if restored.replaced:
        click.echo(f"What it replaced is in {restored.replaced}. Delete that when you are sure.")
