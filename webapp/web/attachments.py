"""Taking files in with a message, and giving them back to their owner."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from flask import Blueprint, Response, abort, render_template, request

from webapp.files import contents
from webapp.files.reading import FilesRefused, read_files
from webapp.runtime.queueing import Refused
from webapp.storage import Attachment
from webapp.web.access import me, own_chat_or_404
from webapp.web.downloads import download

bp = Blueprint("attachments", __name__, url_prefix="/chats/<int:chat_id>/files/<int:number>")
MAX_READINGS_PER_USER = 2
_TAKE_FILES = ("turns.create_chat", "turns.create")
_SHOWN = ("image/jpeg", "image/png", "image/gif", "image/webp", "image/avif", "image/bmp")
_INERT = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'; sandbox"
_readings = Counter[int]()
_readings_lock = threading.Lock()


@bp.app_url_value_preprocessor
def _make_room(endpoint: str | None, _: object) -> None:
    """This runs before the CSRF check, which is the first to read the form."""
    if endpoint in _TAKE_FILES and request.mimetype == "multipart/form-data":
        request.max_content_length = contents.MAX_MESSAGE_BYTES + 28 * contents.MB


@bp.app_template_global()
def file_limits() -> dict[str, int]:
    return {
        "data-most-files": contents.MAX_FILES,
        "data-file-bytes": contents.MAX_FILE_BYTES,
        "data-message-bytes": contents.MAX_MESSAGE_BYTES,
    }


def uploads() -> list[contents.Contents]:
    """The request's `files`, read. A form in which none was chosen sends one with no name."""
    files = [(file.filename, file.read()) for file in request.files.getlist("files") if file]
    if not files:
        return []
    try:
        with _one_of_few(me().id):
            return read_files([(name or "", data) for name, data in files])
    except FilesRefused as error:
        raise Refused(str(error), 413 if error.too_large else 422) from None


@contextmanager
def _one_of_few(user_id: int) -> Iterator[None]:
    """So that one person's slow files leave readers, and threads, for everyone else."""
    with _readings_lock:
        if _readings[user_id] >= MAX_READINGS_PER_USER:
            raise Refused("Your other files are still being read. Retry when they are in.", 429)
        _readings[user_id] += 1
    try:
        yield
    finally:
        with _readings_lock:
            _readings[user_id] -= 1


def _own_file_or_404(chat_id: int, number: int) -> Attachment:
    chat = own_chat_or_404(chat_id)
    return Attachment.select().where(context_id=chat.id, number=number).first() or abort(404)


@bp.get("")
def original(chat_id: int, number: int) -> Response:
    """Only an image that was decoded is shown. All else, SVG and HTML too, is a download."""
    file = _own_file_or_404(chat_id, number)
    # Text is given back in whatever encoding it came in, so it is not labelled as UTF-8.
    media_type = "application/octet-stream" if file.kind == "text" else file.media_type
    response = download(file.original(), file.name, media_type)
    if media_type in _SHOWN:
        disposition = response.headers["Content-Disposition"]
        response.headers["Content-Disposition"] = disposition.replace("attachment", "inline", 1)
    response.headers["Content-Security-Policy"] = _INERT
    return response


@bp.get("/thumbnail")
def thumbnail(chat_id: int, number: int) -> Response:
    (image,) = _own_file_or_404(chat_id, number).read(Attachment.thumbnail)
    return Response(image or abort(404), mimetype="image/jpeg")


@bp.get("/pages/<int:page>")
def show_page(chat_id: int, number: int, page: int) -> str:
    """Where a citation leads: the page as the model read it."""
    file = _own_file_or_404(chat_id, number)
    if not 1 <= page <= file.pages:
        abort(404)
    (text,) = file.page_texts(page, page)
    return render_template("chats/file_page.html", file=file, page=page, text=text)
