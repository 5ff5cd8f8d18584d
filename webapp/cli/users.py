import sys
from concurrent.futures import ThreadPoolExecutor

import click
from sqlalchemy import Connection

from webapp.agentlib import configure
from webapp.cli._people import ACTOR, user_named
from webapp.storage import User, accounts
from webapp.storage.audit import record
from webapp.storage.database import database

password_option = click.option(
    "--password-stdin", is_flag=True, help="Read the password from standard input."
)


@click.group()
def command() -> None:
    """Manage who can sign in."""


def _read_password(from_stdin: bool) -> str:
    if from_stdin:
        return sys.stdin.readline().rstrip("\r\n")
    if not sys.stdin.isatty():
        raise click.UsageError("There is no terminal to ask on. Pass --password-stdin.")
    return str(click.prompt("Password", hide_input=True, confirmation_prompt=True))


@command.command()
@click.argument("names", nargs=-1, required=True)
@click.option("--admin", is_flag=True, help="Let them see everyone's data.")
@password_option
def add(names: tuple[str, ...], admin: bool, password_stdin: bool) -> None:
    """Add people, all with the same password. If one cannot be added, none is."""
    password = _read_password(password_stdin)
    configure()

    def save(connection: Connection) -> None:
        for user in users:
            accounts.insert_user(connection, user)
            record(connection, ACTOR, "Added an account", user, "As an admin" if admin else "")

    with ThreadPoolExecutor(4) as pool:  # Hashing is slow on purpose.
        users = list(pool.map(lambda name: User.build(name, password, admin=admin), names))
    database().write(save)
    click.echo(f"Added {', '.join(user.name for user in users)}.")


@command.command("list")
def list_users() -> None:
    """Print each name, role and state, separated by tabs."""
    configure()
    for user in User.select().order_by(User.name_key):
        role = "admin" if user.is_admin else "member"
        state = "disabled" if user.disabled else "active"
        click.echo(f"{user.name}\t{role}\t{state}")


@command.command()
@click.argument("name")
@password_option
def reset_password(name: str, password_stdin: bool) -> None:
    """Give someone a new password, sign them out everywhere, and revoke their API keys."""
    configure()
    user = user_named(name)
    accounts.reset_password(ACTOR, user, _read_password(password_stdin))
    still = " The account is still disabled." if user.disabled else ""
    click.echo(f"{user.name} has a new password, no API keys, and is signed out everywhere.{still}")


@command.command()
@click.argument("name")
@click.argument("role", type=click.Choice(["admin", "member"], case_sensitive=False))
def role(name: str, role: str) -> None:
    """Make someone an admin or a member."""
    configure()
    user = user_named(name)
    accounts.set_role(ACTOR, user, admin=role == "admin")
    click.echo(f"{user.name} is {'an admin' if role == 'admin' else 'a member'}.")


@command.command()
@click.argument("name")
def disable(name: str) -> None:
    """Sign someone out and keep them out. Their data stays."""
    configure()
    user = user_named(name)
    accounts.disable(ACTOR, user)
    click.echo(f"{user.name} is disabled.")


@command.command()
@click.argument("name")
def enable(name: str) -> None:
    """Let someone who was disabled sign in again."""
    configure()
    user = user_named(name)
    accounts.enable(ACTOR, user)
    click.echo(f"{user.name} can sign in again.")
