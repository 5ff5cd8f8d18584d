"""Finds the model that a name such as `openai/gpt-5` stands for."""

import os
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from urllib.parse import urlsplit

from webapp.config import Settings
from webapp.providers.chat_reader import ChatReader
from webapp.providers.choices import Choices, Credentials
from webapp.providers.embedded import EmbeddedModel, EmbeddedModelError
from webapp.providers.endpoint import Endpoint
from webapp.providers.errors import SetupError
from webapp.providers.exchange import Completion, Usage
from webapp.providers.presets import LOCAL, PRESETS, Api, Dialect, Preset
from webapp.providers.prices import FREE, Rates, listed_model, listed_rates
from webapp.providers.reader import Reader
from webapp.providers.responses_reader import ResponsesReader
from webapp.providers.transport import HttpTransport, Transport

EMBEDDED_DEFAULT = "local/default"
CHOICES_KEPT_SECONDS = 1.0
_BARE_NAMES = {r"gpt-|o\d": "openai", "claude-": "anthropic", "gemini-": "gemini"}


@dataclass(slots=True)
class Model:
    dialect: Dialect
    transport: Transport
    fixed_rates: Rates | None = None
    # From a setting or the preset. Otherwise the price list may know it.
    known_window: int | None = None

    @property
    def name(self) -> str:
        return f"{self.dialect.preset.name}/{self.dialect.model}"

    @property
    def path(self) -> str:
        return "/responses" if self.dialect.api == "responses" else "/chat/completions"

    @property
    def context_window(self) -> int | None:
        if self.known_window:
            return self.known_window
        listed = listed_model(self.dialect.preset.price_list, self.dialect.model)
        return listed.context_window if listed else None

    def reader(self, stops: Sequence[str] = ()) -> Reader:
        return ResponsesReader(stops) if self.dialect.api == "responses" else ChatReader(stops)

    def afresh(self) -> Model:
        """The same model, to which none of its earlier reasoning state is sent."""
        return replace(self, dialect=replace(self.dialect, origin=f"{self.dialect.origin} afresh"))

    def rates(self, usage: Usage, at: datetime, reply: Completion | None = None) -> Rates | None:
        """The name in the reply comes first: a request may name only a deployment or an alias."""
        if self.fixed_rates:
            return self.fixed_rates
        price_list, tier = self.dialect.preset.price_list, reply.service_tier if reply else None
        names = [name for name in (reply and reply.model, self.dialect.model) if name]
        if ":" in self.dialect.model:  # A variant such as `:free`, which the reply does not name.
            names.reverse()
        return next(
            filter(None, (listed_rates(price_list, n, usage, at, tier) for n in names)), None
        )


def qualified(name: str) -> str:
    """Give a well-known bare name its provider."""
    provider = next((p for start, p in _BARE_NAMES.items() if re.match(start, name)), None)
    return f"{provider}/{name}" if provider and "/" not in name else name


def preset_named(provider: str) -> Preset:
    return LOCAL if provider == LOCAL.name else PRESETS.get(provider) or Preset(provider)


