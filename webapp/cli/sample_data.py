import sys

import click

from webapp.agentlib import configure
from webapp.cli._sample.filling import fill
from webapp.reports.packed.packing import pack
from webapp.storage import AgentContext

MAX_GENERATIONS = 100_000_000


@click.command()
@click.option(
    "--generations",
    type=click.IntRange(1, MAX_GENERATIONS),
    default=5000,
    show_default=True,
    help="How many model calls to make up.",
)
@click.option("--seed", default=1, show_default=True, help="The same seed gives the same chats.")
def command(generations: int, seed: int) -> None:
    """Fill a database that has no chats with 90 days of sample chats, traces and costs."""
    configure()
    if AgentContext.select().where(is_chat=True).first():
        raise click.ClickException(
            "This database already holds chats, and sample costs would be mixed with theirs. "
            "Set GLASSDESK_DATA to a new directory."
        )
    with click.progressbar(
        length=generations, label="Making sample data", show_pos=True, file=sys.stderr
    ) as bar:
        for made in fill(generations, seed):
            bar.update(made)
    with click.progressbar(pack(), label="Packing it for reports", file=sys.stderr) as steps:
        list(steps)
    click.echo(f"Added {generations:,} sample generations. An admin sees them all at /costs.")
