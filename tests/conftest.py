import os
import re
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.support.mock_provider import MockProvider
from webapp.agentlib import User, configure, tool_cache
from webapp.agentlib.testing import ScriptedProvider
from webapp.config import Settings
from webapp.providers.presets import PRESETS
from webapp.storage.database import current

pytest_plugins = ["tests.support.web"]
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
OUR_VARIABLES = re.compile(f"(GLASSDESK|{'|'.join(PRESETS).upper()})_")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the developer's keys, data or `.env`, and none can reach a real model."""
    before = dict(os.environ)
    for name in filter(OUR_VARIABLES.match, before):
        del os.environ[name]
    os.environ["GLASSDESK_DATA"] = str(tmp_path / "data")
    os.environ["GLASSDESK_AGENTS"] = str(tmp_path / "agents")
    os.environ["GLASSDESK_MODEL"] = "openai/gpt-4o-mini"
    monkeypatch.chdir(tmp_path)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(scope="session")
def migrated_database(tmp_path_factory):
    directory = tmp_path_factory.mktemp("migrated")
    configure(settings=Settings(data=directory))
    current.database.engine.dispose()
    return directory / "glassdesk.db"


@pytest.fixture
def database(tmp_path, migrated_database, isolated):
    """A real, empty SQLite database in this test's data directory."""
    (tmp_path / "data").mkdir(mode=0o700, exist_ok=True)
    shutil.copy(migrated_database, tmp_path / "data")
    configure()
    tool_cache.__init__()
    yield current.database
    current.database.engine.dispose()


@pytest.fixture
def alice(database):
    return User.create("alice")


@pytest.fixture
def bob(database):
    return User.create("bob")


@pytest.fixture
def provider(database):
    with ScriptedProvider() as scripted:
        yield scripted


@pytest.fixture
def mock_server(isolated):
    """A model behind real HTTP, as `openai/gpt-4o-mini`."""
    with MockProvider() as server:
        os.environ["OPENAI_BASE_URL"] = server.url
        os.environ["OPENAI_API_KEY"] = "sk-test-0123456789"
        yield server
