import textwrap

import pytest

from webapp.agentlib import manifest


@pytest.fixture
def written():
    """The text of a manifest called `shop`. Its other keys begin on line 3."""

    def text(keys="", body="You help customers."):
        keys = textwrap.dedent(keys).strip("\n")
        return "\n".join(filter(None, ["---", "name: shop", keys, "---", body])) + "\n"

    return text


@pytest.fixture
def refusal():
    def error(source, **options):
        with pytest.raises(manifest.ManifestError) as caught:
            manifest.load_agent(source, **options)
        return caught.value

    return error
