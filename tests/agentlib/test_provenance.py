from datetime import datetime

import pytest

from tests.agentlib.samples import DeskAgent, SupportAgent, everything_stored
from webapp.agentlib import (
    AgentContext,
    AgentGeneration,
    AgentRun,
    ChatAgent,
    codename,
    instructions_digest,
    template,
    tool,
)
from webapp.storage import Span


@pytest.fixture
def provenance(alice, provider):
    def of(prompt=None, **settings):
        provider.reply("Hello.")
        agent = type("SameAgent", (ChatAgent,), settings)(user=alice)
        agent.prompt("Hi", tools=agent.tools, **prompt or {}).generate()
        return agent.conversation.last_generation.provenance

    return of


def test_a_generation_records_what_produced_it(alice, provider):
    provider.reply("Hello.")
    agent = SupportAgent(user=alice)
    run = agent.answer("Hi").generate().run

    record = agent.conversation.record.generations.last().provenance
    assert record.keys() == {
        *("agent_class", "agent_checksum", "prompt_checksum", "context_checksum"),
        *("action_name", "trace_id", "timestamp"),
    }
    assert (record["agent_class"], record["action_name"]) == ("SupportAgent", "answer")
    assert record["trace_id"] == run.trace_id
    assert abs(datetime.fromisoformat(record["timestamp"]) - run.created_at).total_seconds() < 60


def test_an_agent_built_from_a_manifest_records_its_fingerprint(provenance):
    record = provenance(manifest_fingerprint="same@1.0.0#0123abcd")

    assert record["manifest_fingerprint"] == "same@1.0.0#0123abcd"


def test_the_prompt_checksum_follows_instructions_model_temperature_and_tool_names(provenance):
    def look(self) -> str:
        return ""

    changes = [{}, {"instructions": "Be brief."}, {"model": "groq/x"}, {"temperature": 0}]
    checksums = [provenance(**change)["prompt_checksum"] for change in changes]
    checksums.append(provenance(look=tool(look))["prompt_checksum"])

    assert len(set(checksums)) == 5
    assert provenance(max_steps=3)["prompt_checksum"] == checksums[0]


def test_the_agent_checksum_follows_the_class_and_not_the_prompt(provenance):
    plain = provenance()["agent_checksum"]

    assert provenance({"instructions": "Just this once."})["agent_checksum"] == plain
    assert provenance(max_tokens=50)["agent_checksum"] != plain


def test_a_credential_enters_no_checksum_and_no_row(provenance, database):
    one, other = provenance(api_key="sk-first-secret"), provenance(api_key="sk-second-secret")

    assert one["agent_checksum"] == other["agent_checksum"]
    assert one["prompt_checksum"] == other["prompt_checksum"]
    assert "sk-first-secret" not in everything_stored(database)


def test_the_context_checksum_changes_as_the_thread_grows(alice, provider):
    provider.call_tool("refund", order="A1").reply("Done.").reply("Yes.")
    agent = DeskAgent(user=alice)
    paused = agent.answer("Refund A1").generate()
    agent.resume(paused.run.id, {paused.pending[0].id: True}).generate()
    agent.answer("Sure?").generate()

    checksums = {row.provenance["context_checksum"] for row in AgentGeneration.select()}
    assert len(checksums - {None}) == 3


@pytest.mark.parametrize("message", ["Weather?", None], ids=["a new question", "history alone"])
def test_a_callers_trace_id_reaches_the_context_generations_run_and_spans(alice, provider, message):
    provider.call_tool("weather", city="Oslo").reply("Clear.").reply("Other.")
    agent = DeskAgent(user=alice)
    agent.add_user_message("Hello")
    history = agent.conversation.messages
    run = agent.prompt(message, history=history, tools=agent.tools, trace_id="t-1").generate().run
    assert agent.conversation.record.reload().trace_id == "t-1"

    agent.answer("A later turn, with its own trace").generate()

    assert [context.id for context in AgentContext.with_trace("t-1")] == [agent.chat_id]
    assert AgentGeneration.with_trace("t-1").count() == 2
    assert [found.id for found in AgentRun.with_trace("t-1")] == [run.id]
    assert [span.kind for span in Span.with_trace("t-1")] == ["model", "tool", "model"]


def test_equal_instructions_give_one_digest_and_codename_everywhere(alice, provider):
    provider.reply("Hello.")
    turn = DeskAgent(user=alice).answer("Hi").generate().run
    by_hand = AgentRun.create("Other", instructions="You run the desk.")

    assert turn.instructions_digest == instructions_digest("You run the desk.")
    assert turn.codename == by_hand.codename == codename(turn.instructions_digest)
    assert AgentRun.select().in_cohort(turn.instructions_digest).count() == 2


def test_instructions_that_are_filled_in_for_each_person_are_one_version(alice, bob, provider):
    class GreetingAgent(ChatAgent):
        instructions = template("You are talking to {{ user.name }}.")

    provider.reply("Hello.").reply("Hello.")
    one, other = (GreetingAgent(user=user).answer("Hi").generate().run for user in (alice, bob))

    assert provider.requests[1]["messages"][0]["content"] == "You are talking to bob."
    assert one.instructions_digest != other.instructions_digest
    assert one.version_digest == other.version_digest


def test_a_changed_setting_is_a_new_version(alice, provider):
    class WarmAgent(DeskAgent):
        temperature = 1

    provider.reply("Hello.").reply("Hello.")
    one, other = (kind(user=alice).answer("Hi").generate().run for kind in (DeskAgent, WarmAgent))

    assert one.instructions_digest == other.instructions_digest
    assert one.version_digest != other.version_digest