class Catalog:
    def __init__(
        self,
        settings: Settings,
        environment: Mapping[str, str] = os.environ,
        load_choices: Callable[[], Choices] = Choices,
    ) -> None:
        self._settings = settings
        self._environment = environment
        self._load_choices = load_choices
        self._choices = Choices()
        self._stale_at = 0.0
        self._refreshing = threading.Lock()  # Never taken while `_lock` is held.
        self._models: dict[str, Model] = {}
        self._transports: dict[str, HttpTransport] = {}
        self._embedded: dict[str, EmbeddedModel] = {}
        self._lock = threading.RLock()
        # While set, this answers for every model. Tests put a scripted provider here.
        self.stand_in: Callable[[str], Model] | None = None

    def choices(self) -> Choices:
        """What admins have set up. A change made in another process shows within a second."""
        if time.monotonic() >= self._stale_at:
            with self._refreshing:
                if time.monotonic() >= self._stale_at:
                    self._adopt(self._load_choices())
        return self._choices

    def refresh(self) -> None:
        with self._refreshing:
            self._adopt(self._load_choices())

    def _adopt(self, choices: Choices) -> None:
        if choices != self._choices:
            with self._lock:  # Calls under way keep the transport that they have.
                before, self._choices = self._choices, choices
                for name in PRESETS:
                    if before.credentials.get(name) != choices.credentials.get(name):
                        self._transports.pop(name, None)
                        self._models.clear()
            was_default = self._default_name(before)
            if was_default != self._default_name(choices) and (idle := self.embedded(was_default)):
                idle.stop()
        self._stale_at = time.monotonic() + CHOICES_KEPT_SECONDS

    def is_from_environment(self, preset: Preset) -> bool:
        return bool(self._own(preset, "API_KEY") or self._own(preset, "BASE_URL"))

    def credentials(self, preset: Preset) -> Credentials | None:
        self.choices()
        return self._credentials(preset)

    def _credentials(self, preset: Preset) -> Credentials | None:
        """All from the environment or all from an admin, so no key meets the other's URL."""
        if self.is_from_environment(preset):
            return Credentials(self._own(preset, "API_KEY"), self._own(preset, "BASE_URL"))
        return self._choices.credentials.get(preset.name)

    def chosen_models(self) -> list[str]:
        """Those that admins offer, of the providers that are still set up."""
        names = self.choices().models
        return [name for name in names if self._credentials(preset_named(name.partition("/")[0]))]

    def configured(self) -> list[Preset]:
        """The providers that have a key or a base URL."""
        return [p for p in PRESETS.values() if self.credentials(p)]

    def default_name(self) -> str:
        return self._default_name(self._choices if self._settings.model else self.choices())

    def _default_name(self, choices: Choices) -> str:
        if self._settings.model:
            return qualified(self._settings.model.strip())
        if choices.default:
            return choices.default
        configured = sorted(
            filter(self.is_from_environment, PRESETS.values()),
            key=lambda p: (not self._own(p, "API_KEY"), not p.default_model),
        )
        if not configured:
            return EMBEDDED_DEFAULT
        return f"{configured[0].name}/{configured[0].default_model or ''}"

    def embedded(self, name: str) -> EmbeddedModel | None:
        """The embedded model that this name means, if it means one. Nothing is started."""
        provider, _, spec = name.partition("/")
        if provider.lower() != LOCAL.name or self.stand_in:
            return None
        with self._lock:
            if spec not in self._embedded:
                self._embedded[spec] = EmbeddedModel(spec, self._settings.data_directory())
            return self._embedded[spec]

    def find(self, name: str, *, wait: float = 0) -> Model | None:
        """The model, or `None` if it is embedded and not ready within `wait` seconds."""
        name = qualified(name)
        if self.stand_in:
            return self.stand_in(name)
        if embedded := self.embedded(name):
            return self._find_embedded(embedded, wait)
        self.choices()
        with self._lock:
            if name not in self._models:
                self._models[name] = self._hosted(name)
            return self._models[name]

    def transport(self, preset: Preset) -> HttpTransport:
        self.choices()
        with self._lock:
            return self._transport(preset)

    def _transport(self, preset: Preset) -> HttpTransport:
        variable = preset.name.upper()
        credentials = self._credentials(preset) or Credentials()
        if not credentials.readable:
            raise SetupError(
                f"The saved key for {preset.name} cannot be decrypted, because the secret-key "
                "file has changed. An admin needs to enter it again under Admin, Providers."
            )
        key, own_url = credentials.api_key, credentials.base_url
        if not (base_url := own_url or preset.base_url):
            raise SetupError(f"Set {variable}_BASE_URL to use {preset.name}.")
        if preset.needs_key and not key and not own_url:
            raise SetupError(f"Set {variable}_API_KEY to use {preset.name}.")
        if key and not (key.isascii() and key.isprintable()):
            raise SetupError(
                f"{variable}_API_KEY holds characters that no key has. Paste it again."
            )
        try:
            endpoint = Endpoint.parse(base_url, key, preset.path)
        except ValueError:
            raise SetupError(
                f"{variable}_BASE_URL must be a URL that begins with http:// or https://, "
                "with any punctuation in its password percent-encoded."
            ) from None
        return self._transports.setdefault(preset.name, HttpTransport(preset.name, endpoint))

    def close(self) -> None:
        for embedded in self._embedded.values():
            embedded.stop()

    def _own(self, preset: Preset, setting: str, prefix: str = "") -> str | None:
        return self._environment.get(f"{prefix}{preset.name.upper()}_{setting}", "").strip() or None

    def _hosted(self, name: str) -> Model:
        provider, slash, model = name.partition("/")
        if not slash or (preset := PRESETS.get(provider.lower())) is None:
            known = ", ".join([*PRESETS, LOCAL.name])
            raise SetupError(f"Write the model {name!r} as provider/model, with one of: {known}.")
        if not model:
            raise SetupError(f"Name a model for {provider}: set GLASSDESK_MODEL={provider}/NAME.")
        transport, api = self._transport(preset), self._api(preset)
        vendor = model.partition("/")[0] if preset.routes else ""
        origin = f"{preset.name} {api} {urlsplit(transport.endpoint.url).hostname} {vendor}".strip()
        if api == "responses" and not re.match(preset.thinkers, model):
            origin += " plain"  # A model that cannot reason is not sent another's reasoning.
        return Model(Dialect(preset, api, model, origin), transport, None, self._window(preset))

    def _window(self, preset: Preset) -> int | None:
        if (typed := self._own(preset, "CONTEXT_WINDOW", "GLASSDESK_")) is None:
            return preset.context_window
        if not re.fullmatch(r"[1-9]\d*([,_ ]\d{3})*", typed):
            name = f"GLASSDESK_{preset.name.upper()}_CONTEXT_WINDOW"
            raise SetupError(f"{name} must be a whole number of tokens, such as 32768.")
        return int(re.sub(r"\D", "", typed))

    def _api(self, preset: Preset) -> Api:
        gateway = preset.name == "openai" and (self._credentials(preset) or Credentials()).base_url
        match (self._own(preset, "API", "GLASSDESK_") or "").lower():
            case "chat":
                return "chat"
            case "responses":
                return "responses"
            case "":
                return "chat" if gateway else preset.api
        raise SetupError(f"GLASSDESK_{preset.name.upper()}_API must be chat or responses.")

    def _find_embedded(self, embedded: EmbeddedModel, wait: float) -> Model | None:
        try:
            if embedded.status().stage in ("idle", "failed"):
                embedded.start()
            server = embedded.wait(wait)
        except EmbeddedModelError as error:
            raise SetupError(str(error)) from error
        if server is None:
            return None
        with self._lock:
            if server.api_key not in self._models:  # A restarted server has a new key and port.
                self._models[server.api_key] = Model(
                    Dialect(LOCAL, "chat", server.model, f"local {server.model}"),
                    HttpTransport(LOCAL.name, Endpoint.parse(server.base_url, server.api_key)),
                    FREE,
                    server.context_window,
                )
            return self._models[server.api_key]
