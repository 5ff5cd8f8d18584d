"""The `glassdesk` command. Each subcommand is the `command` of the module named after it."""

import importlib
import pkgutil
from typing import Any

import click

from webapp.config import SettingsError
from webapp.scheduling import tune_interpreter


class _Commands(click.Group):
    """Imports only the subcommand that was asked for, so that each starts quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        names = (module.name for module in pkgutil.iter_modules(__path__))
        return sorted(name.replace("_", "-") for name in names if not name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        tune_interpreter()
        module = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SettingsError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands)
@click.version_option(package_name="glassdesk")
def main() -> None:
    """Chat with tool-using agents, and see what every reply cost."""
