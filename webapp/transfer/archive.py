"""All of a person's data as a zip that is sent while it is written."""

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from sqlalchemy import select, tuple_

from webapp.providers.text import dump_json
from webapp.storage import AgentContext, LedgerEntry, User
from webapp.storage.attachments import Attachment
from webapp.storage.base import Json
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.transfer.exporting import CALL_COLUMNS, VERSION, call, chat_document, file_stem
from webapp.transfer.notes import notes_of

MANIFEST, MEMORY = "glassdesk.json", "memory.json"
CsvWriter = Callable[[Sequence[str], Iterable[Sequence[object]]], Iterable[bytes]]
_LEDGER_ROWS_AT_ONCE = 2000


class _Outbox(io.RawIOBase):
    """It cannot seek, so zipfile never goes back to what has been sent."""

    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: Any) -> int:
        self._written.append(bytes(data))
        return len(data)

    def take(self) -> Iterator[bytes]:
        if self._written:
            yield b"".join(self._written)
            self._written.clear()


def archive_of(user: User, csv_bytes: CsvWriter) -> Iterator[bytes]:
    """No connection is held while a piece is sent, so a slow download holds nothing up."""
    outbox, time = _Outbox(), now().timetuple()[:6]
    with zipfile.ZipFile(outbox, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
        for name, data in _members(user):
            archive.writestr(zipfile.ZipInfo(name, time), data, zipfile.ZIP_DEFLATED, 3)
            yield from outbox.take()
        ledger = zipfile.ZipInfo("ledger.csv", time)
        ledger.compress_type = zipfile.ZIP_DEFLATED
        with archive.open(ledger, "w", force_zip64=True) as member:
            for piece in csv_bytes(CALL_COLUMNS, _ledger_rows(user.id)):
                member.write(piece)
                yield from outbox.take()
    yield from outbox.take()


def _members(user: User) -> Iterator[tuple[str, bytes]]:
    about = {"format": "glassdesk.archive", "version": VERSION, "user": user.name}
    yield MANIFEST, dump_json(about | {"exported_at": now().isoformat()})
    yield MEMORY, dump_json(notes_of(user))
    chats = select(AgentContext.id).filter_by(owner_id=user.id, is_chat=True)
    with database().read() as connection:
        chat_ids = connection.scalars(chats.order_by(AgentContext.id)).all()
    for chat_id in chat_ids:
        with database().snapshot() as connection:
            document = chat_document(connection, chat_id)
        if document:
            yield from _files(chat_id, document)
            yield f"chats/{chat_id}-{file_stem(document['title'])}.json", dump_json(document)


def _files(chat_id: int, document: Json) -> Iterator[tuple[str, bytes]]:
    """Also tells the document where each one is."""
    labels = [label for message in document["messages"] for label in message.get("files", ())]
    for file in Attachment.of_chat(chat_id) if labels else ():
        try:
            data = file.original()
        except LookupError:  # The chat has just been deleted.
            return
        name = ".".join(map(file_stem, file.name.rsplit(".", 1)))
        path = f"files/{chat_id}/{file.number}-{name}"
        for label in labels:
            if label["number"] == file.number:
                label["path"] = path
        yield path, data


def _ledger_rows(owner_id: int) -> Iterator[list[object]]:
    order = (LedgerEntry.created_at, LedgerEntry.id)
    page = first = select(LedgerEntry.__table__).filter_by(owner_id=owner_id).order_by(*order)
    while True:
        with database().read() as connection:
            entries = connection.execute(page.limit(_LEDGER_ROWS_AT_ONCE)).mappings().all()
        if not entries:
            return
        for cells in map(call, entries):
            cells["cost_usd"] = cells["cost_usd"] and Decimal(cells["cost_usd"])
            yield [cells[name] for name in CALL_COLUMNS]
        page = first.where(tuple_(*order) > (entries[-1]["created_at"], entries[-1]["id"]))
