import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import event

from tests.support.web import eventually
from webapp.agentlib import (
    ApplicationAgent,
    BudgetError,
    ChatAgent,
    GenerationStarted,
    Prompt,
    ProviderError,
    TextDelta,
    action,
    agent_tool,
    has_reasons,
)
from webapp.agentlib.recovery import interrupt_lapsed_runs, settle_orphans
from webapp.agentlib.requests import request_as_sent
from webapp.providers.exchange import Usage
from webapp.providers.prices import FREE, Rates
from webapp.storage import AgentGeneration, AgentRun, LedgerEntry
from webapp.storage.admin_settings import change_setting
from webapp.storage.budgets import Budgets, Meter, set_budget
from webapp.storage.columns import NANO, now
from webapp.storage.own_prices import fill_in, set_price
from webapp.storage.tallies import Tally

CENT = NANO // 100
# Input is free and a token of output costs a cent, so a capped call reserves exactly $1.
RATES = Rates(Decimal(0), Decimal(10_000))
OVERALL = Meter("overall", "day")


class CappedAgent(ChatAgent):
    max_tokens = 100


class OpenAgent(ChatAgent):
    pass


@pytest.fixture
def paid(provider):
    provider.rates = RATES
    return provider


def spend(paid, user, cents, agent=CappedAgent):
    paid.reply("Done.", usage=Usage(10, cents))
    return agent(user=user).answer("Go on").generate()


def entry(**columns):
    names = dict.fromkeys(("trace_id", "agent", "provider", "model", "purpose"), "x")
    row = {"turn_id": 0, "run_id": 0, "status": "complete", "cost_source": "computed"}
    return LedgerEntry(**names | row | columns).save()


def test_a_refused_call_reaches_no_provider_keeps_its_question_and_does_not_fall_back(paid, alice):
    class FallingAgent(CappedAgent):
        fallback_models = ("openai/other",)

    set_budget(Meter("everyone", "day"), NANO)
    spend(paid, alice, 100)
    agent, seen = FallingAgent(user=alice), []

    with pytest.raises(BudgetError, match=r"Your daily budget of \$1.00 has run out") as refusal:
        seen.extend(agent.answer("And this?").stream())

    tomorrow = now() + timedelta(days=1)
    assert f"resets on {tomorrow.day} {tomorrow:%b %Y} at 00:00 (UTC)." in str(refusal.value)
    assert len(paid.requests) == LedgerEntry.select().count() == 1
    assert not any(isinstance(event, GenerationStarted) for event in seen)
    assert agent.conversation.messages == [{"role": "user", "content": "And this?"}]
    run = AgentRun.select().last()
    assert (run.status, run.error_kind, run.notices) == ("failed", "budget", None)


def test_a_call_must_fit_with_its_whole_cap_and_gives_back_what_it_did_not_use(paid, alice):
    set_budget(OVERALL, 150 * CENT)
    for cents in (25, 25, 1):
        spend(paid, alice, cents)
    with pytest.raises(BudgetError, match=r"too little left: this reply could cost up to \$1.00"):
        spend(paid, alice, 1)


def test_a_failed_call_gives_back_its_reservation(paid, alice):
    set_budget(OVERALL, NANO)
    paid.fail_with(ProviderError("no"))
    with pytest.raises(ProviderError):
        CappedAgent(user=alice).answer("Hi").generate()
    assert spend(paid, alice, 1).status == "complete"


def test_a_persons_own_budget_replaces_everyones_and_people_are_counted_apart(paid, alice, bob):
    set_budget(Meter("everyone", "month"), NANO)
    set_budget(Meter("person", "month", str(alice.id)), 2 * NANO)
    for user in (alice, bob, alice, None, None):
        spend(paid, user, 100)
    for user, limit in ((alice, "2.00"), (bob, "1.00")):
        with pytest.raises(BudgetError, match=rf"Your monthly budget of \${limit}"):
            spend(paid, user, 1)


def test_an_agents_budget_holds_when_it_is_a_tool(paid, alice):
    class ScoutAgent(ApplicationAgent):
        max_tokens = 100

        @action
        def look(self, question: str) -> Prompt:
            """Look something up."""
            return self.prompt(question)

    class LeadAgent(CappedAgent):
        scout = agent_tool(ScoutAgent.look)

    set_budget(Meter("agent", "day", "scout"), 0)
    paid.call_tool("scout", question="?").reply("The scout could not help.")
    LeadAgent(user=alice).answer("Ask the scout").generate()

    assert len(paid.requests) == 2
    assert "budget of the scout agent has run out" in paid.requests[1]["messages"][-1]["content"]


