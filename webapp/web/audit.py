"""How pages write to the audit log."""

from collections.abc import Iterable, Iterator
from typing import Any

from flask import Blueprint, Response, g, request
from sqlalchemy import select

from webapp.storage import AgentRun, EvalResult, EvalRun, EvalSet, User
from webapp.storage.audit import record, record_read
from webapp.storage.database import database
from webapp.storage.runs import TRIALS
from webapp.storage.users import name_key
from webapp.web.access import me

bp = Blueprint("audit", __name__)
_AUDITED_IN_STORAGE = ("people", "providers")


def audit(action: str, detail: str = "", person: User | None = None) -> None:
    """Record what the admin who is asking has just done."""
    actor, g.audited = me(), True
    database().write(lambda connection: record(connection, actor, action, person, detail))


@bp.after_app_request
def _audit_the_rest(response: Response) -> Response:
    """No admin's form goes unrecorded for want of a call to `audit`. Its fields are left out."""
    went_through = response.status_code in (204, 303) or "HX-Redirect" in response.headers
    unrecorded = "audited" not in g and request.blueprint not in _AUDITED_IN_STORAGE
    if request.method == "POST" and went_through and unrecorded and "needed_admin" in g:
        audit("Made a change", request.path[:200])
    return response


def audit_read(reader: User, action: str, owner_id: int | None, detail: str) -> None:
    """Call it before someone's text is sent. One's own, and nobody's, is not recorded."""
    if owner_id and owner_id != reader.id:
        record_read(reader, action, User.select().where(id=owner_id).all(), detail)


def audit_trial(reader: User, purpose: str, run_id: int | None) -> None:
    """A replay or a judge is its starter's run, and quotes the turn or the case that it tried."""
    if purpose not in TRIALS or (run := AgentRun.find(run_id or 0)) is None:
        return
    while source := run.source_id and AgentRun.find(run.source_id):
        run = source
    sets = select(EvalSet.owner_id).join(EvalRun).join(EvalResult).filter_by(run_id=run.id)
    with database().read() as connection:
        owner_id = connection.scalar(sets) or run.owner_id
    audit_read(reader, "Read a replay", owner_id, f"run {run_id}")


def audit_list(
    reader: User, owners: Iterable[str | None], detail: str, action: str = "Saw excerpts in a list"
) -> None:
    """The same for rows that hold titles or excerpts, by their owners' names."""
    if keys := {name_key(name) for name in owners if name and name != reader.name}:
        record_read(reader, action, User.select().where(User.name_key.in_(keys)).all(), detail)


def audit_export(reader: User, rows: Iterable[Any], detail: str) -> Iterator[Any]:
    """Pass on rows that have a `user`, recording each owner before their first row leaves."""
    seen = set()
    for row in rows:
        if row.user not in seen:
            seen.add(row.user)
            audit_list(reader, [row.user], detail, "Exported excerpts")
        yield row
