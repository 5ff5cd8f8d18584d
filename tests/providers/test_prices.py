from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.providers.chatting import Forecaster, ledger, use
from tests.providers.streams import DONE, delta, sse, usage
from webapp.agentlib import AgentRun, ProviderError, TextDelta
from webapp.agentlib.environment import environment
from webapp.providers.exchange import Usage
from webapp.providers.prices import FREE, Rates, listed_rates, load_prices

pytestmark = pytest.mark.once
THURSDAY_NIGHT = datetime(2026, 10, 15, 2, tzinfo=UTC)
DEEPSEEK = ("deepseek", "deepseek-v4-flash", Usage(10_000, 1000, 6000))


@pytest.mark.parametrize(
    ("price_list", "model", "used", "at", "dollars"),
    [
        ("openai", "gpt-4o-mini", Usage(101, 16), {}, "0.00002475"),
        ("openai", "gpt-5", Usage(10_000, 1500, 8000, 0, 1200), {}, "0.0185"),
        ("anthropic", "claude-sonnet-4-6", Usage(2572, 100, 2240, 329), {}, "0.00341475"),
        ("google", "gemini-3.1-pro-preview", Usage(250_000, 2000), {}, "1.036"),
        ("google", "models/gemini-3.1-pro-preview", Usage(200_000, 2000), {}, "0.424"),
        (*DEEPSEEK, {}, "0.002436"),
        (*DEEPSEEK, {"hour": 12}, "0.001218"),
        (*DEEPSEEK, {"day": 17}, "0.001218"),
    ],
)
def test_listed_rates_give_the_exact_cost(price_list, model, used, at, dollars):
    rates = listed_rates(price_list, model, used, THURSDAY_NIGHT.replace(**at))

    assert rates.cost(used) == Decimal(dollars)


@pytest.mark.parametrize("used", [Usage(9000, 700, 4000, 1000), Usage(300_000, 700, 4000, 1000)])
def test_our_arithmetic_agrees_with_the_price_lists_own(used):
    import genai_prices

    theirs = genai_prices.Usage(
        input_tokens=used.input_tokens,
        output_tokens=used.output_tokens,
        cache_read_tokens=used.cached_tokens,
        cache_write_tokens=used.cache_write_tokens,
    )
    lists = ("openai", "azure", "anthropic", "google", "groq", "deepseek", "mistral")
    compared = 0
    for provider in (each for each in load_prices().providers if each.id in lists):
        for model in provider.models:
            if rates := listed_rates(provider.id, model.id, used, THURSDAY_NIGHT):
                price = genai_prices.calc_price(
                    theirs,
                    model.id,
                    provider_id=provider.id,
                    genai_request_timestamp=THURSDAY_NIGHT,
                )
                assert rates.cost(used) == price.total_price, model.id
                compared += 1
    assert compared > 200


@pytest.fixture
def charge(alice, mock_server):
    def run(model, *events, rates=None):
        use(model, mock_server.url, "chat")
        environment.catalog.find(model).fixed_rates = rates
        mock_server.respond(sse(delta("stop", content="Hi"), *events, DONE))
        Forecaster(user=alice).answer("Hi").generate()
        return ledger()[-1]

    return run


def test_cached_and_reasoning_tokens_are_charged_once(charge):
    details = {
        "prompt_tokens_details": {"cached_tokens": 800},
        "completion_tokens_details": {"reasoning_tokens": 300},
    }
    rates = Rates(Decimal(2), Decimal(8), Decimal("0.5"))

    entry = charge("vllm/m", usage(1000, 500, **details), rates=rates)

    assert (entry.total_tokens, entry.cost) == (1500, Decimal("0.0048"))
    assert (entry.cost_source, entry.rates) == ("computed", rates)


@pytest.mark.parametrize(
    ("model", "said", "dollars"),
    [
        ("azure/support-bot", {"model": "gpt-4o-mini-2024-07-18"}, "0.15"),
        ("openai/gpt-5", {"model": "gpt-5", "service_tier": "priority"}, "2.5"),
    ],
)
def test_the_price_follows_the_model_and_tier_that_answered(
    charge, monkeypatch, model, said, dollars
):
    monkeypatch.setattr("webapp.agentlib.metering.now", lambda: THURSDAY_NIGHT)

    assert charge(model, usage(1_000_000, 0) | said).cost == Decimal(dollars)


@pytest.mark.parametrize("model", ["openai/acme-private-7b", "ollama/deepseek-r1:latest"])
def test_a_model_with_no_price_has_an_unknown_cost(charge, model):
    entry = charge(model, usage(10, 5))

    assert (entry.cost, entry.cost_source, entry.total_tokens) == (None, "unknown", 15)
    assert AgentRun.find(entry.run_id).unpriced_count == 1


def test_a_model_priced_at_zero_costs_zero(charge):
    entry = charge("vllm/m", usage(10, 5), rates=FREE)

    assert (entry.cost, entry.cost_source) == (0, "computed")


def test_a_new_price_changes_only_new_generations(charge):
    for rate in (1, 2):
        charge("vllm/m", usage(10_000, 0), rates=Rates(Decimal(rate), Decimal(rate)))
    charge("openai/gpt-4o-mini", usage(10_000, 0))

    assert [entry.cost for entry in ledger()] == [Decimal(n) for n in ("0.01", "0.02", "0.0015")]


def assert_is_an_estimate(status):
    (entry,) = ledger()
    assert (entry.status, entry.cost_source) == (status, "estimated")
    assert entry.cost > 0 and 40 <= entry.output_tokens <= 60
    assert AgentRun.find(entry.run_id).estimated_count == 1
    return entry


def test_a_stream_that_breaks_before_its_usage_is_an_estimate(alice, mock_server):
    with pytest.raises(ProviderError):
        Forecaster(user=alice).answer(f"say {'word ' * 40}\ncut").generate()

    assert_is_an_estimate("failed")


def test_a_stream_that_is_stopped_before_its_usage_is_an_estimate(alice, mock_server):
    events = Forecaster(user=alice).answer(f"say {'word ' * 40}\nhold here").stream()
    next(e for e in events if isinstance(e, TextDelta) and e.accumulated.count("word") == 40)
    events.close()

    assert_is_an_estimate("cancelled")


def test_a_running_count_on_a_broken_stream_is_not_taken_as_final(alice, mock_server):
    mock_server.respond(sse(usage(777, 1), *[delta(content="word ")] * 40))

    with pytest.raises(ProviderError):
        Forecaster(user=alice).answer("Hi").generate()

    assert assert_is_an_estimate("failed").input_tokens == 777


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", sse({"error": "Bad request"})])
def test_a_rejection_with_status_200_costs_nothing(alice, mock_server, body):
    mock_server.respond(body)

    with pytest.raises(ProviderError):
        Forecaster(user=alice).answer("Hi").generate()

    assert [entry.cost for entry in ledger()] == [0]
