import json
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest
from sqlalchemy import select

from webapp.agentlib import (
    AgentContext,
    AgentMemory,
    AgentRun,
    ApplicationAgent,
    ChatAgent,
    HasTools,
    Prompt,
    ProviderError,
    action,
    cached,
    has_memory,
    template,
    tool,
)
from webapp.evals.candidates import Candidate
from webapp.evals.errors import EvalError
from webapp.evals.originals import read_original
from webapp.evals.outcomes import outcome_of
from webapp.evals.replays import queue_replay, work_on_replay
from webapp.providers.prices import Rates
from webapp.storage import Base, CacheEntry, LedgerEntry, Replay
from webapp.storage.budgets import Meter, set_budget

LONG = "".join(f"line {n}\n" for n in range(5000))


class DeskAgent(ChatAgent):
    instructions = template("You help {{ user.name }}.")
    memory = has_memory()

    @tool
    @cached(ttl=60)
    def write_note(self, text: str, copies: int = 1) -> dict[str, int]:
        """Add to a file."""
        with Path("notes").open("a") as file:
            file.write(text * copies)
        return {"size": Path("notes").stat().st_size}

    @tool
    def count(self) -> int:
        """Count up."""
        with Path("count").open("a") as file:
            file.write("|")
        return len(Path("count").read_text())

    @tool
    def report(self) -> str:
        """A long report."""
        return LONG

    @tool(approval=True)
    def refund(self, order: str) -> dict[str, str]:
        """Refund an order."""
        Path("refunded").write_text(order)
        return {"refunded": order}


def replay(turn, user, candidate=None):
    candidate = candidate or read_original(turn, user.id).candidate
    work_on_replay(run_id := queue_replay(turn, candidate, user))
    return AgentRun.find(run_id)


def tool_texts(request):
    return [m["content"] for m in request["messages"] if m["role"] == "tool"]


def rows(database, *names):
    with database.read() as connection:
        return [connection.execute(select(Base.metadata.tables[n])).all() for n in names]


def test_a_replay_runs_no_tool_and_touches_no_chat_memory_or_cache(provider, alice, database):
    calls = [("write_note", {"text": "a"}), ("save_memory", {"content": "Likes tea"})]
    provider.call_tools(*calls).reply("Done.")
    turn = DeskAgent(user=alice).answer("Note it").generate().run
    tables = ("agent_contexts", "agent_messages", "agent_memory_entries", CacheEntry.__table__.name)
    before = rows(database, *tables)

    provider.call_tools(*calls).reply("Done again.")
    run = replay(turn, alice)

    assert (run.status, run.output) == ("complete", "Done again.")
    assert Path("notes").read_text() == "a"
    assert all(before) and rows(database, *tables) == before
    assert provider.requests[2] == provider.requests[0]
    assert tool_texts(provider.requests[3]) == tool_texts(provider.requests[1])


def test_calls_are_matched_by_name_and_arguments_and_others_diverge(provider, alice):
    provider.call_tool("write_note", text="a").call_tool("count").call_tool("count").reply("Done.")
    turn = DeskAgent(user=alice).answer("Go").generate().run

    provider.call_tools(
        ("write_note", {"copies": 1, "text": "a"}),
        ("write_note", {"text": "b"}),
        ("write_note", {"text": "a", "copies": True}),
        *[("count", {})] * 3,
    ).reply("Done.")
    outcome = outcome_of(replay(turn, alice))

    assert [c.status for c in outcome.calls] == ["done", *["divergence"] * 2, *["done"] * 3]
    sent = tool_texts(provider.requests[-1])
    assert sent[0] == '{"size":1}' and "not run" in sent[1] and sent[3:] == ["1", "2", "2"]
    assert (Path("notes").read_text(), Path("count").read_text()) == ("a", "||")


class ReportAgent(ApplicationAgent, HasTools):
    @tool
    def report(self) -> str:
        """A long report."""
        return LONG

    @action
    def answer(self, message: str) -> Prompt:
        return self.prompt(message, tools=self.tools)


@pytest.mark.parametrize("in_a_chat", [True, False])
def test_a_long_result_is_played_back_in_full(provider, admin, in_a_chat):
    provider.call_tool("report").reply("Read.").call_tool("report").reply("Read.")
    agent = DeskAgent(user=admin) if in_a_chat else ReportAgent()
    replay(agent.answer("Go").generate().run, admin)
    assert tool_texts(provider.requests[3]) == [LONG]


