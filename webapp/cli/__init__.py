"""The `glassdesk` command. Each subcommand is the `command` of the module named after it."""

import ast
import importlib
import pkgutil
from pathlib import Path
from typing import Any

import click

from webapp.scheduling import loading, tune_interpreter


class _Commands(click.Group):
    """Imports only the subcommand that was asked for, so that each starts quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        names = (module.name for module in pkgutil.iter_modules(__path__))
        return sorted(name.replace("_", "-") for name in names if not name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        tune_interpreter()
        with loading():
            module = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, _summary(name)) for name in self.list_commands(ctx)])

    def invoke(self, ctx: click.Context) -> Any:
        with loading():
            from webapp.config import SettingsError
            from webapp.storage.users import AccountError
        try:
            return super().invoke(ctx)
        except (SettingsError, AccountError) as error:
            raise click.ClickException(str(error)) from None


def _summary(name: str) -> str:
    """The first sentence of a command's docstring. To import them all would take a second."""
    source = Path(__file__).with_name(f"{name.replace('-', '_')}.py").read_bytes()
    functions = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
    docstring = next(ast.get_docstring(f) or "" for f in functions if f.name == "command")
    return click.Command(name, help=docstring).get_short_help_str(limit=100)


@click.group(cls=_Commands)
@click.version_option(package_name="glassdesk")
def main() -> None:
    """Chat with tool-using agents, and see what every reply cost."""
