"""Instructions, tool schemas and agent versions, each stored once under its checksum."""

import functools
from typing import Any

from sqlalchemy import Connection, bindparam, select
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.base import Base, insert_if_new
from webapp.storage.columns import Document


class Blob(Base):
    __tablename__ = "blobs"
    __table_args__ = {"info": {"built_in": True}}

    checksum: Mapped[str] = mapped_column(primary_key=True)
    content: Mapped[Any] = mapped_column(Document)


@functools.cache
def _known() -> Any:
    return select(Blob.checksum).where(Blob.checksum.in_(bindparam("wanted", expanding=True)))


def keep_blobs(connection: Connection, blobs: dict[str, Any]) -> None:
    known = set(connection.scalars(_known(), {"wanted": list(blobs)}))
    if new := [{"checksum": key, "content": blobs[key]} for key in blobs.keys() - known]:
        connection.execute(insert_if_new(connection, Blob.__table__), new)


def read_blob(connection: Connection, checksum: str) -> Any:
    return connection.scalar(select(Blob.content).filter_by(checksum=checksum))
