from decimal import Decimal

import pytest

from tests.agentlib.samples import DeskAgent, results
from webapp.agentlib import AgentRun, ProviderError, RateLimitError, User, configure
from webapp.agentlib.environment import environment
from webapp.agentlib.testing import ScriptedProvider, temporary_database
from webapp.config import Settings


def test_a_script_plays_failures_calls_and_replies_in_order(alice, provider):
    provider.fail_with(RateLimitError(retry_after=0)).call_tool("weather", city="Oslo")
    provider.reply("Clear.", cost=Decimal("0.25"))

    reply = DeskAgent(user=alice).answer("Weather?").generate()

    assert (reply.output, reply.run.cost, provider.remaining) == ("Clear.", Decimal("0.25"), 0)
    assert results(provider.requests[2]) == [{"city": "Oslo", "sky": "clear"}]


def test_a_script_that_runs_out_says_so(alice, provider):
    with pytest.raises(ProviderError, match="no step for request 1"):
        DeskAgent(user=alice).answer("Hi").generate()


def test_outside_the_block_the_real_model_is_back(alice):
    with ScriptedProvider():
        pass

    with pytest.raises(ProviderError, match="OPENAI_API_KEY"):
        DeskAgent(user=alice).answer("Hi").generate()


def test_a_temporary_database_leaves_the_real_one_and_the_settings_alone(alice, provider):
    configure(settings=Settings(model="groq/chosen"))
    provider.reply("Hello.")

    with temporary_database():
        assert User.named("alice") is None
        DeskAgent().answer("Hi").generate()

    assert (User.named("alice").id, AgentRun.select().count()) == (alice.id, 0)
    assert provider.requests[0]["model"] == "chosen"
    assert environment.settings.model == "groq/chosen"


def test_a_database_in_memory_is_one_database_for_every_thread(provider):
    configure(database_url="sqlite:///:memory:")
    provider.call_tool("weather", city="Oslo").reply("Clear.")

    assert DeskAgent(user=User.create("a")).answer("Go").generate().run.generation_count == 2
