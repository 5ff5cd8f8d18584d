import click

from webapp.agentlib import configure
from webapp.agentlib.environment import environment
from webapp.agents.registry import Registry
from webapp.storage.database import database
from webapp.storage.urls import shown


@click.command()
def command() -> None:
    """Create or migrate the database, with any tables that your agents declare."""
    configure()
    settings = environment.settings
    settings.secret_key()
    registry = Registry(settings.agents)
    click.echo(f"Database: {shown(database().engine.url)}")
    click.echo(f"Agents: {', '.join(registry.agents)}. Add your own in {settings.agents}")
    if registry.problems:
        raise click.ClickException("Some agents did not load, so their tables were not created.")
