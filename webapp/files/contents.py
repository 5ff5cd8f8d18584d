"""What is kept of a file, and the limits on what can be attached."""

from dataclasses import dataclass, field

MB = 2**20
MAX_FILES = 20
MAX_FILE_BYTES = 50 * MB
MAX_MESSAGE_BYTES = 100 * MB
MAX_PDF_PAGES = 2000
MAX_PIXELS = 120_000_000
MAX_UNZIPPED_BYTES = 250 * MB
MAX_CHARACTERS = MAX_FILE_BYTES


class Unreadable(Exception):
    """The message names the cause, and reads on from the file's name: "is empty"."""


@dataclass
class Contents:
    """Each field is a column of `Attachment`."""

    kind: str
    media_type: str
    text: str = ""
    page_ends: list[int] = field(default_factory=list)
    blank_pages: int = 0
    tokens: int = 0
    picture: bytes | None = None
    thumbnail: bytes | None = None
    name: str = ""
    size: int = 0
    data: bytes | None = None
