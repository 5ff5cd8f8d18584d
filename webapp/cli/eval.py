import signal
from collections import Counter
from pathlib import Path

import click

from webapp import agentlib as lib
from webapp.agentlib.environment import environment
from webapp.agents.registry import Registry
from webapp.cli._people import user_named
from webapp.evals.candidates import Candidate
from webapp.evals.ci import Line, junit, lines_of
from webapp.evals.errors import EvalError
from webapp.evals.estimates import estimate
from webapp.evals.set_files import MAX_FILE_BYTES, read_set
from webapp.evals.set_runs import SPENT, queue_run, work_on_run
from webapp.evals.sets import cases_in, create_set
from webapp.logs import set_up_logging
from webapp.providers.catalog import qualified
from webapp.rendering.formats import money, plural, spending, unmasked
from webapp.storage import EvalResult, EvalRun, EvalSet
from webapp.storage.users import AccountError

_MARKS = {
    "passed": ("✓", "green", ""),
    "fixed": ("✓", "green", " (now passes: remove its known_failure)"),
    "known": ("–", "yellow", " (known failure)"),
    "regression": ("✗", "red", ""),
    "error": ("!", "red", " (no result)"),
}


class _CannotTell(click.ClickException):
    exit_code = 2


@click.command()
@click.argument("wanted", metavar="SET")
@click.option("--junit", "report", type=click.Path(dir_okay=False), help="Write JUnit XML here.")
@click.option("--agent", "slug", help="Test this agent in place of the one that the set names.")
@click.option("--model", help="Use this model in place of the agent's own.")
@click.option("--judge", help="The model that judges rubrics. The default model, if not given.")
@click.option("--user", "user_name", help="Run as this person, on their budget.")
@click.option("--estimate", "only_estimate", is_flag=True, help="Show the likely cost, and stop.")
def command(
    wanted: str,
    report: str | None,
    slug: str | None,
    model: str | None,
    judge: str | None,
    user_name: str | None,
    only_estimate: bool,
) -> None:
    """Run a test set against the agent as it is now. No tool is run.

    SET is a file, or the name or number of a stored set. The exit status is 1 if a case fails
    that is not marked as a known failure, and 2 if a case or the set could not be run.
    """
    lib.configure()
    set_up_logging(environment.settings.log_level)
    # A pipeline that is cancelled ends its run, and leaves no copy of the file behind.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    copy = None
    try:
        user = user_named(user_name) if user_name else None
        if Path(wanted).is_file():
            test_set = copy = _copy_of(Path(wanted), user)
        else:
            test_set = _stored(wanted, user)
            user = user or lib.User.find(test_set.owner_id or 0)
        if user and user.disabled:
            raise EvalError(f"{user.name} is disabled. Name someone else with --user.")
        candidate = _candidate(slug or test_set.agent, user).with_model(model)
        judge = qualified(judge or environment.catalog.default_name())
        _announce(test_set, candidate, judge)
        if only_estimate:
            return
        lines = _run(queue_run(test_set, candidate, user.id if user else None, judge))
        if report:
            Path(report).parent.mkdir(parents=True, exist_ok=True)
            Path(report).write_bytes(junit(test_set.name, candidate.agent, lines))
    except (AccountError, EvalError, OSError) as error:
        raise _CannotTell(unmasked(str(error))) from None
    finally:
        signal.signal(signal.SIGTERM, before)
        if copy:
            copy.delete()
    words = {line.word for line in lines}
    raise SystemExit(1 if "regression" in words else 2 if "error" in words or not lines else 0)


def _copy_of(path: Path, user: lib.User | None) -> EvalSet:
    with path.open("rb") as file:
        read = read_set(file.read(MAX_FILE_BYTES + 1), path.name)
    owner_id = user.id if user else None
    return create_set(owner_id, read.agent, read.name or path.stem[:100], read.cases)


def _stored(wanted: str, user: lib.User | None) -> EvalSet:
    everyones = user is None or user.is_admin
    sets = [s for s in EvalSet.select() if everyones or s.owner_id == (user and user.id)]
    found = [s for s in sets if str(s.id) == wanted]
    found = found or [s for s in sets if s.name.casefold() == wanted.strip().casefold()]
    if not found:
        raise EvalError(f"There is no file, and no stored test set, named {wanted}.")
    if len(found) > 1:
        numbers = ", ".join(str(s.id) for s in found)
        raise EvalError(f"Several sets have that name. Give one of their numbers: {numbers}.")
    return found[0]


def _candidate(slug: str, user: lib.User | None) -> Candidate:
    registry = Registry(environment.settings.agents)
    # Whoever can run this command can read the database, so no agent is closed to them.
    if (agent := registry.agents.get(slug) or registry.find(slug, user)) is None:
        raise EvalError(f"No agent is named {slug}. Try: {', '.join(registry.agents)}.")
    return Candidate.of_agent(agent, user)


def _announce(test_set: EvalSet, candidate: Candidate, judge: str) -> None:
    if not (cases := [case for _, case in cases_in(test_set.id)]):
        raise EvalError("This set has no cases.")
    cost = estimate(cases, candidate, judge).cost_nano
    click.echo(
        f"{unmasked(test_set.name)}: {plural(len(cases), 'case')} on {candidate.agent} "
        f"({candidate.codename}, {candidate.models[0]}). Estimated cost: {money(cost)}."
    )


def _run(run_id: int) -> list[Line]:
    work_on_run(run_id)
    lines = lines_of(run_id)
    for line in lines:
        mark, colour, note = _MARKS[line.word]
        click.echo(f"{click.style(mark, colour)} {unmasked(line.name)}{note}")
        remarks = line.problem.splitlines()
        if line.result.divergences:
            remarks.append(f"{plural(line.result.divergences, 'call')} had no recorded result.")
        for remark in remarks:
            click.echo(f"    {unmasked(remark)}")
    counts = Counter(line.word for line in lines)
    parts = [
        f"{counts['passed'] + counts['fixed']:,} passed",
        plural(counts["regression"], "regression"),
    ]
    parts += [plural(counts["known"], "known failure")] if counts["known"] else []
    parts += [f"{counts['error']:,} with no result"] if counts["error"] else []
    paid = {name: sum(getattr(line.result, name) for line in lines) for name in SPENT}
    click.echo(f"{', '.join(parts)}. Cost: {spending(EvalResult(**paid))}.")
    if (run := EvalRun.find(run_id)) and run.error:
        click.echo(f"The run ended early. {unmasked(run.error)}", err=True)
    return lines
