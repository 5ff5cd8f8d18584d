"""What these pages share. Whether one may see a thing is part of finding it."""

from typing import Any

from flask import Blueprint, abort, current_app, request, url_for
from flask.typing import ResponseReturnValue

from webapp.evals.errors import EvalError
from webapp.evals.originals import may_read
from webapp.evals.sets import cases_saved_from
from webapp.runtime.queueing import Refused
from webapp.storage import AgentRun, EvalSet
from webapp.storage.cohorts import codename
from webapp.web.access import me
from webapp.web.audit import audit_read
from webapp.web.dashboard.page import opening
from webapp.web.extensions import go_to

bp = Blueprint("evals", __name__)
bp.add_app_template_global(cases_saved_from)
bp.add_app_template_filter(codename)


@bp.app_errorhandler(EvalError)
def _refused(error: EvalError) -> Any:
    return current_app.handle_user_exception(Refused(str(error)))


def readable_run_or_404(run_id: int) -> AgentRun:
    run = AgentRun.find(run_id) or abort(404)
    opening(run.owner_id, "run", run.id)
    return run


def set_or_404(set_id: int | None, *, reading: bool = False) -> EvalSet:
    """`reading` says that the conversations in its cases are about to be shown."""
    found = EvalSet.find(set_id or 0)
    if found is None or not may_read(me(), found.owner_id):
        abort(404)
    if reading:
        audit_read(me(), "Read a test set", found.owner_id, f"test set {found.id}")
    return found


def to_set(set_id: int) -> ResponseReturnValue:
    return go_to(url_for("dashboard_sets.show", set_id=set_id))


def typed(name: str) -> str:
    """A browser sends each line break as two characters."""
    return request.form.get(name, "").replace("\r\n", "\n")
