from pathlib import Path

import click

from webapp.agents.registry import Registry
from webapp.config import SettingsError, load_settings
from webapp.runtime.backups import DATABASE, check_database, database_place, explained
from webapp.runtime.lock import take_serving_lock
from webapp.storage.money import money
from webapp.storage.moving import holds_data, into_postgres
from webapp.storage.urls import checked_url, shown


@click.command()
@click.argument("url", required=False)
def command(url: str | None) -> None:
    """Copy the SQLite database to an empty PostgreSQL one. Stop the app first.

    URL is like postgresql://user:password@host/name. Without it, GLASSDESK_DATABASE_URL is used.
    """
    settings = load_settings()
    place = database_place(settings)
    file = place if isinstance(place, Path) else settings.data / DATABASE
    target = checked_url(url, "The URL") if url else place
    if isinstance(target, Path) or target.get_backend_name() != "postgresql":
        raise SettingsError("Give the target's URL, like postgresql://user:password@host/name.")
    if not (file.is_file() and file.stat().st_size):
        raise SettingsError(f"There is no SQLite database at {file}. Check GLASSDESK_DATA.")
    try:
        serving = take_serving_lock(settings, wait=0)
    except SettingsError:
        raise SettingsError(f"Glassdesk is serving {settings.data}. Stop it first.") from None
    try:
        with explained(f"read {file}"):
            check_database(file, f"The database {file}")
        if holds_data(target):
            raise SettingsError(f"{shown(target)} already holds data. Give an empty database.")
        Registry(settings.agents)  # Agents' files declare their own tables.
        copied = into_postgres(file, target)
    finally:
        serving.release()
    for name, rows in sorted(copied.rows.items()):
        click.echo(f"{rows:>12,}  {name}")
    click.echo(
        f"Counts and totals match: {copied.tokens:,} tokens and {money(copied.cost_nano)}.\n"
        f"Set GLASSDESK_DATABASE_URL to {shown(target)} and start Glassdesk.\n"
        f"Keep {settings.data}: its secret-key opens saved provider keys. "
        f"Delete {file.name} when you are sure."
    )
