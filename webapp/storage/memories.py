"""Notes that agents keep about a subject, across conversations."""

from typing import Any

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.base import Record, insert_if_new, record_key
from webapp.storage.database import ReadOnlyError, database
from webapp.storage.query import Query

MAX_NOTE = 10_000


def check_note(content: str) -> str:
    if not 0 < len(content := content.strip()) <= MAX_NOTE:
        raise ValueError(f"A note needs 1 to {MAX_NOTE:,} characters.")
    return content


def category_named(name: str | None) -> str | None:
    return (name or "").strip().casefold() or None


class MemoryEntry(Record):
    __tablename__ = "agent_memory_entries"

    memory_id: Mapped[int] = mapped_column(
        ForeignKey("agent_memories.id", ondelete="CASCADE"), index=True
    )
    category: Mapped[str | None]
    source_agent: Mapped[str | None]
    content: Mapped[str]


class AgentMemory(Record):
    __tablename__ = "agent_memories"

    subject_type: Mapped[str]
    subject_id: Mapped[str]
    scope: Mapped[str]

    @classmethod
    def indexes(cls) -> tuple[Any, ...]:
        return (Index(None, "subject_type", "subject_id", "scope", unique=True),)

    @classmethod
    def of(cls, subject: object, scope: str = "default") -> AgentMemory:
        """Find or create the subject's memory in this scope."""
        kind, key = record_key(subject)
        values = {"subject_type": kind, "subject_id": key, "scope": scope}
        query = cls.select().where(**values)
        if found := query.first():
            return found
        try:
            database().write(lambda c: c.execute(insert_if_new(c, cls.__table__), values))
        except ReadOnlyError:
            return cls(id=0, **values)  # It reads as empty.
        return query.all()[0]

    @property
    def entries(self) -> Query[MemoryEntry]:
        return MemoryEntry.select().where(memory_id=self.id)

    def remember(
        self, content: str, category: str | None = None, source_agent: str | None = None
    ) -> MemoryEntry:
        return MemoryEntry(
            memory_id=self.id,
            content=check_note(content),
            category=category_named(category),
            source_agent=source_agent,
        ).save()

    def recall(self, category: str | None = None, limit: int = 20) -> list[MemoryEntry]:
        """Newest first."""
        wanted = category_named(category)
        entries = self.entries.where(category=wanted) if wanted else self.entries
        return entries.recent().limit(max(0, limit)).all()

    def forget(self, entry_id: int) -> bool:
        """False if this memory has no such note."""
        entry = MemoryEntry.find(entry_id)
        if entry is None or entry.memory_id != self.id:
            return False
        entry.delete()
        return True

    @property
    def summary_list(self) -> list[str]:
        """Every note's text, oldest first."""
        return [entry.content for entry in self.entries]

    def to_prompt(self) -> str:
        lines = [
            f"- {' '.join(entry.content.split())}"
            + (f" ({entry.source_agent})" if entry.source_agent else "")
            for entry in self.entries
        ]
        return "\n".join(["Notes from earlier conversations:", *lines]) if lines else ""
