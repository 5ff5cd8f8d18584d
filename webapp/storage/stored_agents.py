"""Agents that admins write in the browser: a draft of each, and every version that it published."""

import functools
import secrets
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, ForeignKey, Index, select
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.admin_settings import AdminSetting, edit_setting
from webapp.storage.base import Record
from webapp.storage.columns import Document, now
from webapp.storage.users import User

_STAMP = "agents"


class StoredAgent(Record):
    slug: Mapped[str] = mapped_column(unique=True)
    draft: Mapped[str]  # The text of an `.agent.md` file.
    # Counts the changes, so that a page which has missed one cannot undo it or publish it unseen.
    edition: Mapped[int] = mapped_column(default=1)
    updated_at: Mapped[datetime] = mapped_column(default=now)
    live: Mapped[int | None]  # The number of the publication that people get.
    # The ids of those who may use it besides admins, or None for everyone.
    people: Mapped[list[int] | None] = mapped_column(Document)

    def admits(self, user: User | None) -> bool:
        if self.people is None:
            return True
        return user is not None and (user.is_admin or user.id in self.people)


class Publication(Record):
    agent_id: Mapped[int] = mapped_column(ForeignKey("stored_agents.id", ondelete="CASCADE"))
    number: Mapped[int]
    author: Mapped[str]
    text: Mapped[str]

    @classmethod
    def indexes(cls) -> tuple[Any, ...]:
        return (Index(None, "agent_id", "number", unique=True),)


@functools.cache
def _stamp() -> Any:
    return select(AdminSetting.value).filter_by(key=_STAMP)


def read_stamp(connection: Connection) -> object:
    """One small read tells any process whether what it has built is still current."""
    return connection.scalar(_stamp())


def renew_stamp(connection: Connection) -> None:
    """It also makes changes to agents wait for each other."""
    edit_setting(connection, _STAMP, lambda value: value.update(stamp=secrets.token_hex(8)))
