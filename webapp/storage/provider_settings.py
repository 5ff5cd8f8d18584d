"""Providers and models that admins set up in the browser. Credentials are stored encrypted."""

import base64
import json
from collections.abc import Callable
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from webapp.logs import keep_out_of_logs
from webapp.providers.choices import Choices, Credentials
from webapp.storage.admin_settings import edit_setting, setting
from webapp.storage.audit import record
from webapp.storage.base import Json
from webapp.storage.database import database
from webapp.storage.users import User

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

KEY = "providers"


class ProviderSettings:
    def __init__(self, secret_key: Callable[[], str]) -> None:
        self._secret_key = secret_key
        self._last: tuple[Json, Choices] = ({}, Choices())

    def load(self) -> Choices:
        """One short read. Nothing is decrypted again unless something has changed."""
        stored, last = setting(KEY), self._last
        if stored != last[0]:
            sealed, models = stored.get("credentials", {}), stored.get("models", {})
            choices = Choices(
                {provider: self._open(token) for provider, token in sealed.items()},
                tuple(f"{provider}/{name}" for provider in models for name in models[provider]),
                stored.get("default"),
            )
            last = self._last = stored, choices
        return last[1]

    def save_credentials(self, by: User, provider: str, new: Credentials, detail: str) -> None:
        """The key and the URL are sealed together, so neither can be changed alone."""
        token = self._cipher().encrypt(json.dumps([new.api_key, new.base_url]).encode()).decode()

        def edit(stored: Json) -> None:
            stored.setdefault("credentials", {})[provider] = token

        _change(by, "Saved a provider", detail, edit)

    def remove(self, by: User, provider: str) -> None:
        def edit(stored: Json) -> None:
            stored.get("credentials", {}).pop(provider, None)
            _offer(stored, provider, [])

        _change(by, "Removed a provider", provider, edit)

    def offer(self, by: User, provider: str, models: list[str]) -> None:
        detail = f"{provider}: {', '.join(models) or 'none'}"
        _change(by, "Chose models", detail, lambda stored: _offer(stored, provider, models))

    def set_default(self, by: User, name: str) -> None:
        _change(by, "Chose the default model", name, lambda stored: stored.update(default=name))

    def _cipher(self) -> Fernet:
        from cryptography.fernet import Fernet
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        derivation = HKDF(SHA256(), length=32, salt=None, info=b"glassdesk provider credentials")
        return Fernet(base64.urlsafe_b64encode(derivation.derive(self._secret_key().encode())))

    def _open(self, token: str) -> Credentials:
        from cryptography.fernet import InvalidToken

        try:
            opened = Credentials(*json.loads(self._cipher().decrypt(token)))
        except InvalidToken:
            return Credentials(readable=False)
        keep_out_of_logs(opened.api_key)
        return opened


def _offer(stored: Json, provider: str, models: list[str]) -> None:
    stored.setdefault("models", {})[provider] = models
    its_provider, _, model = (stored.get("default") or "").partition("/")
    if its_provider == provider and model not in models:
        stored["default"] = None


def _change(by: User, action: str, detail: str, edit: Callable[[Json], object]) -> None:
    def job(connection: Connection) -> None:
        edit_setting(connection, KEY, edit)
        record(connection, by, action, detail=detail)

    database().write(job)
