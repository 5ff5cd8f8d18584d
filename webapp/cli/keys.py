import click

from webapp.agentlib import configure
from webapp.cli._people import ACTOR, user_named
from webapp.storage import ApiKey
from webapp.storage.api_keys import create_key, revoke_key


@click.group()
def command() -> None:
    """Manage people's keys for the API."""


@command.command()
@click.argument("user")
@click.option("--name", default="Command line", help="What the key is for.")
def create(user: str, name: str) -> None:
    """Print a new key, and nothing else. It cannot be shown again."""
    configure()
    click.echo(create_key(user_named(user), name, made_by=ACTOR))


@command.command("list")
@click.argument("user")
def list_keys(user: str) -> None:
    """Print each key's number, name, ending and last use, separated by tabs."""
    configure()
    for key in ApiKey.select().where(user_id=user_named(user).id):
        used = f"{key.used_at:%Y-%m-%dT%H:%MZ}" if key.used_at else "never"
        click.echo(f"{key.id}\t{key.name}\t{key.ending}\t{used}")


@command.command()
@click.argument("user")
@click.argument("number", type=int)
def revoke(user: str, number: int) -> None:
    """Revoke a key, by its number in `glassdesk keys list`."""
    configure()
    owner = user_named(user)
    if (key := ApiKey.find(number)) is None or key.user_id != owner.id:
        raise click.ClickException(f"{owner.name} has no key number {number}.")
    revoke_key(ACTOR, owner, key)
    click.echo(f"Revoked {key.name}.")
