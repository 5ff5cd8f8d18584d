"""Where admins connect providers and choose models. None is called unless a test is asked for."""

import re

from flask import abort, flash, render_template, request, url_for
from flask.typing import ResponseReturnValue

from webapp.agentlib.environment import environment
from webapp.providers.catalog import EMBEDDED_DEFAULT
from webapp.providers.choices import Credentials
from webapp.providers.endpoint import Endpoint
from webapp.providers.errors import ProviderError
from webapp.providers.presets import PRESETS, Preset
from webapp.providers.transport import HttpTransport
from webapp.runtime.queueing import Refused
from webapp.storage.audit import record
from webapp.storage.database import database
from webapp.storage.provider_settings import ProviderSettings
from webapp.web.access import admin_pages, me
from webapp.web.extensions import go_to, runtime
from webapp.web.models import pickable_models

bp = admin_pages("providers", "/providers")
MAX_CREDENTIAL = 8192
MAX_MODELS = 500
MAX_MODEL_NAME = 200
_LABELS = {
    "openai": "OpenAI",
    "azure": "Azure OpenAI",
    "openrouter": "OpenRouter",
    "deepseek": "DeepSeek",
    "llamacpp": "llama.cpp",
    "vllm": "vLLM",
}


@bp.before_request
def _use_the_latest_settings() -> None:
    environment.catalog.refresh()


@bp.app_template_filter()
def provider_label(name: str) -> str:
    return _LABELS.get(name, name.capitalize())


def _store() -> ProviderSettings:
    return ProviderSettings(runtime().settings.secret_key)


def _applied(message: str, url: str) -> ResponseReturnValue:
    catalog = environment.catalog
    catalog.refresh()
    if (embedded := catalog.embedded(catalog.default_name())) and embedded.status().stage == "idle":
        embedded.start()
    flash(message)
    return go_to(url)


def _preset_or_404(name: str) -> Preset:
    return PRESETS.get(name) or abort(404)


def _shown_url(preset: Preset, credentials: Credentials | None) -> str:
    """Without the password or the query, which may be secrets."""
    if not (credentials and credentials.base_url):
        return preset.base_url or ""
    try:
        return Endpoint.parse(credentials.base_url, None, preset.path).url
    except ValueError:
        return ""


def _chosen(preset: Preset) -> list[str]:
    names = (name.partition("/") for name in environment.catalog.choices().models)
    return [model for provider, _, model in names if provider == preset.name]


def _default_options() -> list[str]:
    return list(
        dict.fromkeys([*pickable_models(), *environment.catalog.chosen_models(), EMBEDDED_DEFAULT])
    )


@bp.get("")
def index() -> str:
    catalog = environment.catalog
    connected = [
        {
            "name": preset.name,
            "credentials": (credentials := catalog.credentials(preset)),
            "url": _shown_url(preset, credentials),
            "from_environment": catalog.is_from_environment(preset),
            "models": _chosen(preset),
        }
        for preset in catalog.configured()
    ]
    return render_template(
        "admin/providers.html",
        connected=connected,
        others=[p.name for p in PRESETS.values() if not catalog.credentials(p)],
        default=catalog.default_name(),
        options=_default_options(),
        pickable=pickable_models(),
        settings=runtime().settings,
    )


def _page(preset: Preset, listed: list[str] | None = None, error: str | None = None) -> str:
    catalog, chosen = environment.catalog, _chosen(preset)
    credentials = catalog.credentials(preset)
    if credentials and not chosen and (usual := preset.default_model):
        suggested = [usual] if (usual in listed if listed else not credentials.base_url) else []
    else:
        suggested = []
    return render_template(
        "admin/provider.html",
        preset=preset,
        credentials=credentials,
        url=_shown_url(preset, credentials),
        from_environment=catalog.is_from_environment(preset),
        is_saved=preset.name in catalog.choices().credentials,
        ticked=chosen or suggested,
        listed=listed,
        error=error,
        settings=runtime().settings,
    )


@bp.get("/<name>")
def show(name: str) -> str:
    return _page(_preset_or_404(name))


