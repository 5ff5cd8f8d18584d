"""What agents remember of a person, on its way into an archive and back."""

from collections.abc import Iterable

from sqlalchemy import select

from webapp.storage import AgentMemory, MemoryEntry, User
from webapp.storage.base import Json, record_key
from webapp.storage.database import database
from webapp.storage.memories import category_named, check_note
from webapp.transfer.incoming import Shape, Text, Time
from webapp.transfer.report import Report, Unusable

MAX_NOTES = 100_000


class _Note(Shape):
    scope: Text = "default"
    content: Text
    category: Text | None = None
    source_agent: Text | None = None
    created_at: Time | None = None


def notes_of(user: User) -> list[Json]:
    kind, key = record_key(user)
    note = MemoryEntry
    notes = (
        select(AgentMemory.scope, note.content, note.category, note.source_agent, note.created_at)
        .join_from(note, AgentMemory)
        .where(AgentMemory.subject_type == kind, AgentMemory.subject_id == key)
    )
    with database().read() as connection:
        return [row._asdict() for row in connection.execute(notes.order_by(note.id))]


def take_notes(user: User, notes: Iterable[object], report: Report) -> None:
    memories: dict[str, tuple[int, set[str]]] = {}
    for number, given in enumerate(notes, 1):
        if number > MAX_NOTES:
            raise Unusable(f"One import takes {MAX_NOTES:,} notes, and this file has more.")
        try:
            note = _Note.model_validate(given)
            note.content, note.category = check_note(note.content), category_named(note.category)
        except ValueError:
            report.skip("Notes that are empty, too long or unreadable.", f"Note {number}")
            continue
        if note.scope not in memories:
            memory = AgentMemory.of(user, note.scope)
            memories[note.scope] = memory.id, set(memory.summary_list)
        memory_id, known = memories[note.scope]
        if note.content not in known:
            known.add(note.content)
            columns = note.model_dump(exclude={"scope"}, exclude_none=True)
            MemoryEntry(memory_id=memory_id, **columns).save()
            report.notes += 1
