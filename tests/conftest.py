import gc
import os
import re
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.support.mock_provider import MockProvider
from webapp.agentlib import User, configure, tool_cache
from webapp.agentlib.environment import open_database
from webapp.agentlib.testing import ScriptedProvider
from webapp.providers.presets import PRESETS
from webapp.runtime.service import Runtime
from webapp.storage.database import current

pytest_plugins = ["tests.support.postgres", "tests.support.web", "tests.support.cluster"]
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
OUR_VARIABLES = re.compile(f"(GLASSDESK|OTEL|{'|'.join(PRESETS).upper()})_")


def pytest_addoption(parser):
    parser.addoption(
        "--database",
        choices=["sqlite", "postgres"],
        default="sqlite",
        help="What the `database` fixture is. With postgres, only tests that use it are run.",
    )


def pytest_collection_modifyitems(config, items):
    """A test that asks for `postgres` by name runs once, with those that need no database."""
    if config.getoption("database") == "postgres":
        others = [item for item in items if not _suits_either_database(item)]
        config.hook.pytest_deselected(items=others)
        items[:] = filter(_suits_either_database, items)


def pytest_collection_finish():
    """By default, an eighth of the run goes to looking for garbage among modules and tests."""
    gc.freeze()
    gc.set_threshold(20_000)


def _suits_either_database(item):
    names = item.fixturenames
    left_out = item.get_closest_marker("sqlite") or item.get_closest_marker("once")
    return "storage" in names and "postgres" not in names and not left_out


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


@pytest.fixture(autouse=True)
def no_app_outlives_its_test(isolated, monkeypatch):
    """Its sweeps would take later tests' turns, and fail them for want of their agents."""
    started, start = set(), Runtime.start
    monkeypatch.setattr(Runtime, "start", lambda *a, **k: (started.add(a[0]), start(*a, **k))[1])
    yield
    for runtime in started:
        if not runtime._closed.is_set():
            runtime.close()


@pytest.fixture(scope="session")
def migrated_database(tmp_path_factory):
    directory = tmp_path_factory.mktemp("migrated")
    open_database(f"sqlite:///{directory}/glassdesk.db").engine.dispose()
    return directory / "glassdesk.db"


@pytest.fixture
def storage(request, isolated):
    """Which database this test and its processes use. Nothing is opened yet."""
    if "postgres" in request.fixturenames or request.config.getoption("database") == "postgres":
        request.getfixturevalue("postgres")
        return "postgres"
    return "sqlite"


@pytest.fixture
def database(request, tmp_path, storage):
    """A real, empty database: SQLite in this test's data directory, or PostgreSQL."""
    (tmp_path / "data").mkdir(mode=0o700, exist_ok=True)
    if storage == "sqlite":
        shutil.copy(request.getfixturevalue("migrated_database"), tmp_path / "data")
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
