"""Saving a turn as a case, writing one by hand, and editing its checks."""

from flask import Blueprint, abort, render_template, request
from flask.typing import ResponseReturnValue
from pydantic import ValidationError

from webapp.agents.stored import DRAFT
from webapp.evals.checks import KINDS, Check, typed_check
from webapp.evals.errors import EvalError
from webapp.evals.originals import read_original
from webapp.evals.recordings import Recording
from webapp.evals.sets import MAX_CHECKS, Case, add_case, change_case, create_set, first_problem
from webapp.providers.text import clean
from webapp.storage import AgentRun, EvalCase, EvalSet
from webapp.storage.contexts import title_from
from webapp.web.access import me
from webapp.web.evals.finding import readable_run_or_404, set_or_404, to_set, typed
from webapp.web.extensions import id_in

bp = Blueprint("dashboard_cases", __name__)
Row = tuple[str, str]  # A check's kind, and its value as it is typed.


def _typed_rows() -> list[Row]:
    pairs = zip(request.form.getlist("kind"), request.form.getlist("value"), strict=False)
    rows = [(kind, clean(value).replace("\r\n", "\n").strip()) for kind, value in pairs]
    return [row for row in rows if row[1]]


def _typed_case(recording: Recording | None) -> Case:
    if len(rows := _typed_rows()) > MAX_CHECKS:
        raise EvalError(f"A case has at most {MAX_CHECKS} checks.")
    checks = []
    for number, (kind, value) in enumerate(rows, 1):
        try:
            checks.append(Check.model_validate(typed_check(kind, value) if kind in KINDS else {}))
        except ValueError as error:
            cause = first_problem(error) if isinstance(error, ValidationError) else error
            raise EvalError(f"Check {number}: {cause}") from None
    fields = recording.model_dump(include=set(Recording.model_fields)) if recording else {}
    sent = clean(typed("question"))
    if not recording or (sent and sent.splitlines() != recording.question.splitlines()):
        fields["question"] = sent
    fields |= {"checks": checks, "known_failure": "known_failure" in request.form}
    name = typed("name").strip() or title_from(fields["question"]) or "Untitled"
    try:
        return Case.model_validate(fields | {"name": name})
    except ValidationError as error:
        raise EvalError(first_problem(error)) from None


def _form(
    recording: Recording | None, rows: list[Row], problem: EvalError | None = None, **values: object
) -> ResponseReturnValue:
    """After a mistake, or a request for more rows, it has all that was typed."""
    again = request.method == "POST"
    rows = _typed_rows() if again else rows
    spare = [("contains", "")] * max(2, 3 - len(rows))
    page = render_template(
        "evals/case.html",
        recording=recording,
        rows=[*rows[: 2 * MAX_CHECKS], *spare],
        kinds=KINDS,
        problem=problem,
        again=again,
        **values,
    )
    return page, 422 if problem else 200


def _suggested(turn: AgentRun) -> list[Row]:
    if turn.rating == -1 and turn.comment:
        return [("rubric", f"The reply gives no cause for this complaint: {turn.comment}")]
    return []


@bp.route("/turns/<int:turn_id>/case", methods=["GET", "POST"])
def from_turn(turn_id: int) -> ResponseReturnValue:
    turn, problem = readable_run_or_404(turn_id), None
    original, slug = read_original(turn, me().id), turn.agent.removesuffix(DRAFT)
    if request.method == "POST" and "more" not in request.form:
        target = set_or_404(id_in("set")) if request.form.get("set") else None
        try:
            if target and target.owner_id not in (me().id, turn.owner_id):
                raise EvalError("That set's owner may not read this turn. Pick one of your own.")
            case = _typed_case(original.recording)
            if target is None:
                return to_set(create_set(me().id, slug, typed("set_name"), [case], turn.id).id)
            add_case(target.id, case, turn.id)
            return to_set(target.id)
        except EvalError as error:
            problem = error
    return _form(
        original.recording,
        _suggested(turn),
        problem,
        turn=turn,
        slug=slug,
        name=title_from(turn.input_prompt or original.recording.question),
        files_left_out=original.files_left_out,
        sets=EvalSet.select().where(owner_id=me().id, agent=slug).recent().all(),
    )


@bp.route("/sets/<int:set_id>/cases/new", methods=["GET", "POST"])
def by_hand(set_id: int) -> ResponseReturnValue:
    test_set, problem = set_or_404(set_id), None
    if request.method == "POST" and "more" not in request.form:
        try:
            add_case(test_set.id, _typed_case(None))
            return to_set(test_set.id)
        except EvalError as error:
            problem = error
    return _form(None, [], problem, test_set=test_set, name="")


def _case_or_404(set_id: int, case_id: int) -> EvalCase:
    return EvalCase.select().where(id=case_id, set_id=set_id).first() or abort(404)


@bp.route("/sets/<int:set_id>/cases/<int:case_id>", methods=["GET", "POST"])
def edit(set_id: int, case_id: int) -> ResponseReturnValue:
    test_set, problem = set_or_404(set_id, reading=True), None
    case = Case.of(row := _case_or_404(set_id, case_id))
    if request.method == "POST" and "more" not in request.form:
        try:
            change_case(row, _typed_case(case))
            return to_set(test_set.id)
        except EvalError as error:
            problem = error
    rows = [(check.kind, check.typed) for check in case.checks]
    source = AgentRun.find(row.source_id or 0)
    return _form(case, rows, problem, test_set=test_set, case=row, name=row.name, source=source)


@bp.post("/sets/<int:set_id>/cases/<int:case_id>/delete")
def delete(set_id: int, case_id: int) -> ResponseReturnValue:
    _case_or_404(set_or_404(set_id).id, case_id).delete()
    return to_set(set_id)
