"""Files attached to a chat. They are rows, so backups and deleting a chat cover them too.

A message or a run names its files in its `files` column, as labels: see `Attachment.label`.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection, ForeignKey, Index, LargeBinary, bindparam, func, literal, select
from sqlalchemy.orm import Mapped, mapped_column

from webapp.files.contents import Contents
from webapp.storage.base import Json, Record
from webapp.storage.columns import Document, Id
from webapp.storage.database import database
from webapp.storage.statements import insert_row

_LABEL = ("id", "number", "name", "kind", "size", "pages", "blank_pages", "tokens")


class Attachment(Record):
    """The large columns come last and are deferred. Read them with `read` and `original`."""

    context_id: Mapped[int] = mapped_column(ForeignKey("agent_contexts.id", ondelete="CASCADE"))
    number: Mapped[int]  # Counts from 1 in its chat, and is the same in a fork.
    root: Mapped[str]  # The path under which the app is served, for links that a worker writes.
    name: Mapped[str]
    kind: Mapped[str]  # `text`, `pdf`, `word` or `image`.
    media_type: Mapped[str]
    size: Mapped[int]
    pages: Mapped[int]
    blank_pages: Mapped[int]
    tokens: Mapped[int]
    page_ends: Mapped[list[int]] = mapped_column(Document, deferred=True)  # Offsets in `text`.
    thumbnail: Mapped[bytes | None] = mapped_column(LargeBinary, deferred=True)
    picture: Mapped[bytes | None] = mapped_column(LargeBinary, deferred=True)  # For the model.
    text: Mapped[str] = mapped_column(deferred=True)
    # Missing when the file is exactly `text` in UTF-8.
    data: Mapped[bytes | None] = mapped_column(LargeBinary, deferred=True)

    @classmethod
    def indexes(cls) -> tuple[Any, ...]:
        return (Index(None, "context_id", "number", unique=True),)

    @classmethod
    def of_chat(cls, chat_id: int) -> list[Attachment]:
        return cls.select().where(context_id=chat_id).order_by(cls.number).all()

    @property
    def label(self) -> Json:
        """What a page or a prompt needs to know of the file without reading its row."""
        return {name: getattr(self, name) for name in _LABEL}

    def link(self, page: object) -> str:
        return f"{self.root}/chats/{self.context_id}/files/{self.number}/pages/{page}"

    def read(self, *columns: Any) -> Sequence[Any]:
        with database().read() as connection:
            row = connection.execute(select(*columns).where(Attachment.id == self.id)).first()
        if row is None:
            raise LookupError(f"{self.name} has been deleted.")
        return row

    def original(self) -> bytes:
        """The file as it was uploaded."""
        (data,) = self.read(Attachment.data)
        return bytes(self.read(Attachment.text)[0].encode() if data is None else data)

    def page_texts(self, first: int = 1, last: int | None = None) -> Iterator[str]:
        """From page `first` to page `last`, counting from 1."""
        bounds = [0, *self.read(Attachment.page_ends)[0]][first - 1 : last and last + 1]
        start = bounds[0]
        (text,) = self.read(func.substr(Attachment.text, start + 1, bounds[-1] - start))
        for number in range(1, len(bounds)):
            yield text[bounds[number - 1] - start : bounds[number] - start]


def attach(
    connection: Connection, chat_id: int, files: Sequence[Contents], root: str = ""
) -> list[Json]:
    """Store files that `webapp.files.reading` has read, and return their labels."""
    if not files:
        return []
    last = connection.scalar(select(func.max(Attachment.number)).filter_by(context_id=chat_id))
    labels = []
    for number, file in enumerate(files, (last or 0) + 1):
        row = vars(file) | {"context_id": chat_id, "number": number, "root": root}
        row |= {"pages": len(file.page_ends)}
        row["id"] = insert_row(connection, Attachment, row)
        labels.append({name: row[name] for name in _LABEL})
    return labels


def discard(connection: Connection, labels: Sequence[Json] | None) -> int:
    ids = [label["id"] for label in labels or ()]
    return connection.execute(Attachment.__table__.delete().where(Attachment.id.in_(ids))).rowcount


def copy_files(messages: list[Json], source: int, target: int) -> None:
    """Give a fork its own files, and point its message rows' labels and citations at them."""
    wanted = {label["id"] for message in messages for label in message["files"] or ()}
    if not wanted:
        return
    table = Attachment.__table__
    same = [column for column in table.c if column.name not in ("id", "context_id")]
    row = select(literal(target, Id), *same).where(table.c.id == bindparam("file"))
    copy = table.insert().from_select([table.c.context_id, *same], row)
    for file_id in sorted(wanted):  # A write for each, since files are large and turns wait.
        write = partial(Connection.execute, statement=copy, parameters={"file": file_id})
        database().write(write, [target])
    ids = {file.number: file.id for file in Attachment.of_chat(target)}
    citation = re.compile(rf"/chats/{source}(?=/files/\d)")
    for message in messages:
        message["content"] = citation.sub(f"/chats/{target}", message["content"])
        if labels := message["files"]:
            message["files"] = [x | {"id": ids[x["number"]]} for x in labels if x["number"] in ids]
