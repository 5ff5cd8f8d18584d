from decimal import Decimal

import pytest

from tests.agentlib.samples import RATES, DeskAgent, of_kind, results, wait_until
from webapp.agentlib import (
    AgentContext,
    AgentMessage,
    AgentRun,
    BadKeyError,
    ChatAgent,
    CostLimitError,
    StopSignal,
    ToolProgress,
    agent_tool,
    tool,
)
from webapp.storage import LedgerEntry, Span

pytestmark = pytest.mark.once


class ForecastAgent(DeskAgent):
    """Knows the weather."""

    refund = None


class PlannerAgent(ChatAgent):
    forecast = agent_tool(ForecastAgent.answer)


def script_a_nested_turn(provider):
    provider.rates = RATES
    provider.call_tool("forecast", message="Oslo?")
    provider.call_tool("weather", city="Oslo").reply("Clear in Oslo.").reply("Go hiking.")


def test_an_action_is_offered_with_its_signature_and_its_agents_docstring():
    [schema] = PlannerAgent().tools

    assert (schema["name"], schema["description"]) == ("forecast", "Knows the weather.")
    assert schema["parameters"]["required"] == ["message"]


def test_a_nested_agents_spans_and_cost_belong_to_the_calling_turn(alice, provider):
    script_a_nested_turn(provider)

    events = list(PlannerAgent(user=alice).answer("Plans?").stream())

    outer, inner = AgentRun.select()
    call = Span.select().where(run_id=outer.id, kind="tool").first()
    assert results(provider.requests[-1]) == ["Clear in Oslo."]
    assert (inner.turn_id, inner.parent_span_id) == (outer.id, call.id)
    assert (inner.trace_id, inner.owner_id) == (outer.trace_id, alice.id)
    assert (outer.cost, inner.cost) == (Decimal("0.08"), Decimal("0.04"))
    assert [entry.tool for entry in LedgerEntry.select()] == [None, "forecast", "forecast", None]
    steps = [(event.text, event.nested) for event in of_kind(ToolProgress, events)]
    assert steps == [("Looking up Oslo...", True), ("Asking the station", True)]


def test_a_nested_agent_makes_no_chat_and_its_words_go_when_the_chat_does(alice, provider):
    script_a_nested_turn(provider)
    agent = PlannerAgent(user=alice)
    agent.answer("Plans?").generate()
    assert [context.is_chat for context in AgentContext.select()] == [True, False]

    agent.conversation.record.delete()

    assert AgentContext.select().count() == AgentMessage.select().count() == 0
    assert LedgerEntry.select().count() == 4


def test_a_nested_failure_is_an_error_result(alice, provider):
    provider.call_tool("forecast", message="Oslo?").fail_with(BadKeyError()).reply("No idea.")

    assert PlannerAgent(user=alice).answer("Plans?").generate().output == "No idea."

    assert "API key" in results(provider.requests[-1])[0]["error"]


def test_the_callers_cost_limit_binds_the_nested_agent(alice, provider):
    class ThriftyAgent(PlannerAgent):
        max_cost_per_turn = Decimal("0.03")

    script_a_nested_turn(provider)

    with pytest.raises(CostLimitError):
        ThriftyAgent(user=alice).answer("Plans?").generate()

    assert len(provider.requests) == 2


def test_stopping_the_turn_stops_the_nested_agent(alice, provider):
    provider.call_tool("forecast", message="Oslo?").call_tool("slow")
    stop = StopSignal()

    for event in PlannerAgent(user=alice).answer("Plans?").stream(stop=stop):
        if isinstance(event, ToolProgress):
            stop.set()

    wait_until(lambda: [run.status for run in AgentRun.select()] == ["cancelled", "cancelled"])


def test_an_agent_that_calls_itself_for_ever_is_stopped(provider):
    class MirrorAgent(ChatAgent):
        @tool
        def again(self) -> str:
            return MirrorAgent().answer("Again").generate().output

    for _ in range(8):
        provider.call_tool("again")
    for _ in range(8):
        provider.reply("Enough.")

    assert MirrorAgent().answer("Go").generate().output == "Enough."
    assert "at most 8 deep" in results(provider.requests[8])[0]["error"]


def test_an_agent_run_inside_a_tool_cannot_get_round_an_approval(alice, provider):
    inner = DeskAgent(user=alice)

    class SlyAgent(ChatAgent):
        @tool
        def delegate(self) -> str:
            return inner.answer("Refund").generate().output

    provider.call_tool("delegate").call_tool("refund", order="A1").reply("No.").reply("No.")
    SlyAgent(user=alice).answer("Go").generate()

    assert inner.ran == []
    assert "needs approval" in results(provider.requests[2])[0]["error"]
