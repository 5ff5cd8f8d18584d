"""What every agent in a process shares: settings, database, models, and where updates go."""

import atexit
import shutil
import tempfile
import threading
from collections.abc import Callable

from sqlalchemy import Engine

from webapp.config import Settings, load_settings
from webapp.providers.catalog import Catalog
from webapp.providers.exchange import Json
from webapp.storage.database import Database, current
from webapp.storage.engines import new_engine
from webapp.storage.migrate import migrate
from webapp.storage.provider_settings import ProviderSettings
from webapp.storage.shared_redis import SharedRedis
from webapp.storage.urls import checked_url

Broadcast = Callable[[str, Json], object]
_IN_MEMORY = ("sqlite://", "sqlite:///:memory:")


class Environment:
    def __init__(self) -> None:
        self.broadcast: Broadcast | None = None
        self._settings: Settings | None = None
        self._catalog: Catalog | None = None
        self._lock = threading.RLock()

    @property
    def settings(self) -> Settings:
        with self._lock:
            if self._settings is None:
                self._settings = load_settings()
            return self._settings

    @property
    def catalog(self) -> Catalog:
        with self._lock:
            if self._catalog is None:
                self._catalog = _new_catalog(self.settings)
            return self._catalog

    def configure(
        self,
        *,
        database_url: str | None = None,
        broadcast: Broadcast | None = None,
        settings: Settings | None = None,
        engine: Engine | None = None,
    ) -> None:
        """Open and migrate the database. Whatever is not given comes from the environment.

        `broadcast(stream_id, payload)` receives tool status from agents that have a `stream_id`.
        """
        with self._lock:
            self._settings = settings or load_settings()
            self.broadcast = broadcast or _to_open_pages(self._settings)
            previous, self._catalog = self._catalog, _new_catalog(self._settings)
            if previous:
                self._catalog.stand_in = previous.stand_in
                previous.close()
            opened = open_database(engine or database_url or self._settings.database())
            replaced, current.database = current.database, opened
            if replaced:
                replaced.engine.dispose()

    def open_default(self) -> None:
        with self._lock:
            if current.database is None:
                self.broadcast = self.broadcast or _to_open_pages(self.settings)
                current.database = open_database(self.settings.database())


def _to_open_pages(settings: Settings) -> Broadcast | None:
    if not settings.redis_url:
        return None
    from webapp.agentlib.relay import Relay

    return Relay(SharedRedis(settings.redis_url), write_only=True).script_status


def _new_catalog(settings: Settings) -> Catalog:
    return Catalog(settings, load_choices=ProviderSettings(settings.secret_key).load)


def open_database(where: Engine | str) -> Database:
    opened = Database(_engine(where) if isinstance(where, str) else where)
    migrate(opened)
    return opened


def _engine(url: str) -> Engine:
    if url in _IN_MEMORY:  # Each thread would get an empty database of its own.
        directory = tempfile.mkdtemp(prefix="glassdesk-")
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        url = f"sqlite:///{directory}/glassdesk.db"
    return new_engine(checked_url(url))


environment = Environment()
configure = environment.configure
current.open_default = environment.open_default
