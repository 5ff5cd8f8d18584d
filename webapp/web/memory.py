"""What agents remember about the person who is asking."""

from flask import Blueprint, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import select

from webapp.runtime.queueing import Refused
from webapp.storage import AgentMemory, MemoryEntry
from webapp.storage.base import record_key
from webapp.storage.memories import MAX_NOTE, check_note
from webapp.storage.query import Query
from webapp.web.access import me
from webapp.web.extensions import go_to, id_in

bp = Blueprint("memory", __name__, url_prefix="/memory")
PAGE_NOTES = 100


def _own_notes() -> Query[MemoryEntry]:
    kind, key = record_key(me())
    mine = select(AgentMemory.id).filter_by(subject_type=kind, subject_id=key)
    return MemoryEntry.select().where(MemoryEntry.memory_id.in_(mine))


def _typed_note() -> str:
    try:
        return check_note(request.form.get("content", "").replace("\r\n", "\n"))
    except ValueError as error:
        raise Refused(str(error)) from None


@bp.get("")
def index() -> str:
    notes = _own_notes()
    if before := id_in("before"):
        notes = notes.where(MemoryEntry.id < before)
    found = notes.recent().limit(PAGE_NOTES + 1).all()
    more = len(found) > PAGE_NOTES
    return render_template("memory.html", notes=found[:PAGE_NOTES], more=more, limit=MAX_NOTE)


@bp.post("")
def create() -> ResponseReturnValue:
    AgentMemory.of(me()).remember(_typed_note())
    return go_to(url_for(".index"))


@bp.post("/<int:note_id>")
def update(note_id: int) -> ResponseReturnValue:
    note = _own_notes().where(id=note_id).first() or abort(404)
    note.content = _typed_note()
    note.save()
    return go_to(url_for(".index"))


@bp.post("/<int:note_id>/delete")
def delete(note_id: int) -> ResponseReturnValue:
    (_own_notes().where(id=note_id).first() or abort(404)).delete()
    return go_to(url_for(".index"))
