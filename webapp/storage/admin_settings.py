"""Settings that admins change while the app runs: one JSON object for each key."""

import functools
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, bindparam, select
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.base import Base, Json, insert_if_new
from webapp.storage.columns import Document
from webapp.storage.database import database


class AdminSetting(Base):
    __tablename__ = "admin_settings"
    __table_args__ = {"info": {"built_in": True}}

    key: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[Json] = mapped_column(Document)


@functools.cache
def _named(keys: tuple[str, ...]) -> Any:
    table = AdminSetting.__table__
    return select(table).where(table.c.key.in_([bindparam(key, key) for key in keys]))


def read_settings(connection: Connection, *keys: str) -> list[Json]:
    """In one statement. A setting that was never changed is empty."""
    found = {row.key: row.value for row in connection.execute(_named(keys))}
    return [found.get(key, {}) for key in keys]


def setting(key: str) -> Json:
    with database().read() as connection:
        return read_settings(connection, key)[0]


def lock_setting(connection: Connection, key: str) -> Json:
    """Read it, and keep other writers from it until this transaction ends."""
    value: Json | None = connection.execute(_locking(), {"key": key}).scalar()
    return value or {}


@functools.cache
def _locking() -> Any:
    return select(AdminSetting.value).filter_by(key=bindparam("key")).with_for_update()


def edit_setting(connection: Connection, key: str, edit: Callable[[Json], object]) -> None:
    """`edit` changes the object in place. Two edits at once both take effect."""
    table = AdminSetting.__table__
    connection.execute(insert_if_new(connection, table), {"key": key, "value": {}})
    edit(value := lock_setting(connection, key))
    connection.execute(table.update().filter_by(key=key), {"value": value})


def change_setting(key: str, edit: Callable[[Json], object]) -> None:
    database().write(lambda connection: edit_setting(connection, key, edit))
