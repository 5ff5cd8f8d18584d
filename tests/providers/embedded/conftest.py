import os

import pytest

from tests.providers.embedded import helpers, tiny
from tests.providers.embedded.mock_hub import MockHub
from webapp.providers.embedded import EmbeddedModel


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def embedded(data):
    """Makes models, and stops them afterwards."""
    made = []

    def make(spec, data=data):
        made.append(EmbeddedModel(str(spec), data))
        return made[-1]

    yield make
    for model in made:
        model.stop()


@pytest.fixture(autouse=True)
def hub(request, tmp_path, monkeypatch):
    """Only a slow test may reach the real hub or the real cache."""
    if request.node.get_closest_marker("slow"):
        yield None
        return
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    hub = MockHub()
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    yield hub
    hub.close()


@pytest.fixture(scope="session")
def tiny_gguf(tmp_path_factory):
    root = tmp_path_factory.mktemp("tiny")
    model = EmbeddedModel(str(tiny.write(root / "weights")), root / "data")
    try:
        helpers.ready(model)
    finally:
        model.stop()
    (converted,) = root.glob("data/embedded/*.gguf")
    return converted.rename(root / "tiny.gguf")
