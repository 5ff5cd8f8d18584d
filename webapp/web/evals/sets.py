"""Test sets: the list, the grid, running one, and its file."""

from pathlib import PurePath

from flask import Blueprint, Response, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue

from webapp.agentlib.environment import environment
from webapp.evals.checks import KINDS, Check
from webapp.evals.errors import EvalError
from webapp.evals.estimates import estimate
from webapp.evals.grid import list_sets, read_grid
from webapp.evals.originals import may_read
from webapp.evals.outcomes import Outcome
from webapp.evals.set_files import read_set, write_set
from webapp.evals.set_runs import request_stop
from webapp.evals.sets import Case, cases_in, checked_name, create_set
from webapp.runtime.trials import start_run
from webapp.storage import AgentRun, EvalCase, EvalResult, EvalRun, EvalSet
from webapp.storage.database import database
from webapp.storage.statements import update_row
from webapp.web.access import me
from webapp.web.downloads import download
from webapp.web.evals.choices import Choices
from webapp.web.evals.finding import set_or_404, to_set
from webapp.web.extensions import go_to, is_htmx, runtime

bp = Blueprint("dashboard_sets", __name__, url_prefix="/sets")


@bp.get("")
def index(problem: str | None = None) -> str:
    agent = request.args.get("agent")
    return render_template(
        "evals/sets.html",
        sets=list_sets(me(), agent),
        agent=agent,
        agents=runtime().registry.available_to(me()).values(),
        problem=problem,
    )


@bp.post("")
def create() -> ResponseReturnValue:
    return to_set(
        create_set(me().id, request.form.get("agent", ""), request.form.get("name", "")).id
    )


@bp.post("/import")
def upload() -> ResponseReturnValue:
    try:
        if not (file := request.files.get("file")):
            raise EvalError("Choose a file to import.")
        name = PurePath(file.filename or "").name[:100]
        read = read_set(file.read(), name)
        created = create_set(me().id, read.agent, read.name or PurePath(name).stem, read.cases)
    except EvalError as error:
        return index(str(error)), 422
    return to_set(created.id)


@bp.get("/<int:set_id>")
def show(set_id: int) -> str:
    test_set = set_or_404(set_id, reading=True)
    grid = read_grid(test_set.id, me(), request.args.get("against"))
    template = "evals/_grid.html" if is_htmx() else "evals/set.html"
    return render_template(template, test_set=test_set, grid=grid)


@bp.post("/<int:set_id>")
def rename(set_id: int) -> ResponseReturnValue:
    set_or_404(set_id)
    name = {"name": checked_name(request.form.get("name", ""))}
    database().write(lambda connection: update_row(connection, EvalSet, set_id, name))
    return to_set(set_id)


@bp.post("/<int:set_id>/delete")
def delete(set_id: int) -> ResponseReturnValue:
    set_or_404(set_id).delete()
    return go_to(url_for(".index"))


@bp.get("/<int:set_id>/export.yaml")
def export(set_id: int) -> Response:
    test_set = set_or_404(set_id, reading=True)
    text = write_set(test_set.name, test_set.agent, [case for _, case in cases_in(set_id)])
    return download(text.encode(), f"{test_set.name}.yaml", "application/yaml")


@bp.route("/<int:set_id>/run", methods=["GET", "POST"])
def run(set_id: int) -> ResponseReturnValue:
    """A GET shows the estimate, and a POST with the same fields starts the run."""
    # Whoever runs a set gets its conversations in traces of their own.
    test_set, given = set_or_404(set_id, reading=request.method == "POST"), request.values
    choices, cases = Choices.of(test_set.agent), [case for _, case in cases_in(set_id)]
    versions = choices.versions()
    version = given.get("version") or next(iter(versions), "current")
    candidate = likely = problem = None
    try:
        candidate = choices.on_model(choices.candidate(version), given.get("model", ""))
        judge = choices.checked_model(given.get("judge") or environment.catalog.default_name())
        likely = estimate(cases, candidate, judge)
        if request.method == "POST":
            start_run(test_set, candidate, me(), judge)
            return to_set(set_id)
    except EvalError as error:
        problem = str(error)
    page = render_template(
        "evals/run.html",
        test_set=test_set,
        case_count=len(cases),
        has_rubrics=any(check.rubric for case in cases for check in case.checks),
        versions=versions,
        version=version,
        models=choices.models(),
        candidate=candidate,
        estimate=likely,
        problem=problem,
    )
    return page, 422 if problem and request.method == "POST" else 200


def _run_or_404(set_id: int, run_id: int) -> EvalRun:
    found = EvalRun.select().where(id=run_id, set_id=set_id).first()
    return found if found and may_read(me(), found.owner_id) else abort(404)


@bp.post("/<int:set_id>/runs/<int:run_id>/stop")
def stop(set_id: int, run_id: int) -> ResponseReturnValue:
    request_stop(_run_or_404(set_or_404(set_id).id, run_id).id)
    return to_set(set_id)


@bp.get("/<int:set_id>/results/<int:result_id>")
def result(set_id: int, result_id: int) -> str:
    test_set = set_or_404(set_id, reading=True)
    found = EvalResult.find(result_id) or abort(404)
    tried = _run_or_404(test_set.id, found.eval_run_id)
    row = EvalCase.find(found.case_id) or abort(404)
    return render_template(
        "evals/result.html",
        test_set=test_set,
        result=found,
        tried=tried,
        row=row,
        kinds=KINDS,
        case=Case.of(row),
        outcome=found.outcome and Outcome.load(found.outcome),
        verdicts=[(Check.model_validate(v["check"]), v) for v in found.verdicts or ()],
        turn=AgentRun.find(found.run_id or 0),
    )
