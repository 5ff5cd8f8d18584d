import sys
from typing import Any

import click

from webapp import agentlib as lib
from webapp.agentlib.environment import environment
from webapp.agentlib.errors import explain
from webapp.agents.registry import Registry
from webapp.cli._people import user_named
from webapp.logs import set_up_logging
from webapp.rendering.formats import duration, plural, pretty, spending, unmasked


@click.command()
@click.argument("agent")
@click.argument("text")
@click.option("--user", "user_name", help="Ask as this person. The chat then shows in their list.")
@click.option("--chat", "chat_id", type=int, help="Continue this chat.")
@click.option("--model", help="Use this model in place of the agent's own.")
def command(
    agent: str, text: str, user_name: str | None, chat_id: int | None, model: str | None
) -> None:
    """Run one turn of AGENT. The reply goes to standard output, and the rest to standard error.

    With - as TEXT, the message is read from standard input.
    """
    lib.configure()
    set_up_logging(environment.settings.log_level)
    registry = Registry(environment.settings.agents)
    user = user_named(user_name) if user_name else None
    if user and user.disabled:
        raise click.ClickException(f"{user.name} is disabled. Enable the account first.")
    if (agent_class := registry.find(agent, user)) is None:
        known = ", ".join(registry.available_to(user))
        if agent in registry.agents:
            raise click.ClickException(f"Only some people may use {agent}. Name one with --user.")
        raise click.ClickException(f"No agent is named {agent}. Try: {known}.")
    fields: dict[str, Any] = {"chat_id": chat_id, "user": user}  # A script may have no user.
    terminal = _Terminal()
    try:
        instance = agent_class(**fields)
        prompt = instance.answer(sys.stdin.read() if text == "-" else text)
        if model:
            prompt.plan.choose_model(model)
        while (reply := terminal.show(prompt)).pending:
            prompt = instance.resume(reply.run_id, {a.id: _allowed(a) for a in reply.pending})
    except (ValueError, LookupError) as error:
        raise click.ClickException(str(error)) from None
    except Exception as error:
        raise click.ClickException(explain(error)[1]) from None
    finally:
        terminal.show_cost()


def _allowed(approval: lib.Approval) -> bool:
    arguments = unmasked(pretty(approval.arguments))
    if sys.stdin.isatty():
        return click.confirm(f"Allow {approval.name} with {arguments}?", err=True)
    click.echo(f"Denied {approval.name}: it needs approval, and there is no terminal.", err=True)
    return False


class _Terminal:
    def __init__(self) -> None:
        self._run_id = 0
        self._mid_line = False

    def show(self, prompt: lib.Prompt[Any]) -> lib.Reply[Any]:
        for event in prompt.stream():
            self._run_id = event.run_id
            match event:
                case lib.TextDelta(text=text):
                    # A model could otherwise write escape codes that steer the terminal.
                    click.echo(text.translate(_CONTROLS), nl=False)
                    self._mid_line = not text.endswith("\n")
                case lib.ToolStarted(name=name, description=description):
                    self._aside(f"● {name}  {description or ''}")
                case lib.ToolProgress(text=text) | lib.TurnNotice(text=text):
                    self._aside(f"  {text}")
                case lib.ToolFinished(status="done"):
                    cached = " (cached)" if event.cached else ""
                    self._aside(f"✓ {event.name}  {duration(event.duration_ms)}{cached}")
                case lib.ToolFinished():
                    self._aside(f"✗ {event.name}  {event.result['error']}")
                case lib.TurnFinished(reply=reply) | lib.TurnPaused(reply=reply):
                    pass
        return reply

    def show_cost(self) -> None:
        if run := lib.AgentRun.find(self._run_id):
            tokens, chat = plural(run.total_tokens, "token"), f"chat {run.context_id}"
            facts = (run.model, tokens, duration(run.duration_ms), spending(run), chat)
            self._aside(" · ".join([*filter(None, facts), f"trace {run.trace_id}"]))

    def _aside(self, line: str) -> None:
        if self._mid_line:
            click.echo()
            self._mid_line = False
        click.secho(unmasked(line.rstrip()), dim=True, err=True)


_CONTROLS = dict.fromkeys({*range(32), *range(127, 160)} - {ord("\n"), ord("\t")})