def test_of_two_budgets_that_ran_out_the_later_reset_is_told(paid, alice):
    set_budget(Meter("everyone", "day"), 0)
    set_budget(Meter("overall", "month"), 0)
    with pytest.raises(BudgetError, match=r"It resets on 1 "):
        spend(paid, alice, 1)


def test_a_warning_comes_before_the_limit(paid, alice):
    set_budget(Meter("everyone", "day"), 10 * NANO)
    assert spend(paid, alice, 750).run.notices is None
    (notice,) = spend(paid, alice, 1).run.notices
    assert notice.startswith("Your daily budget of $10.00 is running low: 75% is spent. It resets")


def test_only_a_budget_brings_a_cap_and_the_stored_request_has_it(paid, alice):
    spend(paid, alice, 1, OpenAgent)
    set_budget(OVERALL, 1000 * NANO)
    spend(paid, alice, 1, OpenAgent)
    assert request_as_sent(AgentGeneration.select().last()) == paid.requests[1]
    paid.context_window = 4096
    spend(paid, alice, 1, OpenAgent)
    assert [r.get("max_completion_tokens") for r in paid.requests] == [None, 8192, 1024]


def test_room_that_a_provider_adds_for_thinking_is_reserved_too(paid, alice):
    class ThinkingAgent(CappedAgent):
        model = "anthropic/claude-sonnet-4-5"
        reasons = has_reasons(budget_tokens=2000)

    set_budget(OVERALL, 1000 * NANO)
    spend(paid, alice, 1, ThinkingAgent)
    assert LedgerEntry.select().last().reserved_nano == 2100 * CENT


def test_an_unpriced_model_is_refused_until_it_is_priced_and_a_free_one_always_runs(paid, alice):
    class PrivateAgent(CappedAgent):
        model = "vllm/acme-private-7b"

    paid.rates = None
    set_budget(OVERALL, 0)
    with pytest.raises(BudgetError, match="vllm/acme-private-7b has no price"):
        spend(paid, alice, 1, PrivateAgent)
    assert paid.requests == []
    set_price("vllm/acme-private-7b", FREE)
    assert spend(paid, alice, 1, PrivateAgent).run.cost == 0


def test_rows_that_are_filled_in_count_from_then_on(paid, alice):
    entry(cost_source="unknown", output_tokens=200)
    set_budget(OVERALL, 2 * NANO)
    spend(paid, alice, 1)
    fill_in("x/x", RATES)
    with pytest.raises(BudgetError, match="has run out"):
        spend(paid, alice, 1)


def test_a_new_day_begins_at_midnight_in_the_budgets_zone(paid, alice):
    change_setting("budgets", lambda budgets: budgets.update(zone="Asia/Kathmandu"))
    set_budget(OVERALL, NANO)
    starts, _ = Budgets.load().bounds("day", now())
    assert (starts.hour, starts.minute) == (18, 15)
    entry(created_at=starts - timedelta(microseconds=1), cost_nano=NANO)
    spend(paid, alice, 0)
    entry(created_at=starts, cost_nano=NANO)
    with pytest.raises(BudgetError, match=r"at 00:00 \(Asia/Kathmandu\)"):
        spend(paid, alice, 0)


@given(
    st.integers(1_600_000_000, 1_900_000_000).map(lambda s: datetime.fromtimestamp(s, UTC)),
    st.sampled_from(["America/Santiago", "America/Havana", "Australia/Lord_Howe", "UTC"]),
    st.sampled_from(["day", "month"]),
)
def test_periods_follow_each_other_with_no_gap(at, zone, period):
    budgets = Budgets(zone=zone)
    starts, ends = budgets.bounds(period, at)
    assert starts <= at < ends
    assert budgets.bounds(period, ends)[0] == ends


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from("oooscic"), st.integers(0, 999)), max_size=20))
def test_a_tally_always_equals_the_ledger(database, steps):
    database.write(lambda c: c.execute(LedgerEntry.__table__.delete()))
    agent = f"a{entry(cost_nano=1).id}"
    blank = Tally(Meter("agent", "day", agent), *Budgets().bounds("day", now()), 0)
    for step, number in [*steps, ("c", 0)]:
        ours = LedgerEntry.select().where(agent=agent).all()
        unsettled = [row for row in ours if row.status != "complete"]
        if step == "o":
            entry(agent=agent if number % 4 else "x", status="pending", reserved_nano=number)
        elif step != "c" and unsettled:
            row = unsettled[number % len(unsettled)]
            row.status, row.cost_nano = "complete" if step == "s" else "interrupted", number
            row.save()
        elif step == "c":
            with database.transaction() as connection:
                (tally := blank.recalled(connection)).store(connection)
            assert tally.held == sum(r.reserved_nano for r in ours if r.status == "pending")
            assert tally.spent == sum(r.cost_nano or 0 for r in ours)


