from datetime import timedelta

import pytest

from tests.agentlib.samples import DeskAgent, assert_valid, results, said, start_python
from webapp.agentlib import AgentGeneration, AgentMessage, AgentRun, RunUnavailableError, TextDelta
from webapp.agentlib.recovery import end_run, interrupt_lapsed_runs
from webapp.storage import LedgerEntry, Span
from webapp.storage.columns import now

DOOMED = """
import sys, time
from tests.agentlib.samples import RATES, DeskAgent, User, wait_until
from webapp.agentlib import AgentRun, TextDelta, ToolProgress, heartbeat, tool
from webapp.agentlib.testing import ScriptedProvider

heartbeat.BEAT_SECONDS = 0.01

class DeskAgent(DeskAgent):
    @tool(approval=True)
    def refund(self, order: str) -> None:
        self.progress("Paying")
        time.sleep(60)

with ScriptedProvider(rates=RATES) as provider:
    agent = DeskAgent(user=User.named("alice"))
    if sys.argv[1] == "in a reply":
        provider.hang(after="Half a reply")
        prompt = agent.answer("Go")
    else:
        provider.call_tool("refund", order="A1")
        paused = agent.answer("Go").generate()
        prompt = agent.resume(paused.run.id, {paused.pending[0].id: True})
    for event in prompt.stream():
        if isinstance(event, TextDelta | ToolProgress):
            wait_until(lambda: AgentRun.find(event.run_id).partial)
            print(event.run_id, flush=True)
            time.sleep(60)
"""


def killed(where):
    with start_python(DOOMED, where) as process:
        try:
            return AgentRun.find(int(process.stdout.readline()))
        finally:
            process.kill()


def let_the_lease_lapse(run):
    run.reload().lease_expires_at = now() - timedelta(seconds=1)
    run.save()


def test_a_turn_killed_in_a_reply_ends_as_interrupted_with_its_words_and_its_cost(alice, provider):
    run = killed("in a reply")
    agent = DeskAgent(user=alice, chat_id=run.context_id)
    assert interrupt_lapsed_runs() == []
    with pytest.raises(RunUnavailableError):
        agent.answer("Too soon").generate()

    let_the_lease_lapse(run)
    assert [found.id for found in interrupt_lapsed_runs()] == [run.id]

    assert (run.reload().status, run.output) == ("interrupted", "Half a reply")
    [entry], [generation] = LedgerEntry.select(), AgentGeneration.select()
    assert (entry.status, entry.cost_source, entry.output_tokens) == ("interrupted", "estimated", 3)
    assert run.cost == entry.cost > 0
    assert (generation.status, generation.usage) == ("interrupted", entry.usage)
    assert AgentMessage.select().last().status == "partial"
    assert interrupt_lapsed_runs() == []
    provider.reply("The rest.")
    agent.answer("Go on").generate()
    assert said(provider.requests[0]["messages"][1:]) == [
        ("user", "Go"),
        ("assistant", "Half a reply"),
        ("user", "Go on"),
    ]


def test_a_tool_killed_after_approval_is_not_run_again_and_a_script_can_go_on(alice, provider):
    run = killed("in a tool")
    let_the_lease_lapse(run)
    agent = DeskAgent(user=alice, chat_id=run.context_id)
    provider.reply("It may not have been paid.")

    agent.answer("Was it paid?").generate()

    assert run.reload().status == "interrupted"
    assert_valid(provider.requests[0])
    assert "Cancelled" in results(provider.requests[0])[0]["error"]
    assert Span.select().where(kind="tool").first().status == "cancelled"
    with pytest.raises(RunUnavailableError):
        agent.resume(run.id, {})
    assert agent.ran == []


def test_a_dead_turn_that_was_cancelled_still_has_its_cost_settled(alice):
    run = killed("in a reply")
    run.cancel()
    let_the_lease_lapse(run)

    interrupt_lapsed_runs()

    assert (run.reload().status, bool(run.finished_at)) == ("cancelled", True)
    assert LedgerEntry.select().first().status == "interrupted"


def test_a_turn_of_this_process_is_never_taken_for_dead(alice, provider):
    provider.hang(after="Half")
    stream = DeskAgent(user=alice).answer("Go").stream()
    run = AgentRun.find(next(event for event in stream if isinstance(event, TextDelta)).run_id)
    let_the_lease_lapse(run)

    assert interrupt_lapsed_runs() == []
    stream.close()


def test_a_turn_that_was_given_up_for_dead_adds_only_its_cost(alice, provider):
    provider.reply("All of it.")

    for event in DeskAgent(user=alice).answer("Go").stream():
        if isinstance(event, TextDelta):
            end_run(event.run_id, "running", "interrupted")

    assert (event.reply.status, event.reply.run.status) == ("cancelled", "interrupted")
    assert AgentMessage.select().assistant_messages().count() == 0
    assert LedgerEntry.select().first().status == "complete"


def test_a_queued_run_that_cannot_start_keeps_its_question(alice):
    agent = DeskAgent(user=alice)
    chat = agent.conversation.record
    run = AgentRun.create("DeskAgent", input_prompt="Hi", context_id=chat.id, in_chat=True)

    assert end_run(run.id, "pending", "failed", error="No such agent") is True
    assert end_run(run.id, "pending", "failed") is False

    assert said(agent.conversation.messages) == [("user", "Hi")]
