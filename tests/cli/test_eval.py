import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from tests.support.evals import case, set_of
from tests.support.web import REPOSITORY, SHOP, write_agent
from webapp.cli import main
from webapp.evals.set_files import write_set
from webapp.storage import AgentRun, EvalSet, LedgerEntry

FAILING = {"contains": "<shipped>"}


@pytest.fixture(autouse=True)
def shop(database, mock_server):
    write_agent(SHOP)


def run(*arguments):
    return CliRunner().invoke(main, ["eval", *arguments], catch_exceptions=False)


def run_file(*cases, options=()):
    Path("set.yaml").write_text(write_set("Orders", "shop", cases))
    return run("set.yaml", *options)


def test_a_failing_case_is_a_regression_on_a_fresh_database_and_on_a_retry():
    cases = [case(), case(FAILING, name="Lost \x1b[2J"), case(FAILING, known_failure=True)]
    for _ in range(2):
        result = run_file(*cases, options=["--junit", "out/report.xml"])
        assert result.exit_code == 1 and "\x1b" not in result.output
        assert "1 passed, 1 regression, 1 known failure. Cost: $0.00045." in result.output

    suite = ElementTree.parse("out/report.xml").find("testsuite")
    assert [suite.get(n) for n in ("tests", "failures", "errors", "skipped")] == [
        "3",
        "1",
        "0",
        "1",
    ]
    assert "Contains <shipped>" in suite[1].find("failure").get("message")
    assert EvalSet.select().count() == AgentRun.select().count() == 0
    assert [entry.purpose for entry in LedgerEntry.select()] == ["replay"] * 6


def test_known_failures_do_not_fail_the_build():
    result = run_file(case(FAILING, known_failure=True), case(known_failure=True))
    assert result.exit_code == 0 and "now passes" in result.output


def test_what_cannot_be_run_exits_with_two(mock_server):
    assert run_file(case(question="fail 400", known_failure=True)).exit_code == 2
    Path("bad.yaml").write_text("agent: shop\ncases: 3")
    for arguments, words in (
        (["bad.yaml"], "Line 2"),
        (["missing.yaml"], "no file"),
        (["set.yaml", "--agent", "nobody"], "No agent is named nobody"),
        (["set.yaml", "--model", "groq/any"], "GROQ_API_KEY"),
    ):
        result = run(*arguments)
        assert result.exit_code == 2 and words in result.output
    assert "no cases" in run_file().output


def test_a_stored_set_runs_as_its_owner_and_an_estimate_spends_nothing(alice, bob, mock_server):
    test_set = set_of(alice, case())
    assert "Estimated cost: $0.0" in run("orders", "--estimate").output
    assert run("orders", "--user", "bob").exit_code == 2 and mock_server.requests == []
    assert run(str(test_set.id), "--model", "gpt-4o").exit_code == 0
    paid = LedgerEntry.select().last()
    assert (paid.owner_id, paid.model) == (alice.id, "gpt-4o")


def test_the_file_in_the_manual_passes(provider):
    manual = (REPOSITORY / "docs/testing-agents.md").read_text()
    Path("set.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    provider.call_tool("calculate", expression="1234 * 5678").reply("It is 7,006,652.")
    provider.reply('{"reason": "It is one sentence.", "passed": true}')
    result = run("set.yaml")
    assert result.exit_code == 0 and "no recorded result" not in result.output, result.output