def test_with_no_budget_a_call_only_reads_the_settings(paid, alice, database):
    statements = []
    event.listen(database.engine, "before_cursor_execute", lambda *a: statements.append(a[2]))
    spend(paid, alice, 1)
    # PostgreSQL also locks them, in case a budget has just been set.
    asked = [s for s in statements if "admin_settings" in s or "budget_tallies" in s]
    assert len(asked) == (1 if database.is_sqlite else 2)


@pytest.mark.sqlite
def test_work_under_the_write_lock_does_not_grow_with_the_ledger(paid, alice, database):
    for meter in (OVERALL, Meter("everyone", "month"), Meter("agent", "month", "capped")):
        set_budget(meter, 1000 * NANO)
    steps = []

    @event.listens_for(database.engine, "checkout")
    def count(raw, *_):
        raw.set_progress_handler(lambda: steps.append(raw.in_transaction), 10)

    def locked_steps():
        steps.clear()
        spend(paid, alice, 1)
        return sum(steps)

    small = locked_steps()
    row = {c.name: getattr(LedgerEntry.select().last(), c.name) for c in LedgerEntry.__table__.c}
    rows = [row | {"id": None, "cost_nano": 1, "turn_id": 0}] * 5000
    database.write(lambda c: c.execute(LedgerEntry.__table__.insert(), rows))
    assert locked_steps() < small * 1.5


def test_deleting_a_chat_mid_reply_settles_its_call(paid, alice):
    set_budget(OVERALL, 150 * CENT)
    paid.hang("Half of")
    agent = CappedAgent(user=alice)
    events = agent.answer("Hi").stream()
    next(event for event in events if isinstance(event, TextDelta))
    agent.conversation.record.delete()
    events.close()

    assert LedgerEntry.select().last().status == "cancelled"
    assert spend(paid, alice, 1).status == "complete"


def test_a_call_whose_chat_and_process_are_both_gone_is_settled(database):
    old = entry(status="pending", reserved_nano=NANO, created_at=now() - timedelta(minutes=1))
    young = entry(status="pending")
    settle_orphans()
    assert (old.reload().status, young.reload().status) == ("interrupted", "pending")


SCRIPT = """
import os, sys
from webapp.agentlib import BudgetError, ChatAgent, configure

class ScriptAgent(ChatAgent):
    max_tokens = 100

configure()
go, wait = os.pipe()
for _ in range(int(sys.argv[1]) - 1):
    if os.fork() == 0:
        os.close(wait)
        os.read(go, 1)
        break
else:
    os.close(wait)
configure()
try:
    ScriptAgent().answer("say Paid for\\nhold end").generate()
    outcome = "replied"
except BudgetError as error:
    outcome = str(error)
with open("outcomes", "a") as file:
    file.write(outcome + "\\n")
"""


@pytest.fixture
def scripts(database, mock_server, monkeypatch):
    """Starts this many processes at once, under a budget with room for one call."""
    set_price("openai/gpt-4o-mini", RATES)
    set_budget(OVERALL, 160 * CENT)
    monkeypatch.setenv("GLASSDESK_OPENAI_CONTEXT_WINDOW", "100000")  # Spares loading the list.
    Path("outcomes").touch()
    started = []

    def start(count):
        started.append(subprocess.Popen([sys.executable, "-c", SCRIPT, str(count)]))
        return started[-1]

    yield start
    mock_server.release("end")
    for process in started:
        process.wait(30)


def outcomes():
    return Path("outcomes").read_text().splitlines()


def test_of_ten_processes_at_once_one_reaches_the_provider(scripts, mock_server):
    scripts(10)
    eventually(lambda: len(outcomes()) == 9, 60)
    mock_server.release("end")
    eventually(lambda: len(outcomes()) == 10, 60)

    assert all("budget is taken up by replies" in outcome for outcome in outcomes()[:9])
    assert outcomes()[9] == "replied"
    assert len(mock_server.requests) == LedgerEntry.select().count() == 1


@pytest.mark.parametrize("has_server", [True, False])
def test_a_crash_gives_back_its_reservation(scripts, mock_server, paid, database, has_server):
    process = scripts(1)
    eventually(lambda: mock_server.requests, 60)
    process.kill()
    process.wait()
    with pytest.raises(BudgetError):
        CappedAgent().answer("Now?").generate()

    lapse = AgentRun.__table__.update().filter_by(status="running")
    database.write(lambda c: c.execute(lapse, {"lease_expires_at": now()}))
    if has_server:
        interrupt_lapsed_runs()
    assert spend(paid, None, 1).status == "complete"
