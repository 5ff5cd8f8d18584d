"""Links to a chat as it once stood."""

import secrets

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.base import Record


class ChatShare(Record):
    """The messages of a finished turn never change, so the last of them fixes the snapshot."""

    context_id: Mapped[int] = mapped_column(
        ForeignKey("agent_contexts.id", ondelete="CASCADE"), index=True
    )
    token: Mapped[str] = mapped_column(unique=True, default=lambda: secrets.token_urlsafe(24))
    title: Mapped[str]
    leaf_id: Mapped[int]
    turn_count: Mapped[int]
    shows_work: Mapped[bool]  # Tool calls and reasoning, which may quote private records.
