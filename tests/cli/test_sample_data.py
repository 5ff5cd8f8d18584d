from datetime import timedelta

import pytest
from click.testing import CliRunner
from sqlalchemy import text

from webapp.agentlib.requests import request_as_sent
from webapp.agentlib.testing import temporary_database
from webapp.cli import main
from webapp.cli._sample.filling import fill
from webapp.reports.search import matching_messages
from webapp.storage import (
    AgentContext,
    AgentGeneration,
    AgentMessage,
    AgentRun,
    LedgerEntry,
    Span,
    User,
)
from webapp.storage.columns import now, to_nano
from webapp.storage.runs import refresh_totals


def sample(generations, *more):
    return CliRunner().invoke(main, ["sample-data", "--generations", str(generations), *more])


@pytest.mark.parametrize("count", [1, 2, 31, 77])
def test_it_makes_exactly_the_generations_asked_for(database, count):
    assert sample(count).exit_code == 0
    assert len(LedgerEntry.select().all()) == len(AgentGeneration.select().all()) == count


def test_the_sample_is_whole_varied_and_labelled(database, alice):
    assert sample(4500).exit_code == 0
    ledger, runs, spans = (m.select().all() for m in (LedgerEntry, AgentRun, Span))

    assert len(ledger) == 4500
    times = [entry.created_at for entry in ledger]
    assert timedelta(days=85) < now() - min(times) < timedelta(days=90)
    assert max(run.finished_at for run in runs) < now()
    assert {e.status for e in ledger} == {"complete", "failed", "cancelled", "interrupted"}
    assert {e.cost_source for e in ledger} == {"computed", "estimated", "unknown"}
    assert {e.model for e in ledger if e.cost is None} == {"sample-private-7b"}
    assert all(e.cost_nano == to_nano(e.rates.cost(e.usage)) for e in ledger if e.rates)
    assert {s.kind for s in spans} == {"model", "tool", "approval"}
    assert any(s.cached for s in spans) and any(run.turn_id for run in runs)
    assert {run.rating for run in runs} == {1, -1, None}
    assert alice.id in {entry.owner_id for entry in ledger}
    assert all(chat.title.startswith("[Sample] ") for chat in AgentContext.select())
    assert not any(user.password_hash for user in User.select())

    totals = text("SELECT * FROM agent_runs ORDER BY id")
    with database.transaction() as connection:
        made = connection.execute(totals).all()
        for run in runs:
            refresh_totals(connection, run.id, run.turn_id or run.id)
        assert connection.execute(totals).all() == made

    for generation in AgentGeneration.select().limit(300):
        messages = request_as_sent(generation)["messages"]
        assert messages[0]["content"].startswith("(Sample) ")
        assert messages[-1]["role"] in ("user", "tool")


def test_sample_chats_open_like_real_ones(client, alice):
    sample(300)
    chats = AgentContext.select().where(owner_id=alice.id).all()
    assert chats
    for chat in chats:
        assert "data-turn-id" in client.get(f"/chats/{chat.id}").text


def test_sample_messages_can_be_searched(database):
    sample(300)
    with database.read() as connection:
        found = set(connection.scalars(matching_messages("warranty")))
    assert found
    assert found == {m.id for m in AgentMessage.select() if "warranty" in m.content}


def test_a_seed_gives_the_same_chats_again(database):
    def questions(seed):
        with temporary_database():
            list(fill(60, seed))
            return [run.input_prompt for run in AgentRun.select()]

    assert questions(1) == questions(1) != questions(2)


def test_a_database_with_chats_is_refused(client):
    client.start_chat("Hello")
    result = sample(10)
    assert result.exit_code == 1
    assert "already holds chats" in result.output
    assert len(LedgerEntry.select().all()) == 1
