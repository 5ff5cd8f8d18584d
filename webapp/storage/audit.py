"""What admins did. An entry copies names, so it outlives both people, and holds no other text."""

from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, Index
from sqlalchemy.orm import Mapped

from webapp.storage.base import Record
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.statements import insert_row
from webapp.storage.users import User

# A person, or words for what acted without one, such as "Command line".
Actor = User | str
SAME_READ = timedelta(minutes=10)


class AuditEntry(Record):
    __tablename__ = "audit_log"

    actor_id: Mapped[int | None]
    actor: Mapped[str]
    kind: Mapped[str]  # `change` or `read`.
    action: Mapped[str]
    person_id: Mapped[int | None]  # Whose account or data it was.
    person: Mapped[str | None]
    detail: Mapped[str]

    @classmethod
    def indexes(cls) -> tuple[Any, ...]:
        return (Index(None, "actor_id", "created_at"),)


def _row(kind: str, actor: Actor, action: str, person: User | None, detail: str) -> dict[str, Any]:
    return {
        "actor_id": actor.id if isinstance(actor, User) else None,
        "actor": actor.name if isinstance(actor, User) else actor,
        "kind": kind,
        "action": action,
        "person_id": person and person.id,
        "person": person and person.name,
        "detail": detail,
    }


def record(
    connection: Connection, actor: Actor, action: str, person: User | None = None, detail: str = ""
) -> None:
    """In the change's own transaction, so that neither is stored without the other."""
    insert_row(connection, AuditEntry, _row("change", actor, action, person, detail))


def record_read(reader: User, action: str, owners: list[User], detail: str = "") -> None:
    """One entry for each owner. A page that refreshes itself is recorded once in `SAME_READ`."""
    recent = AuditEntry.select().where(
        AuditEntry.created_at > now() - SAME_READ, actor_id=reader.id, action=action, detail=detail
    )
    known = {reader.id, *(entry.person_id for entry in recent)}
    if rows := [_row("read", reader, action, o, detail) for o in owners if o.id not in known]:
        database().write(lambda c: c.execute(AuditEntry.__table__.insert(), rows))
