"""Instructions, tool schemas and agent versions, each stored once under its checksum."""

import functools
from typing import Any

from sqlalchemy import Connection, bindparam, select
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.base import Base, insert_if_new
from webapp.storage.cohorts import instructions_digest
from webapp.storage.columns import Document
from webapp.storage.statements import run


class Blob(Base):
    __tablename__ = "blobs"
    __table_args__ = {"info": {"built_in": True}}

    checksum: Mapped[str] = mapped_column(primary_key=True)
    # Set for instructions, which are deleted with the last run that has the same digest.
    instructions_digest: Mapped[str | None] = mapped_column(index=True)
    content: Mapped[Any] = mapped_column(Document)


@functools.cache
def _known() -> Any:
    return select(Blob.checksum).where(Blob.checksum == bindparam("wanted"))


def keep_blobs(connection: Connection, blobs: dict[str, Any]) -> None:
    unknown = [key for key in blobs if not run(connection, _known(), {"wanted": key})]
    # In one order, or two turns that bring the same ones could each wait for the other.
    if new := [{"checksum": key, "content": blobs[key]} for key in sorted(unknown)]:
        for row in new:
            text = row["content"] if isinstance(row["content"], str) else None
            row["instructions_digest"] = instructions_digest(text)
        connection.execute(insert_if_new(connection, Blob.__table__), new)


def read_blob(connection: Connection, checksum: str) -> Any:
    return connection.scalar(select(Blob.content).filter_by(checksum=checksum))
