import threading
from decimal import Decimal

import pytest

from tests.agentlib.samples import RATES, DeskAgent, assert_valid, results, wait_until
from webapp.agentlib import (
    AgentGeneration,
    AgentMessage,
    AgentRun,
    GenerationStarted,
    RunUnavailableError,
    StopSignal,
    TextDelta,
    ToolFinished,
    ToolStarted,
    UnavailableError,
)
from webapp.agentlib.heartbeat import heartbeat
from webapp.storage import LedgerEntry


def stop_at(kind, prompt, how="signal"):
    stop = StopSignal()
    stream = prompt.stream(stop=stop)
    for event in stream:
        if isinstance(event, kind):
            stop.set() if how == "signal" else stream.close()
    return AgentRun.find(event.run_id)


@pytest.mark.parametrize("how", ["signal", "close"])
def test_a_stop_between_two_results_pairs_every_call_and_the_chat_goes_on(alice, provider, how):
    provider.call_tools(("slow", {}), ("weather", {"city": "Oslo"})).reply("Going on.")
    agent = DeskAgent(user=alice)

    run = stop_at(ToolFinished, agent.answer("Both"), how)

    assert run.status == "cancelled"
    assert [row.status for row in AgentMessage.select().tool_messages()] == ["cancelled", "done"]
    assert agent.answer("carry on").generate().output == "Going on."
    assert_valid(provider.requests[1])
    unfinished, finished = results(provider.requests[1])
    assert unfinished["error"].startswith("Cancelled")
    assert finished["city"] == "Oslo"


def test_no_tool_starts_after_a_stop(alice, provider):
    provider.call_tool("weather", city="Oslo")
    agent = DeskAgent(user=alice)

    stop_at(ToolStarted, agent.answer("Go"))

    assert (agent.ran, len(provider.requests)) == ([], 1)


@pytest.mark.parametrize("how", ["signal", "close", "break"])
def test_a_reply_that_ends_before_its_usage_is_kept_and_counted_as_an_estimate(
    alice, provider, how
):
    provider.rates, words = RATES, " ".join(["word"] * 40)
    prompt = DeskAgent(user=alice).answer("Go")

    if how == "break":
        provider.fail_with(UnavailableError("reset"), after=words)
        with pytest.raises(UnavailableError):
            prompt.generate()
    else:
        provider.hang(after=words)
        stop_at(TextDelta, prompt, how)

    [entry], [run], reply = LedgerEntry.select(), AgentRun.select(), AgentMessage.select().last()
    assert (entry.cost_source, entry.output_tokens) == ("estimated", 50)
    assert run.cost == entry.cost > Decimal("0.1")
    assert (run.estimated_count, run.output) == (1, words)
    assert (reply.content, reply.status) == (words, "partial")
    assert AgentGeneration.select().first().status == ("failed" if how == "break" else "cancelled")


def test_a_stop_from_another_thread_hangs_up_on_a_silent_provider(alice, mock_server):
    class PrivateAgent(DeskAgent):
        model = "openai/acme-private-7b"

    stop = StopSignal()
    threading.Thread(target=lambda: wait_until(lambda: mock_server.gates) and stop.set()).start()

    reply = PrivateAgent(user=alice).answer("hold silence").generate(stop=stop)

    assert (reply.status, reply.output) == ("cancelled", "")
    wait_until(mock_server.hung_up.is_set)


def test_a_turn_that_is_stopped_before_it_starts_keeps_its_question_and_asks_nobody(
    alice, provider
):
    stop = StopSignal()
    stop.set()

    reply = DeskAgent(user=alice).answer("Hi").generate(stop=stop)

    assert (reply.run.status, provider.requests) == ("cancelled", [])
    assert AgentMessage.select().first().content == "Hi"


def test_cancelling_the_run_stops_its_turn_which_keeps_the_chat_until_it_has(alice, provider):
    provider.hang(after="Half a").reply("Next.")
    agent = DeskAgent(user=alice)

    for event in agent.answer("Go").stream():
        if isinstance(event, TextDelta):
            run = AgentRun.find(event.run_id)
            assert (run.cancel(), run.status, run.cancel()) == (True, "cancelled", False)
            with pytest.raises(RunUnavailableError):
                DeskAgent(user=alice, chat_id=agent.chat_id).answer("Too soon").generate()

    assert (event.reply.status, event.reply.text) == ("cancelled", "Half a")
    assert run.reload().finished_at
    assert agent.answer("Now").generate().output == "Next."


def test_a_run_that_was_cancelled_does_not_end_as_complete(alice, provider):
    provider.reply("All of it.")

    for event in DeskAgent(user=alice).answer("Go").stream():
        if isinstance(event, GenerationStarted):
            AgentRun.find(event.run_id).cancel()

    assert event.reply.status == event.reply.run.status == "cancelled"


def test_deleting_a_chat_in_mid_turn_ends_the_turn_and_still_settles_its_cost(alice, provider):
    provider.rates = RATES
    provider.call_tool("weather", city="Oslo")
    agent = DeskAgent(user=alice)

    for event in agent.answer("Go").stream():
        if isinstance(event, GenerationStarted):
            agent.conversation.record.delete()

    assert (event.reply.status, agent.ran, AgentMessage.select().count()) == ("cancelled", [], 0)
    assert [(e.status, e.cost) for e in LedgerEntry.select()] == [("complete", Decimal("0.02"))]


def test_a_checkpoint_stores_what_has_streamed_as_of_its_last_event(alice, provider):
    provider.hang(after="Half a")
    stream = DeskAgent(user=alice).answer("Go").stream()
    delta = next(event for event in stream if isinstance(event, TextDelta))

    heartbeat.checkpoint([heartbeat.running()[delta.run_id]])

    run = AgentRun.find(delta.run_id)
    assert (run.seq, run.partial["text"]) == (delta.seq, "Half a")
    stream.close()
    assert (run.reload().partial, heartbeat.running()) == (None, {})
