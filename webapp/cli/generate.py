"""`glassdesk generate`: starting points for agents, tools and context tables."""

from pathlib import Path

import click

from webapp.config import load_settings

PRESETS = ("assistant", "chat", "research", "reviewer")
force_option = click.option("--force", is_flag=True, help="Replace the file if it exists.")


@click.group()
def command() -> None:
    """Write an agent, a tool or context tables in your agents directory."""


@command.command()
@click.argument("name")
@click.option("--context", is_flag=True, help="Keep a thread for each record, for use from code.")
@click.option("--context-name", "--context_name", metavar="NAME", help="The context's name.")
@click.option(
    "--contextual", metavar="FIELD", help="The field that the context hangs off, or false."
)
@click.option("--tools", is_flag=True, help="Start with an example tool.")
@click.option("--streaming", is_flag=True, help="Show what each tool is doing while it runs.")
@click.option(
    "--manifest",
    "preset",
    type=click.Choice(PRESETS, case_sensitive=False),
    is_flag=False,
    flag_value="assistant",
    help="Write an .agent.md file from this preset, which is assistant if you name none.",
)
@force_option
def agent(
    name: str,
    context: bool,
    context_name: str | None,
    contextual: str | None,
    tools: bool,
    streaming: bool,
    preset: str | None,
    force: bool,
) -> None:
    """Write an agent, such as Support. Unless it has --context, it appears in the chat."""
    from webapp.cli._scaffold.agents import Agent

    directory = load_settings().agents
    wanted = Agent.asked_for(name, context, context_name, contextual, tools, streaming)
    path, text = wanted.as_manifest(directory, preset) if preset else wanted.as_python(directory)
    _write(path, text, force)
    click.echo(wanted.next_step(bool(preset)))


class _SpacedParameters(click.Command):
    """Lets `--parameters` take every word up to the next option, which click cannot declare."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelt_out: list[str] = []
        listing = False
        for word in args:
            if word.startswith("-"):
                listing = word.partition("=")[0] == "--parameters"
            elif listing and spelt_out[-1] != "--parameters":
                spelt_out.append("--parameters")
            spelt_out.append(word)
        return super().parse_args(ctx, spelt_out)


@command.command(cls=_SpacedParameters)
@click.argument("name")
@click.argument("agent_name", metavar="AGENT")
@click.option(
    "--parameters",
    multiple=True,
    metavar="NAME[:TYPE][:required] ...",
    help="As in: query:string:required limit:integer",
)
@click.option("--description", help="What the model reads about the tool.")
@click.option("--inline", is_flag=True, help="Print a method with its schema, and write nothing.")
@force_option
def tool(
    name: str,
    agent_name: str,
    parameters: tuple[str, ...],
    description: str | None,
    inline: bool,
    force: bool,
) -> None:
    """Write a tool's JSON template for an agent, and print its method to paste in."""
    from webapp.cli._scaffold.tools import Tool

    wanted = Tool.asked_for(name, agent_name, parameters, description)
    # Only the code goes to standard output, so that it can be piped.
    if not inline:
        _write(*wanted.as_template(load_settings().agents), force, err=True)
    click.echo(wanted.next_step(inline) + "\n", err=True)
    click.echo(wanted.as_method(inline), nl=False)


@command.command()
@click.argument("name")
@force_option
def context(name: str, force: bool) -> None:
    """Write models that keep a context, such as conversation, in tables of its own."""
    from webapp.cli._scaffold.contexts import Models

    wanted = Models.asked_for(name)
    _write(*wanted.as_python(load_settings().agents), force)
    click.echo(wanted.next_step())


def _write(path: Path, text: str, force: bool, *, err: bool = False) -> None:
    if (replacing := path.exists()) and not force:
        raise click.ClickException(f"{path} exists. Choose another name, or pass --force.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w" if force else "x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except OSError as error:
        raise click.ClickException(
            f"{path} cannot be written: {error.strerror} ({error.filename}). "
            "Set GLASSDESK_AGENTS to a directory that you can write to."
        ) from None
    click.echo(f"{'Replaced' if replacing else 'Created'} {path}", err=err)
