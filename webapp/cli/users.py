import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import click
from sqlalchemy import Connection

from webapp.agentlib import configure
from webapp.storage import User, accounts
from webapp.storage.audit import record
from webapp.storage.database import database
from webapp.storage.users import AccountError

ACTOR = "Command line"
password_option = click.option(
    "--password-stdin", is_flag=True, help="Read the password from standard input."
)


@click.group()
def command() -> None:
    """Manage who can sign in."""


def read_password(from_stdin: bool) -> str:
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
    password = read_password(password_stdin)
    configure()

    def save(connection: Connection) -> None:
        for user in users:
            accounts.insert_user(connection, user)
            record(connection, ACTOR, "Added an account", user, "As an admin" if admin else "")

    try:
        with ThreadPoolExecutor(4) as pool:  # Hashing is slow on purpose.
            users = list(pool.map(lambda name: User.build(name, password, admin=admin), names))
        database().write(save)
    except AccountError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Added {', '.join(user.name for user in users)}.")


@contextmanager
def _changing(name: str) -> Iterator[User]:
    configure()
    if (user := User.named(name)) is None:
        raise click.ClickException(f"There is no user named {name}. See `glassdesk users list`.")
    try:
        yield user
    except AccountError as error:
        raise click.ClickException(str(error)) from None


@command.command("list")
def list_users() -> None:
    """Print each name, role and state, separated by tabs."""
    configure()
    for user in User.select().order_by(User.name_key):
        role, state = (
            "admin" if user.is_admin else "member",
            "disabled" if user.disabled else "active",
        )
        click.echo(f"{user.name}\t{role}\t{state}")


@command.command()
@click.argument("name")
@password_option
def reset_password(name: str, password_stdin: bool) -> None:
    """Give someone a new password, sign them out everywhere, and revoke their API keys."""
    with _changing(name) as user:
        accounts.reset_password(ACTOR, user, read_password(password_stdin))
    still = " The account is still disabled." if user.disabled else ""
    click.echo(f"{user.name} has a new password, no API keys, and is signed out everywhere.{still}")


@command.command()
@click.argument("name")
@click.argument("role", type=click.Choice(["admin", "member"], case_sensitive=False))
def role(name: str, role: str) -> None:
    """Make someone an admin or a member."""
    with _changing(name) as user:
        accounts.set_role(ACTOR, user, admin=role == "admin")
    click.echo(f"{user.name} is {'an admin' if role == 'admin' else 'a member'}.")


@command.command()
@click.argument("name")
def disable(name: str) -> None:
    """Sign someone out and keep them out. Their data stays."""
    with _changing(name) as user:
        accounts.disable(ACTOR, user)
    click.echo(f"{user.name} is disabled.")


@command.command()
@click.argument("name")
def enable(name: str) -> None:
    """Let someone who was disabled sign in again."""
    with _changing(name) as user:
        accounts.enable(ACTOR, user)
    click.echo(f"{user.name} can sign in again.")
