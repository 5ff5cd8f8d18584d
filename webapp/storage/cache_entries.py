"""Rows of the tool cache."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.base import Base
from webapp.storage.columns import Document


class CacheEntry(Base):
    __tablename__ = "tool_cache"
    __table_args__ = {"info": {"built_in": True}}

    key: Mapped[str] = mapped_column(primary_key=True)
    expires_at: Mapped[datetime] = mapped_column(index=True)
    # The turn that fetched it. Deleting that chat deletes this too.
    run_id: Mapped[int | None] = mapped_column(
        ForeignKey("agent_runs.id", ondelete="CASCADE"), index=True
    )
    value: Mapped[Any] = mapped_column(Document)
