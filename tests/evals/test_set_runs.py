import json
import threading
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import pytest

from tests.support.evals import case, run_ended, run_set, set_of
from tests.support.web import eventually
from webapp.agentlib import AgentRun, ProviderError
from webapp.evals.candidates import Candidate
from webapp.evals.errors import EvalError
from webapp.evals.estimates import estimate
from webapp.evals.grid import read_grid
from webapp.evals.set_runs import queue_run, recover_runs, request_stop, work_on_run
from webapp.evals.sets import change_case
from webapp.providers.prices import Rates
from webapp.storage import AgentGeneration, EvalCase, EvalResult, EvalRun, LedgerEntry, accounts
from webapp.storage.budgets import Meter, set_budget
from webapp.storage.columns import now
from webapp.storage.own_prices import set_price

MODEL = "openai/gpt-4o-mini"
FIND = {"type": "function", "name": "find", "parameters": {"type": "object", "properties": {}}}
FIRST = Candidate("shop", "Current", "Be brief.", "Be brief.", [MODEL], tools=[FIND])
SECOND = replace(FIRST.with_instructions("Be kind."), tools=[])


def words(grid):
    return [(row.name, change) for row, change in grid.rows]


def test_the_grid_puts_regressions_first(alice, mock_server):
    test_set = set_of(
        alice,
        case(name="Fine", question="say Hello"),
        case({"not_contains": "Hello"}, name="Broken", question="say Hello"),
        case({"cost_under": 0.0002}, name="Dear", question="call find {}"),
        case({"calls": "find"}, name="Tool", question="call find {}"),
    )
    run_set(test_set, FIRST)
    run_set(test_set, SECOND)
    grid = read_grid(test_set.id, alice)

    assert [column.run.version for column in grid.columns] == [SECOND.version, FIRST.version]
    assert words(grid) == [
        ("Tool", "regression"),
        ("Broken", "failing"),
        ("Dear", "fixed"),
        ("Fine", "passing"),
    ]
    assert [column.cost_nano for column in grid.columns] == [4 * 150_000, 6 * 150_000]

    change_case(EvalCase.select().last(), case({"calls": "other"}, name="Tool"))
    assert ("Tool", "untried") in words(read_grid(test_set.id, alice))


def test_a_rubric_is_judged_by_a_model_and_paid_for_as_such(alice, provider):
    provider.rates = Rates(Decimal(1000), Decimal(1000))
    provider.reply("Go away.").reply('{"reason": "It is rude.", "passed": false}')
    checks = ({"rubric": "Is polite"}, {"cost_under": 0.02})
    (result,) = run_set(set_of(alice, case(*checks)), FIRST, "openai/gpt-4o")

    assert result.status == "failed" and "(model-labelled): It is rude." in result.problem
    assert [(v["passed"], v["judged_by"]) for v in result.verdicts] == [
        (False, "openai/gpt-4o"),
        (True, None),
    ]
    asked = json.loads(provider.requests[1]["messages"][-1]["content"])
    assert (asked["reply"], asked["rubric"]) == ("Go away.", "Is polite")
    paid = [(entry.purpose, entry.owner_id) for entry in LedgerEntry.select()]
    assert paid == [("replay", alice.id), ("judge", alice.id)]
    assert result.cost_nano == 30_000_000


def test_an_outage_or_a_silent_judge_decides_nothing_but_a_loop_fails(alice, provider):
    test_set = set_of(alice, case({"rubric": "Is polite"}))
    provider.fail_with(ProviderError("down"))
    provider.reply("Hi.").reply("Yes!").reply("Yes!")
    provider.call_tool("find")
    candidates = (FIRST, FIRST, replace(FIRST, max_steps=1))
    assert [run_set(test_set, c)[0].status for c in candidates] == ["error", "error", "failed"]


def test_a_budget_that_runs_out_ends_the_run(alice, mock_server):
    set_budget(Meter("person", "day", str(alice.id)), 1)
    results = run_set(set_of(alice, *[case()] * 20), FIRST)
    run = EvalRun.select().last()
    assert run.status == "failed" and "budget" in run.error
    assert results[-1].status == "skipped" and mock_server.requests == []


def test_stop_keeps_what_is_done_and_starts_nothing_more(alice, mock_server):
    test_set = set_of(alice, case(), *[case(question="hold here")] * 9)
    run_id = queue_run(test_set, FIRST, alice.id, MODEL)
    threading.Thread(target=work_on_run, args=[run_id]).start()
    eventually(lambda: len(mock_server.requests) == 5)
    work_on_run(run_id)  # A second worker finds nothing to take.
    request_stop(run_id)

    assert run_ended().status == "cancelled"
    assert [r.status for r in EvalResult.select()] == ["passed", *["skipped"] * 9]
    assert len(mock_server.requests) == 5
    assert AgentRun.select().where(finished_at=None).count() == 0


def test_deleting_a_set_while_it_runs_stops_it_and_removes_its_text(alice, mock_server):
    test_set = set_of(alice, *[case(question="hold here")] * 6)
    worker = threading.Thread(
        target=work_on_run, args=[queue_run(test_set, FIRST, alice.id, MODEL)]
    )
    worker.start()
    eventually(lambda: len(mock_server.requests) == 4)
    test_set.delete()
    worker.join(10)

    assert not worker.is_alive()
    assert AgentRun.select().count() == AgentGeneration.select().count() == 0
    assert [entry.status for entry in LedgerEntry.select()] == ["cancelled"] * 4


def test_a_deleted_account_takes_an_admins_runs_of_its_sets_along(alice, admin, mock_server):
    work_on_run(queue_run(set_of(alice, case()), FIRST, admin.id, MODEL))
    assert AgentRun.select().count() == 1
    accounts.delete(admin, alice)
    assert AgentRun.select().count() == EvalCase.select().count() == 0


def test_a_restart_ends_a_run_that_had_begun_and_hands_on_one_that_had_not(alice, database):
    test_set = set_of(alice, case())
    begun, queued, alive = (
        EvalRun.find(queue_run(test_set, FIRST, alice.id, MODEL)) for _ in "abc"
    )
    with pytest.raises(EvalError, match="3 sets running"):
        queue_run(test_set, FIRST, alice.id, MODEL)
    begun.status = alive.status = "running"
    begun.lease_expires_at = queued.lease_expires_at = now() - timedelta(seconds=1)
    for run in (begun, queued, alive):
        run.save()

    assert recover_runs() == [queued.id]
    assert [run.status for run in EvalRun.select()] == ["interrupted", "pending", "running"]
    assert [result.status for result in EvalResult.select()] == ["skipped", "pending", "pending"]


def test_the_estimate_counts_steps_and_judges_and_knows_when_it_cannot(database, mock_server):
    used = {"tool": "find", "result": "x" * 4000}
    cases = [case({"rubric": "Kind"}, tool_results=[used], reply="y" * 400), case()]
    set_price(MODEL, Rates(Decimal(1), Decimal(1)))
    likely = estimate(cases, FIRST, MODEL)

    assert (likely.turns.calls, likely.judging.calls) == (3, 1)
    assert 1400 < likely.turns.tokens < 1700
    assert likely.cost_nano == (likely.turns.tokens + likely.judging.tokens) * 1000
    assert estimate(cases, FIRST, "openai/unlisted").cost_nano is None
    assert mock_server.requests == []
