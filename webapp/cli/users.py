import sys
from concurrent.futures import ThreadPoolExecutor

import click
from sqlalchemy import Connection

from webapp.agentlib import configure
from webapp.storage import User
from webapp.storage.database import database
from webapp.storage.users import AccountError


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
@click.option("--password-stdin", is_flag=True, help="Read the password from standard input.")
def add(names: tuple[str, ...], admin: bool, password_stdin: bool) -> None:
    """Add people, all with the same password. If one cannot be added, none is."""
    password = read_password(password_stdin)
    configure()

    def save(connection: Connection) -> None:
        with database().session(connection) as session:
            for user in users:
                if session.scalar(User.select().where(name_key=user.name_key).statement):
                    raise AccountError(f"There is already a user named {user.name}.")
                session.add(user)
                session.flush()

    try:
        with ThreadPoolExecutor(4) as pool:  # Hashing is slow on purpose.
            users = list(pool.map(lambda name: User.build(name, password, admin=admin), names))
        database().write(save)
    except AccountError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Added {', '.join(user.name for user in users)}.")