def test_approval_is_not_asked_again(provider, alice):
    provider.call_tool("refund", order="A1").reply("Refunded.")
    paused = (agent := DeskAgent(user=alice)).answer("Refund A1").generate()
    with pytest.raises(EvalError, match="not finished"):
        read_original(paused.run, alice.id)
    turn = agent.resume(paused.run_id, {paused.pending[0].id: True}).generate().run
    Path("refunded").unlink()

    provider.call_tool("refund", order="A1").reply("Refunded.")
    assert replay(turn, alice).status == "complete"
    assert tool_texts(provider.requests[-1]) == ['{"refunded":"A1"}']
    assert not Path("refunded").exists()


def test_the_history_is_the_one_that_the_turn_had(provider, alice):
    agent = DeskAgent(user=alice)
    provider.call_tool("count").reply("One.").reply("Two.").reply("Three.").reply("Again.")
    turns = [agent.answer(question).generate().run for question in ("A", "B", "C")]
    replay(turns[1], alice)
    as_sent = json.dumps(provider.requests[2]).replace("call_1", "call00001")
    assert json.dumps(provider.requests[-1]) == as_sent


def test_a_turn_that_failed_can_be_tried_on_another_model(provider, alice):
    provider.fail_with(ProviderError("no")).reply("Yes.")
    with pytest.raises(ProviderError):
        DeskAgent(user=alice).answer("Go").generate()
    turn = AgentRun.select().last()
    other = read_original(turn, alice.id).candidate.with_model("openai/gpt-4o")
    assert replay(turn, alice, other).output == "Yes."
    assert provider.requests[-1]["model"] == "gpt-4o"


def test_the_cost_is_the_askers_and_outlives_the_chat(provider, alice, admin, database):
    provider.rates = Rates(Decimal(1000), Decimal(1000))
    turn = provider.reply("A").reply("B") and DeskAgent(user=alice).answer("Go").generate().run
    edited = read_original(turn, admin.id).candidate.with_instructions("A private {{ note }}")
    run = replay(turn, admin, edited)

    assert provider.requests[-1]["messages"][0]["content"] == "A private {{ note }}"
    assert (run.purpose, run.owner_id, run.context_id) == ("replay", admin.id, None)
    assert turn.reload().cost_nano == 15_000_000
    AgentContext.find(turn.context_id).delete()

    assert AgentRun.select().count() == Replay.select().count() == 0
    assert "private" not in str(rows(database, "blobs", "agent_generations"))
    paid = LedgerEntry.select().last()
    assert (paid.purpose, paid.owner_id, paid.agent) == ("replay", admin.id, "desk")
    assert (paid.cost_nano, paid.context_id) == (15_000_000, None)


def test_a_budget_refuses_a_replay(provider, alice):
    provider.rates = Rates(Decimal(1000), Decimal(1000))
    provider.reply("A")
    turn = DeskAgent(user=alice).answer("Go").generate().run
    set_budget(Meter("person", "day", str(alice.id)), 1000)
    assert replay(turn, alice).error_kind == "budget"
    assert len(provider.requests) == 1


def test_someone_else_cannot_replay_a_turn(provider, alice, bob):
    provider.reply("A")
    with pytest.raises(LookupError):
        replay(DeskAgent(user=alice).answer("Go").generate().run, bob)


def test_tools_that_the_provider_runs_are_not_offered(provider, alice):
    provider.reply("A").reply("B")
    turn = DeskAgent(user=alice).answer("Go").generate().run
    hosted = replace(Candidate.of_agent(DeskAgent, alice), tools=[{"type": "web_search"}])
    assert "were not offered" in replay(turn, alice, hosted).notices[0]
    assert "tools" not in provider.requests[-1]


def test_a_candidate_has_the_version_of_its_real_turns(provider, alice, bob):
    provider.reply("A")
    digest = DeskAgent(user=alice).answer("Go").generate().run.version_digest
    current = Candidate.of_agent(DeskAgent, bob)
    stored = Candidate.of_version(digest, "desk", DeskAgent, bob)

    assert current.version == stored.version == Candidate.load(current.stored()).version == digest
    assert current.instructions == stored.instructions == "You help bob."
    assert current.with_instructions("Other").version != digest


def test_an_action_may_read_as_it_builds_its_prompt_and_may_not_write(alice, database):
    class ReadingAgent(DeskAgent):
        @action
        def answer(self, message: str) -> Prompt:
            return self.prompt(message, instructions=f"{self.memory.summary_list} {message}")

    class WritingAgent(DeskAgent):
        @action
        def answer(self, message: str) -> Prompt:
            self.memory.remember(message)
            return self.prompt(message)

    assert Candidate.of_agent(ReadingAgent, alice).asked("Why?").instructions == "[] Why?"
    with pytest.raises(EvalError, match="stores something"):
        Candidate.of_agent(WritingAgent, alice)
    assert AgentMemory.select().count() == AgentContext.select().count() == 0
