import click

from webapp.agentlib import configure
from webapp.cli.users import ACTOR
from webapp.storage import ApiKey, User
from webapp.storage.api_keys import create_key
from webapp.storage.audit import record
from webapp.storage.database import database
from webapp.storage.users import AccountError


@click.group()
def command() -> None:
    """Manage people's keys for the API."""


def _user(name: str) -> User:
    configure()
    if (user := User.named(name)) is None:
        raise click.ClickException(f"There is no user named {name}. See `glassdesk users list`.")
    return user


@command.command()
@click.argument("user")
@click.option("--name", default="Command line", help="What the key is for.")
def create(user: str, name: str) -> None:
    """Print a new key, and nothing else. It cannot be shown again."""
    try:
        click.echo(create_key(_user(user), name, made_by=ACTOR))
    except AccountError as error:
        raise click.ClickException(str(error)) from None


@command.command("list")
@click.argument("user")
def list_keys(user: str) -> None:
    """Print each key's number, name, ending and last use, separated by tabs."""
    for key in ApiKey.select().where(user_id=_user(user).id):
        used = f"{key.used_at:%Y-%m-%dT%H:%MZ}" if key.used_at else "never"
        click.echo(f"{key.id}\t{key.name}\t{key.ending}\t{used}")


@command.command()
@click.argument("user")
@click.argument("number", type=int)
def revoke(user: str, number: int) -> None:
    """Revoke a key, by its number in `glassdesk keys list`."""
    owner = _user(user)
    if (key := ApiKey.find(number)) is None or key.user_id != owner.id:
        raise click.ClickException(f"{owner.name} has no key number {number}.")
    key.delete()
    database().write(lambda c: record(c, ACTOR, "Revoked an API key", owner, key.name))
    click.echo(f"Revoked {key.name}.")
