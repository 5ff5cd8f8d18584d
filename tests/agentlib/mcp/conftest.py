import functools
import itertools

import pytest

from tests.agentlib.mcp.servers import HttpShop, StdioShop, Turn
from webapp.agentlib.mcp.pool import pool


@pytest.fixture
def start_shop(tmp_path, database):
    started, numbers = [], itertools.count()

    def start(kind="http", name="shop"):
        diary = tmp_path / f"diary-{next(numbers)}.txt"
        started.append(StdioShop(diary, name) if kind == "stdio" else HttpShop(diary, name, kind))
        return started[-1]

    yield start
    pool.shut_down(wait=0.1)
    for shop in started:
        shop.stop()


@pytest.fixture
def shop(start_shop):
    return start_shop()


@pytest.fixture(params=["stdio", "http", "sessions", "sse"])
def any_shop(request, start_shop):
    return start_shop(request.param)


@pytest.fixture
def turn(provider):
    return functools.partial(Turn, provider)


@pytest.fixture
def server_file(tmp_path):
    return tmp_path / "agents" / "mcp.json"
