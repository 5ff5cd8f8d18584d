import os
from collections.abc import Iterator
from typing import Literal

import click
from sqlalchemy.exc import SQLAlchemyError

from webapp.agentlib import ChatAgent, ProviderError, User, configure
from webapp.agentlib.environment import environment
from webapp.agentlib.mcp import check_servers
from webapp.agents.registry import Registry
from webapp.config import Settings, SettingsError, load_settings
from webapp.providers.catalog import qualified
from webapp.providers.exchange import Usage
from webapp.providers.presets import PRESETS
from webapp.rendering.formats import plural
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.urls import shown

Finding = tuple[Literal["ok", "warn", "FAIL"], str]
_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


@click.command()
def command() -> None:
    """Check the settings, the database, the agents and each provider. It spends nothing."""
    failed = False
    for verdict, text in _findings():
        click.echo(f"{click.style(f'{verdict:4}', fg=_COLOURS[verdict])}  {text}")
        failed |= verdict == "FAIL"
    raise SystemExit(failed)


def _findings() -> Iterator[Finding]:
    try:
        settings = load_settings()
        yield "ok", f"Settings. Data is in {settings.data}"
        yield from _unknown_variables()
        configure(settings=settings)
        yield from _database()
    except (SettingsError, SQLAlchemyError, OSError) as error:
        yield "FAIL", str(getattr(error, "orig", error))
        return
    registry = Registry(settings.agents, quiet=True)
    for problem in registry.problems:
        yield "FAIL", f"Agent file {problem}"
    for agent in registry.agents.values():
        yield from _agent(agent)
    names = [environment.catalog.default_name(), *settings.model_names()]
    for agent in registry.agents.values():
        names += filter(None, [agent.model, *agent.fallback_models])
    yield from _models(list(dict.fromkeys(map(qualified, names))))


def _unknown_variables() -> Iterator[Finding]:
    known = set(Settings.model_fields)
    known |= {f"{name}_{setting}" for name in PRESETS for setting in ("api", "context_window")}
    for name in sorted(os.environ):
        if name.startswith("GLASSDESK_") and name.removeprefix("GLASSDESK_").lower() not in known:
            yield "warn", f"{name} is not a setting. Check its spelling."


def _database() -> Iterator[Finding]:
    if database().is_sqlite:
        with database().read() as connection:
            verdict = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()
        if verdict != "ok":
            yield "FAIL", f"The database is damaged: {verdict}. Restore a backup."
            return
    name = shown(database().engine.url)
    yield "ok", f"Database {name}, with {plural(User.select().count(), 'user')}"
    if not User.select().where(is_admin=True).first():
        yield "warn", "There is no admin yet. `glassdesk serve` prints a link that creates one."


def _agent(agent: type[ChatAgent]) -> Iterator[Finding]:
    yield "ok", f"Agent {agent.slug}"
    for server, usable, detail in check_servers(agent):
        yield "ok" if usable else "FAIL", f"Agent {agent.slug}, MCP server {server}: {detail}"


def _models(names: list[str]) -> Iterator[Finding]:
    catalog = environment.catalog
    offered: dict[str, set[str]] = {}
    for preset in catalog.configured():
        try:
            listed = catalog.transport(preset).list_models()
            offered[preset.name] = {name.removeprefix("models/") for name in listed}
            yield "ok", f"Provider {preset.name} offers {plural(len(listed), 'model')}"
        except ProviderError as error:
            # Some servers answer chats and have no list of models.
            yield (
                "warn" if error.status in (404, 405) else "FAIL",
                f"Provider {preset.name}: {error}",
            )
    for name in names:
        if embedded := catalog.embedded(name):
            yield "ok", f"Model {embedded.status().model} is embedded, and starts with the server"
            continue
        try:
            model = catalog.find(name)
        except ProviderError as error:
            yield "FAIL", f"Model {name}: {error}"
            continue
        assert model is not None
        listed_here = offered.get(model.dialect.preset.name)
        if listed_here and not {model.dialect.model, f"{model.dialect.model}:latest"} & listed_here:
            yield "warn", f"Model {name} is not in its provider's list. Check its spelling."
        elif model.rates(Usage(), now()) is None:
            yield "warn", f"Model {name} has no price, so its cost will show as unknown."
        else:
            yield "ok", f"Model {name}"
