from datetime import UTC, datetime

import pytest

from webapp.config import Settings
from webapp.providers.catalog import Catalog
from webapp.providers.errors import SetupError
from webapp.providers.exchange import Usage
from webapp.providers.presets import PRESETS

URL = "http://127.0.0.1:9"  # Never contacted.


def catalog(model=None, **environment):
    return Catalog(Settings(model=model), environment)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, "local/default"),
        ({"OPENAI_API_KEY": " "}, "local/default"),
        ({"GROQ_API_KEY": "k", "OPENAI_API_KEY": "k"}, "openai/gpt-5.4-mini"),
        ({"GROQ_API_KEY": "k", "ANTHROPIC_BASE_URL": URL}, "groq/openai/gpt-oss-120b"),
        ({"GROQ_API_KEY": "k", "model": "claude-haiku-4-5"}, "anthropic/claude-haiku-4-5"),
    ],
)
def test_a_provider_with_a_key_supplies_the_default_model(environment, expected):
    assert catalog(**environment).default_name() == expected


@pytest.mark.parametrize("name", [p.name for p in PRESETS.values() if p.default_model])
def test_each_default_model_has_a_price(name):
    models = catalog(**{f"{name.upper()}_API_KEY": "k"})

    assert models.find(models.default_name()).rates(Usage(1, 1), datetime.now(UTC)).output > 0


@pytest.mark.parametrize(
    ("provider", "environment", "api"),
    [
        ("openai", {"OPENAI_API_KEY": "k"}, "responses"),
        ("azure", {"AZURE_BASE_URL": URL}, "responses"),
        ("openai", {"OPENAI_BASE_URL": URL}, "chat"),
        ("openai", {"OPENAI_BASE_URL": URL, "GLASSDESK_OPENAI_API": "Responses"}, "responses"),
        ("azure", {"AZURE_BASE_URL": URL, "GLASSDESK_AZURE_API": "chat"}, "chat"),
        ("groq", {"GROQ_API_KEY": "k"}, "chat"),
    ],
)
def test_the_api_follows_the_provider_unless_it_is_set(provider, environment, api):
    assert catalog(**environment).find(f"{provider}/m").dialect.api == api


@pytest.mark.parametrize(
    ("provider", "typed", "path"),
    [
        ("azure", "/", "/openai/v1"),
        ("azure", "/openai/v1/", "/openai/v1"),
        ("ollama", "", "/v1"),
        ("vllm", "/llm/v1/chat/completions", "/llm/v1"),
        ("openai", "", ""),
    ],
)
def test_a_base_url_works_as_people_paste_it(provider, typed, path):
    models = catalog(**{f"{provider.upper()}_BASE_URL": URL + typed})

    assert models.find(f"{provider}/m").transport.endpoint.url == URL + path


@pytest.mark.parametrize(
    ("name", "environment", "window"),
    [
        ("ollama/qwen3", {}, 4096),
        ("ollama/qwen3", {"GLASSDESK_OLLAMA_CONTEXT_WINDOW": "32,768"}, 32768),
        ("gpt-4o-mini", {"OPENAI_API_KEY": "k"}, 128_000),
        ("llamacpp/m", {}, None),
    ],
)
def test_the_window_comes_from_a_setting_the_preset_or_the_price_list(name, environment, window):
    assert catalog(**environment).find(name).context_window == window


@pytest.mark.parametrize(
    ("name", "environment", "fix"),
    [
        ("llama3", {}, "provider/model"),
        ("acme/m", {}, "one of: openai"),
        ("ollama/", {}, "GLASSDESK_MODEL=ollama/NAME"),
        ("groq/m", {}, "Set GROQ_API_KEY"),
        ("groq/m", {"GROQ_API_KEY": "hunter2…"}, "Paste it again"),
        ("azure/m", {"AZURE_API_KEY": "k"}, "Set AZURE_BASE_URL"),
        ("vllm/m", {"VLLM_BASE_URL": "localhost:8000"}, "begins with http://"),
        ("vllm/m", {"VLLM_BASE_URL": "http://[::1/v1"}, "must be a URL"),
        ("vllm/m", {"VLLM_BASE_URL": "http://me:hunter2/x@localhost/v1"}, "percent-encoded"),
        ("vllm/m", {"VLLM_BASE_URL": "http://me:12#hunter2@localhost/v1"}, "percent-encoded"),
        ("ollama/m", {"GLASSDESK_OLLAMA_API": "grpc"}, "chat or responses"),
        ("ollama/m", {"GLASSDESK_OLLAMA_CONTEXT_WINDOW": "0"}, "whole number"),
    ],
)
def test_a_mistaken_setting_names_its_fix_and_quotes_no_secret(name, environment, fix):
    with pytest.raises(SetupError, match=fix) as raised:
        catalog(**environment).find(name)

    assert "hunter2" not in str(raised.value)
