"""Static files, compressed once and cached for good under a path that changes when they do."""

import functools
import gzip
import hashlib
import mimetypes
from pathlib import Path

from flask import Blueprint, Response, abort, request

from webapp.config import ASSETS
from webapp.web.access import public

bp = Blueprint("assets", __name__)
_STATIC = ASSETS / "static"


@functools.cache
def _files() -> dict[str, Path]:
    return {p.relative_to(_STATIC).as_posix(): p for p in sorted(_STATIC.rglob("*")) if p.is_file()}


@functools.cache
def _version() -> str:
    return hashlib.sha256(b"".join(p.read_bytes() for p in _files().values())).hexdigest()[:10]


@functools.cache
def _content(name: str, compressed: bool) -> bytes:
    data = _files()[name].read_bytes()
    return gzip.compress(data) if compressed else data


@bp.app_template_global()
def asset(name: str) -> str:
    """The version is a folder, so that a module's relative imports carry it too."""
    return f"{request.script_root}/static/{_version()}/{name}"


@bp.get("/static/<version>/<path:name>")
@public
def serve(version: str, name: str) -> Response:
    if name not in _files():
        abort(404)
    compressed = bool(request.accept_encodings["gzip"])
    response = Response(_content(name, compressed), mimetype=mimetypes.guess_type(name)[0])
    response.content_encoding = "gzip" if compressed else "identity"
    response.vary.add("Accept-Encoding")
    if version == _version():
        response.headers["Cache-Control"] = "public, max-age=31536000, immutable"
    return response
