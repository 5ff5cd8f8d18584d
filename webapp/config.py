"""Typed settings, read from the environment and from a `.env` file in the working directory."""

import os
import re
import secrets
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from dotenv import dotenv_values
from filelock import FileLock
from platformdirs import user_data_path
from pydantic import Field, HttpUrl, IPvAnyNetwork, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries static/, templates/ and migrations/ inside the package; a checkout, beside it.
ASSETS = _PACKAGE if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent


class SettingsError(Exception):
    """A setting that cannot be used. The message names it."""


def writable(path: Path) -> Path:
    """The usual cause of a refusal is one earlier run as root."""
    if path.exists() and not os.access(path, os.R_OK | os.W_OK | (os.X_OK * path.is_dir())):
        raise SettingsError(
            f"This user cannot write to {path}. Change its owner, or set GLASSDESK_DATA."
        )
    return path


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="GLASSDESK_", env_ignore_empty=True)

    data: Path = Field(default_factory=lambda: user_data_path("glassdesk"))
    agents: Path = Path("agents")
    model: str | None = None
    models: str = ""  # More models for people to pick from, separated by commas.
    titles: bool = True  # Whether a model names chats whose first message is long.
    database_url: str | None = Field(default=None, repr=False)
    redis_url: str | None = Field(default=None, repr=False)  # Turns then run on workers.
    reload: bool = False  # Whether to pick up edits to the agents directory.
    url: str | None = None  # What people open, when a proxy is in front.
    trusted_proxies: Annotated[list[IPvAnyNetwork], NoDecode] = []
    max_turns: int = Field(default=1000, ge=1)  # Running at once, on all workers together.
    max_turns_per_user: int = Field(default=500, ge=1)  # Running at once. More wait.
    max_requests_per_user: int = Field(default=12_000, ge=1)  # In a minute.
    max_requests_per_address: int = Field(default=6000, ge=1)  # Likewise, when not signed in.
    max_sockets: int = Field(default=1000, ge=1)
    max_sockets_per_user: int = Field(default=20, ge=1)
    max_api_requests: int = Field(default=500, ge=1)  # Open at once.
    max_api_requests_per_user: int = Field(default=250, ge=1)
    api_requests_per_minute: int = Field(default=3000, ge=1)  # For each person.
    metrics_token: str | None = Field(default=None, repr=False)  # Turns `/metrics` on.
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"
    # Single sign-on. Lists are separated by commas.
    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: str | None = Field(default=None, repr=False)
    oidc_name: str = "single sign-on"
    oidc_scopes: str = "openid email profile"
    oidc_domains: str = ""
    oidc_member_groups: str = ""
    oidc_admin_groups: str = ""
    oidc_groups_claim: str = "groups"
    oidc_hours: int = Field(default=24, ge=1, le=720)  # How long its sign-ins last.

    @field_validator("data", "agents")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()

    @field_validator("log_level", mode="before")
    @classmethod
    def _any_case(cls, level: str) -> str:
        return level.upper()

    @field_validator("url")
    @classmethod
    def _as_browsers_write_it(cls, url: str | None) -> str | None:
        """Origins are compared as text, so drop a default port and put the host in lower case."""
        if url is None:
            return None
        if not re.fullmatch(r"(?ia)https?://[^/?#@\s]+(/[\w.~-]+)*/?", url.strip()):
            raise ValueError("write it like https://example.com or https://example.com:8443/ai")
        return str(HttpUrl(url.strip())).rstrip("/")

    @field_validator("redis_url")
    @classmethod
    def _names_redis(cls, url: str | None) -> str | None:
        form = r"rediss?://([^/\s]*@)?([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/\d*)?(\?\S*)?"
        if url is not None and not re.fullmatch(form, url := url.strip()):
            raise ValueError("write it like redis://localhost:6379/0 or rediss://:PASSWORD@HOST")
        # Celery, unlike Redis's own client, would not check the certificate.
        if url and url.startswith("rediss:") and "ssl_cert_reqs=" not in url:
            url += f"{'&' if '?' in url else '?'}ssl_cert_reqs=required"
        return url

    @field_validator("trusted_proxies", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    def root(self) -> str:
        """The path under which the app is served, such as `/ai`, or nothing."""
        return urlsplit(self.url or "").path

    def model_names(self) -> list[str]:
        return [name.strip() for name in self.models.split(",") if name.strip()]

    def data_directory(self) -> Path:
        """The data directory, created if needed so that only its owner can enter it."""
        try:
            self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise SettingsError(
                f"GLASSDESK_DATA: cannot make the directory {self.data}: {reason}."
            ) from None
        return writable(self.data)

    def database(self) -> str:
        if self.database_url:
            # Flask-SQLAlchemy would look for a relative path somewhere other than commands do.
            relative = r"^sqlite:///(?![/:]|file:|$)"
            return re.sub(relative, lambda m: f"{m[0]}{Path.cwd()}/", self.database_url)
        path = self.data_directory() / "glassdesk.db"
        if not path.exists():
            path.touch(mode=0o600)
        return f"sqlite:///{path}"

    def secret_key(self) -> str:
        """The key that signs cookies, generated on first use."""
        path = self.data_directory() / "secret-key"
        with FileLock(writable(path.with_suffix(".lock"))):
            if not os.access(path, os.R_OK):  # A key that was made read-only is fine.
                writable(path).touch(mode=0o600)
            if not (key := path.read_text().strip()):
                path.write_text(key := secrets.token_urlsafe(48))
        return key


def load_settings() -> Settings:
    """Read the settings. `.env` joins the environment, so providers and tools see it too."""
    try:
        for name, value in dotenv_values(".env", encoding="utf-8-sig").items():
            if value is not None:
                os.environ.setdefault(name, value)
        settings = Settings()
        if settings.agents.is_dir():  # Another user's directory fails here, with its name.
            os.scandir(settings.agents).close()
        return settings
    except UnicodeDecodeError as error:
        raise SettingsError(".env is not UTF-8 text. Save it again as UTF-8.") from error
    except OSError as error:
        raise SettingsError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except ValidationError as error:
        problems = (f"GLASSDESK_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise SettingsError("; ".join(problems).replace("Value error, ", "")) from None
