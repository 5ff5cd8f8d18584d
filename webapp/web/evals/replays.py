"""Replaying a turn, and the two side by side."""

import contextlib

from flask import Blueprint, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue

from webapp.evals.candidates import Candidate
from webapp.evals.errors import EvalError
from webapp.evals.originals import Original, read_original
from webapp.evals.outcomes import outcome_of
from webapp.evals.replays import replays_of
from webapp.rendering.diffs import marked_changes
from webapp.runtime.trials import start_replay
from webapp.storage import AgentRun, Replay
from webapp.web.access import me
from webapp.web.evals.choices import Choices
from webapp.web.evals.finding import readable_run_or_404, typed
from webapp.web.extensions import go_to, id_in, is_htmx

bp = Blueprint("dashboard_replays", __name__)


def _replay_or_404(run_id: int) -> tuple[AgentRun, AgentRun, Candidate]:
    """The replay, the turn that it reran, and what it tried. Both must be the viewer's to read."""
    run = readable_run_or_404(run_id)
    replay = Replay.select().where(run_id=run.id).first() or abort(404)
    return run, readable_run_or_404(run.source_id or 0), Candidate.load(replay.candidate)


def _form(turn: AgentRun, original: Original, problem: str | None = None, **given: str) -> str:
    choices = Choices.of(turn.agent, original.candidate)
    versions = choices.versions()
    version = request.values.get("version") or next(iter(versions), "current")
    base = None
    try:
        base = choices.candidate(version).asked(original.recording.question)
    except EvalError as error:
        problem = problem or str(error)
    return render_template(
        "evals/replay_form.html",
        turn=turn,
        original=original,
        versions=versions,
        version=version,
        base=base,
        models=choices.models(),
        problem=problem,
        given=given,
        earlier=replays_of(turn, me()),
    )


@bp.get("/turns/<int:turn_id>/replay")
def new(turn_id: int) -> str:
    turn = readable_run_or_404(turn_id)
    original = read_original(turn, me().id)
    if like := id_in("like"):
        tried = _replay_or_404(like)[2]
        return _form(turn, original, instructions=tried.instructions, model=tried.models[0])
    return _form(turn, original)


@bp.post("/turns/<int:turn_id>/replay")
def create(turn_id: int) -> ResponseReturnValue:
    turn, form = readable_run_or_404(turn_id), request.form
    original = read_original(turn, me().id)
    choices = Choices.of(turn.agent, original.candidate)
    try:
        candidate = choices.candidate(form.get("version", "original"))
        candidate = candidate.asked(original.recording.question)
        text = typed("instructions") if "instructions" in form else candidate.instructions
        if text.strip().splitlines() != candidate.instructions.strip().splitlines():
            candidate = candidate.with_instructions(text)
        run_id = start_replay(turn, choices.on_model(candidate, form.get("model", "")), me())
    except EvalError as error:
        given = {name: typed(name) for name in ("instructions", "model") if name in form}
        return _form(turn, original, str(error), **given), 422
    return go_to(url_for(".show", run_id=run_id))


@bp.get("/replays/<int:run_id>")
def show(run_id: int) -> str:
    run, turn, tried = _replay_or_404(run_id)
    sides = {"run": run, "turn": turn, "before": outcome_of(turn), "after": outcome_of(run)}
    sides["nested"] = AgentRun.select().where(turn_id=turn.id).first() is not None
    if is_htmx():
        return render_template("evals/_side_by_side.html", tried=tried, **sides)
    original = read_original(turn, me().id)
    was = original.candidate.instructions if original.candidate else tried.instructions
    changes = was != tried.instructions and marked_changes(was, tried.instructions)
    return render_template(
        "evals/replay.html", tried=tried, original=original, changes=changes, **sides
    )


@bp.post("/replays/<int:run_id>/stop")
def stop(run_id: int) -> ResponseReturnValue:
    with contextlib.suppress(LookupError):  # Its chat was deleted meanwhile.
        _replay_or_404(run_id)[0].cancel()
    return go_to(url_for(".show", run_id=run_id))


@bp.post("/replays/<int:run_id>/delete")
def delete(run_id: int) -> ResponseReturnValue:
    run, turn, _ = _replay_or_404(run_id)
    run.delete()
    return go_to(url_for(".new", turn_id=turn.id))
