"""Tells what a file is from its bytes, since a name may be wrong, and has it read."""

import pkgutil
import re
from typing import NamedTuple

from webapp.files.contents import Contents, Unreadable


class Format(NamedTuple):
    noun: str
    reader: str  # Imported on use.
    start: bytes
    endings: tuple[str, ...] = ()


TEXT = Format("text", "webapp.files.text:read_text", b"")
_FORMATS = (
    Format(
        "an image",
        "webapp.files.images:read_image",
        rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF.{4}WEBP|.{4}ftypavi[fs]|BM.{4}\0{4}.{2}\0\0"
        rb"|II\*\0|MM\0\*",
        (".png", ".jpg", ".jpeg", ".gif", ".webp"),
    ),
    Format("a Word document", "webapp.files.word:read_word", rb"PK\x03\x04", (".docx",)),
    Format("a PDF", "webapp.files.pdf:read_pdf", rb"(\xef\xbb\xbf)?\s*%PDF-", (".pdf",)),
)
_REFUSED = {
    rb"\xd0\xcf\x11\xe0": (
        "is an Office file that is protected by a password or is in the old format. "
        "Save it as .docx, PDF or CSV, without a password"
    ),
    rb".{4}ftyp(hei[cx]|mif1)": "is a HEIC image, which cannot be read. Save it as a JPEG",
}


def format_of(name: str, data: bytes) -> Format:
    for known in _FORMATS:
        if re.match(known.start, data, re.DOTALL):
            return known
    for start, why in _REFUSED.items():
        if re.match(start, data, re.DOTALL):
            raise Unreadable(why)
    # A failed download saved as `report.pdf` is not the report, even if it is text.
    return next((known for known in _FORMATS if name.lower().endswith(known.endings)), TEXT)


def read_as(known: Format, data: bytes) -> Contents:
    reader = pkgutil.resolve_name(known.reader)
    try:
        contents: Contents = reader(data)
    except Unreadable:
        raise
    except MemoryError:
        raise Unreadable("takes too much memory to read. Attach a part of it") from None
    except Exception as error:  # The parsers raise all kinds on a broken file.
        raise Unreadable(f"is damaged, or is not {known.noun}") from error
    return contents