def _typed_credentials(preset: Preset) -> Credentials:
    """A field that is left as it was keeps what is stored."""
    stored = environment.catalog.credentials(preset) or Credentials()
    key = request.form.get("api_key", "").strip().strip("\"'").removeprefix("Bearer ")
    key = key.removeprefix(f"{preset.name.upper()}_API_KEY=").strip("\"'")
    typed = request.form.get("base_url", "").strip().rstrip("/") or preset.base_url or ""
    if not re.fullmatch(rf"[!-~]{{0,{MAX_CREDENTIAL}}}", key):
        raise Refused("The key holds spaces or other characters that no key has. Paste it again.")
    try:
        Endpoint.parse(typed if typed.isprintable() and len(typed) <= MAX_CREDENTIAL else "", None)
    except ValueError:
        raise Refused(
            "The base URL must begin with http:// or https://, and any punctuation in its "
            "password must be percent-encoded."
        ) from None
    if typed == _shown_url(preset, stored):
        url = stored.base_url
    else:
        url = None if typed == preset.base_url else typed
    if not key and stored.api_key and not request.form.get("no_key"):
        if url != stored.base_url:
            raise Refused("A saved key is never sent to a new base URL. Paste the key again.")
        key = stored.api_key
    if preset.needs_key and not key and not url:
        raise Refused(f"{provider_label(preset.name)} needs a key.")
    return Credentials(key or None, url)


def _ask_for_models(preset: Preset, transport: HttpTransport) -> list[str]:
    detail = f"{preset.name} at {transport.endpoint.host}"
    admin = me()
    database().write(lambda c: record(c, admin, "Tested a provider", detail=detail))
    names = (name for name in transport.list_models() if isinstance(name, str))
    return sorted({name.removeprefix("models/") for name in names if _is_model_name(name)})


def _failure(error: ProviderError) -> str:
    if error.status in (404, 405):
        return (
            "There is no list of models at this address. Check the base URL, which often ends in "
            "/v1. If this server has no such list, save without testing."
        )
    return str(error)


@bp.post("/<name>")
def save(name: str) -> ResponseReturnValue:
    """Credentials that fail their test do not replace ones that work."""
    preset, catalog, listed = _preset_or_404(name), environment.catalog, None
    if catalog.is_from_environment(preset):
        raise Refused(f"The environment sets up {provider_label(name)}, and wins.", 409)
    try:
        typed = _typed_credentials(preset)
        if request.form.get("test"):
            url = typed.base_url or preset.base_url or ""
            transport = HttpTransport(name, Endpoint.parse(url, typed.api_key, preset.path))
            listed = _ask_for_models(preset, transport)
    except Refused as refusal:
        return _page(preset, error=f"Nothing was saved. {refusal}"), 422
    except ProviderError as error:
        return _page(preset, error=f"Nothing was saved. {_failure(error)}"), 422
    if typed != (before := catalog.credentials(preset)):
        host = Endpoint.parse(_shown_url(preset, typed), None).host
        is_new = typed.api_key and typed.api_key != (before and before.api_key)
        detail = f"{name} at {host}{', with a new key' if is_new else ''}"
        _store().save_credentials(me(), name, typed, detail)
        catalog.refresh()
    if listed is not None:
        return _page(preset, listed)
    flash("Saved, and not tested. Now choose its models.")
    return go_to(url_for(".show", name=name))


@bp.post("/<name>/test")
def test(name: str) -> ResponseReturnValue:
    preset = _preset_or_404(name)
    if not environment.catalog.credentials(preset):
        raise Refused(f"Connect {provider_label(name)} first.", 409)
    try:
        return _page(preset, _ask_for_models(preset, environment.catalog.transport(preset)))
    except ProviderError as error:
        return _page(preset, error=_failure(error)), 422


def _is_model_name(name: str) -> bool:
    return 0 < len(name) <= MAX_MODEL_NAME and name.isprintable()


@bp.post("/<name>/models")
def choose_models(name: str) -> ResponseReturnValue:
    preset = _preset_or_404(name)
    if not environment.catalog.credentials(preset):
        raise Refused(f"Connect {provider_label(name)} first.", 409)
    typed = re.findall(r"[^\s,;]+", request.form.get("more", ""))
    if not preset.routes:
        typed = [model.removeprefix(f"{name}/") for model in typed]
    models = list(dict.fromkeys([*request.form.getlist("models"), *typed]))
    if len(models) > MAX_MODELS or not all(map(_is_model_name, models)):
        raise Refused(
            f"A provider can offer {MAX_MODELS} models, "
            f"with names of up to {MAX_MODEL_NAME} printable characters."
        )
    _store().offer(me(), name, models)
    return _applied("The models are saved.", url_for(".index"))


@bp.post("/<name>/delete")
def remove(name: str) -> ResponseReturnValue:
    _store().remove(me(), _preset_or_404(name).name)
    return _applied(f"What was saved for {provider_label(name)} is removed.", url_for(".index"))


@bp.post("")
def choose_default() -> ResponseReturnValue:
    if runtime().settings.model:
        raise Refused("GLASSDESK_MODEL sets the default model, and the environment wins.", 409)
    if (name := request.form.get("default", "")) not in _default_options():
        raise Refused(f"{name[:100]} is not one of the models on offer here.")
    _store().set_default(me(), name)
    return _applied("The default model is saved.", url_for(".index"))
