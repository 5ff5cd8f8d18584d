import httpx2
import pytest
from openai import OpenAI

from tests.support.api import bearer
from webapp.storage.api_keys import create_key


@pytest.fixture
def api_for(app):
    """`api_for(alice)` sends her key with every request, and no cookie."""

    def make(user):
        client = app.test_client()
        client.environ_base["HTTP_AUTHORIZATION"] = bearer(user)["Authorization"]
        return client

    return make


@pytest.fixture
def api(api_for, alice):
    return api_for(alice)


@pytest.fixture
def openai(site, alice):
    """The official client, with its usual two retries."""
    key, http = create_key(alice, "Tests"), httpx2.Client(trust_env=False)
    with OpenAI(base_url=f"{site}/v1", api_key=key, http_client=http) as client:
        yield client
