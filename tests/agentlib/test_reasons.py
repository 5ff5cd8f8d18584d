import json
import os

import pytest

from tests.agentlib.samples import DeskAgent, everything_stored
from webapp.agentlib import AgentGeneration, ReasoningDelta, Usage, has_reasons
from webapp.agentlib.heartbeat import heartbeat
from webapp.storage import LedgerEntry

SECRET = "the quiet part"
THINKING = Usage(10, 50, reasoning_tokens=40)


class ThinkingAgent(DeskAgent):
    model = "deepseek/thinker"
    reasons = has_reasons(persist=True)


class DiscreetAgent(ThinkingAgent):
    reasons = has_reasons(persist=True, redact_on_persist=True)


def test_reasoning_is_collected_for_each_call(alice, provider):
    provider.reply("", calls=[("weather", {"city": "Oslo"})], reasoning="First.", usage=THINKING)
    provider.reply("Clear.", usage=THINKING).reply("Yes.", reasoning="Last.").reply("No thought.")
    agent = ThinkingAgent(user=alice)
    for question in ("Weather?", "Sure?", "Quite?"):
        agent.answer(question).generate()

    reasons = agent.reasons
    assert (reasons.chain, reasons.last.content) == ("First.\n\nLast.", "Last.")
    stats = reasons.stats
    assert stats.pop("total_duration_ms") >= 0
    models = ["deepseek/thinker"]
    assert stats == {"count": 3, "total_tokens": 80, "redacted_count": 1, "models": models}
    assert ThinkingAgent(user=alice).reasons.last is None
    reasons.clear()
    reasons.add("By hand.", tokens=2)
    assert (reasons.chain, reasons.total_tokens) == ("By hand.", 2)


def test_auto_capture_asks_the_model_to_think_within_its_budget(alice, provider):
    class BudgetAgent(DeskAgent):
        reasons = has_reasons(budget_tokens=2000)

    for kind in (BudgetAgent, DeskAgent):
        provider.reply("Hello.")
        kind(user=alice).prompt("Hi", model="anthropic/claude-sonnet-4-6").generate()

    asked = [request.get("thinking") for request in provider.requests]
    assert asked == [{"type": "enabled", "budget_tokens": 2000}, None]


def test_the_text_is_stored_only_with_persist_and_its_tokens_always(alice, provider):
    class PassingAgent(DeskAgent):
        reasons = has_reasons()

    for kind in (ThinkingAgent, PassingAgent):
        provider.reply("Hello.", reasoning="A long line of thought.", usage=THINKING)
        kind(user=alice).answer("Hi").generate()

    kept, passed = AgentGeneration.select()
    assert (kept.reasoning_summary(7), kept.reasoning_redacted) == ("A long…", False)
    assert kept.reasoning_metadata["model"] == "deepseek/thinker"
    assert (passed.reasoning_content, passed.reasoning_tokens) == (None, 40)
    assert passed.has_reasoning


def test_redacted_text_is_never_in_the_database_and_its_token_count_is(alice, provider, database):
    for name, arguments in (("weather", {"city": "Oslo"}), ("refund", {"order": "A1"})):
        provider.reply("", calls=[(name, arguments)], reasoning=SECRET, usage=THINKING)
    provider.reply("Done.")
    agent, thoughts = DiscreetAgent(user=alice), []

    for event in agent.answer("Go").stream():
        if isinstance(event, ReasoningDelta):
            thoughts.append(event.text)
            heartbeat.checkpoint(list(heartbeat.running().values()))
        assert SECRET not in everything_stored(database)
    agent.resume(event.run_id, {event.reply.pending[0].id: True}).generate()

    assert thoughts == [SECRET, SECRET]
    row = AgentGeneration.select().first()
    assert (row.reasoning_content, row.reasoning_redacted) == ("[Redacted]", True)
    assert row.reasoning_tokens == LedgerEntry.select().first().reasoning_tokens == 40
    within_the_turn, later = (request["messages"][2] for request in provider.requests[1:])
    assert (within_the_turn["reasoning_content"], later["reasoning_content"]) == (SECRET, "")


@pytest.mark.parametrize(
    "delta",
    [
        {"content": "Hello.", "reasoning": SECRET},
        {"content": f"<think>{SECRET}</think>Hello."},
        {"content": "Hello.", "reasoning_details": [{"type": "reasoning.text", "text": SECRET}]},
        {
            "content": [
                {"type": "thinking", "thinking": [{"type": "text", "text": SECRET}]},
                {"type": "text", "text": "Hello."},
            ]
        },
    ],
    ids=["a field", "tags", "details", "parts"],
)
def test_redaction_covers_each_way_that_reasoning_arrives(alice, mock_server, database, delta):
    os.environ["VLLM_BASE_URL"] = mock_server.url
    event = {"choices": [{"delta": delta, "finish_reason": "stop"}]}
    mock_server.respond(f"data: {json.dumps(event)}\n\n".encode())
    agent = DiscreetAgent(user=alice)

    assert agent.prompt("Hi", model="vllm/any").generate().output == "Hello."

    assert agent.reasons.chain == SECRET
    assert SECRET not in everything_stored(database)
