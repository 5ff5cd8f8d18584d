"""Taking one's chats out, and bringing them in."""

import threading
from dataclasses import asdict

from flask import Blueprint, Response, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import Connection

from webapp.providers.text import clean, dump_json
from webapp.runtime.queueing import Refused
from webapp.storage import ImportReport
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.retention import age_limit
from webapp.storage.statements import insert_row
from webapp.transfer.archive import archive_of
from webapp.transfer.exporting import chat_document, file_stem
from webapp.transfer.readable import CSV_COLUMNS, as_markdown, as_rows
from webapp.transfer.report import MAX_EXAMPLES, WHOLE_CHAT
from webapp.web.access import me, own_chat_or_404
from webapp.web.downloads import csv_bytes, download
from webapp.web.extensions import go_to, runtime

bp = Blueprint("data", __name__)
MAX_UPLOAD_BYTES = 4 * 2**30
TOO_LARGE = (
    f"An import can be up to {MAX_UPLOAD_BYTES // 2**30} GB. Unzip the export, and import its "
    "JSON files."
)
_importing: dict[int, threading.Lock] = {}  # By user.


@bp.get("/chats/<int:chat_id>/export.<any(json, md, csv):ending>")
def export(chat_id: int, ending: str) -> Response:
    chat = own_chat_or_404(chat_id)
    with database().snapshot() as connection:
        document = chat_document(connection, chat.id) or abort(404)
    name = f"{file_stem(chat.title)}.{ending}"
    if ending == "csv":
        return download(csv_bytes(CSV_COLUMNS, as_rows(document)), name, "text/csv")
    if ending == "md":
        return download(as_markdown(document).encode(), name, "text/markdown")
    return download(dump_json(document), name, "application/json")


@bp.get("/data")
def index() -> str:
    return render_template(
        "data/index.html",
        latest=ImportReport.select().where(owner_id=me().id).last(),
        max_bytes=MAX_UPLOAD_BYTES,
        too_large=TOO_LARGE,
        max_examples=MAX_EXAMPLES,
        age_limit=age_limit(),
    )


@bp.get("/data/archive.zip")
def archive() -> Response:
    name = f"glassdesk-{now():%Y-%m-%d}.zip"
    return download(archive_of(me(), csv_bytes), name, "application/zip")


@bp.url_value_preprocessor
def _allow_a_large_upload(endpoint: str | None, _: object) -> None:
    """The only hook that runs before the CSRF check reads the form. A visitor's is never read."""
    if endpoint == "data.bring_in":
        request.max_content_length = MAX_UPLOAD_BYTES
        if (request.content_length or 0) > MAX_UPLOAD_BYTES:
            raise Refused(TOO_LARGE, 413)


@bp.post("/data/import")
def bring_in() -> ResponseReturnValue:
    from webapp.transfer.importing import Import  # Its schemas take a while to build.

    user, registry, file = me(), runtime().registry, request.files.get("file")
    if not file:
        raise Refused("Choose a file to import.")
    name = clean(file.filename or "")[-200:]
    if not (lock := _importing.setdefault(user.id, threading.Lock())).acquire(blocking=False):
        raise Refused("Another import of yours is running. Wait for its report.", 409)
    try:
        importing = Import(user, registry.available_to(user), registry.default, request.script_root)
        report = importing.run(file.stream, name)
    finally:
        lock.release()
    if not (report.new_chats or report.extended_chats or report.known_chats or report.notes):
        reasons = [report.stopped] if report.stopped else list(report.skipped)[:3]
        why = " ".join(reason.removeprefix(WHOLE_CHAT) for reason in reasons)
        raise Refused(f"Nothing was imported. {why or f'{name} holds no chats.'}")

    def keep(connection: Connection) -> None:
        connection.execute(ImportReport.__table__.delete().filter_by(owner_id=user.id))
        row = {"owner_id": user.id, "file_name": name, "report": asdict(report)}
        insert_row(connection, ImportReport, row)

    database().write(keep)
    return go_to(url_for(".index"))


@bp.post("/data/report/delete")
def dismiss_report() -> ResponseReturnValue:
    mine = ImportReport.__table__.delete().filter_by(owner_id=me().id)
    database().write(lambda connection: connection.execute(mine))
    return go_to(url_for(".index"))
