"""Which models a person may pick, and how the embedded one is getting on."""

from flask import Blueprint, render_template

from webapp.agentlib import ChatAgent, ProviderError
from webapp.agentlib.environment import environment
from webapp.providers.catalog import qualified
from webapp.providers.embedded import Status
from webapp.runtime.queueing import Refused
from webapp.web.extensions import runtime

bp = Blueprint("models", __name__)


def own_model(agent: type[ChatAgent]) -> str:
    return qualified(agent.model or environment.catalog.default_name())


def pickable_models() -> list[str]:
    """The default, and what is listed. With no list, the environment's providers' defaults."""
    catalog = environment.catalog
    listed = [qualified(name) for name in runtime().settings.model_names()]
    listed = listed or catalog.chosen_models()
    if not listed and not runtime().settings.model:
        presets = filter(catalog.is_from_environment, catalog.configured())
        listed = [f"{p.name}/{p.default_model}" for p in presets if p.default_model]
    return list(dict.fromkeys([catalog.default_name(), *listed]))


def checked_model(name: str | None) -> str | None:
    """`None` stands for the agent's own."""
    if name and name not in pickable_models():
        raise Refused(f"{name[:100]} is not one of the models on offer here.")
    return name or None


@bp.app_template_filter()
def model_label(name: str) -> str:
    if embedded := environment.catalog.embedded(name):
        return f"{embedded.status().model.rpartition('/')[2]} (local)"
    return name.partition("/")[2] or name


@bp.app_template_test("embedded")
def _is_embedded(name: str) -> bool:
    return environment.catalog.embedded(name) is not None


@bp.app_template_global()
def embedded_status() -> Status | None:
    """`None` unless the default model is the embedded one."""
    embedded = environment.catalog.embedded(environment.catalog.default_name())
    return embedded.status() if embedded else None


@bp.app_template_global()
def model_problem() -> str | None:
    """Why the default model cannot be called, if the settings alone show that."""
    catalog = environment.catalog
    try:
        if not catalog.embedded(name := catalog.default_name()):
            catalog.find(name)
    except ProviderError as error:
        return str(error)
    return None


def context_window(name: str) -> int | None:
    catalog = environment.catalog
    if name.startswith("local/"):  # A reply names the file that answered, and not the setting.
        name = catalog.default_name()
        if not ((embedded := catalog.embedded(name)) and embedded.status().stage == "ready"):
            return None
    try:
        model = catalog.find(name)
    except ProviderError:
        return None
    return model.context_window if model else None


@bp.get("/model/status")
def status() -> str:
    return render_template("chats/_model_status.html")
