"""Text, code and CSV, and the pages into which any text is divided."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from webapp.files.contents import MAX_CHARACTERS, Contents, Unreadable
from webapp.providers.text import clean, decode_text, estimate_tokens

PAGE_CHARACTERS = 3000
_NOT_TEXT = (
    "is not text, a PDF, a Word document or an image that can be read. "
    "If it is text, save it again as UTF-8"
)
_LINE_BREAK = re.compile(r"\r\n?")


def read_text(data: bytes) -> Contents:
    if (text := decode_text(data)) is None or _is_junk(text):
        raise Unreadable(_NOT_TEXT)
    return paged("text", "text/plain", list(pages_of(_LINE_BREAK.sub("\n", text))))


def _is_junk(text: str) -> bool:
    """Binary data can decode, to control codes and to characters that mean nothing."""
    sample = text[:: len(text) // 5000 + 1]
    odd = sum(
        unicodedata.category(c) in ("Cc", "Cn", "Co") and c not in "\t\n\r\f\x1b" for c in sample
    )
    return odd > max(1, len(sample) // 20)


def pages_of(text: str) -> Iterator[str]:
    """Pieces that end at a line's end, or else a word's, and add up to the text."""
    start = 0
    while len(text) - start > PAGE_CHARACTERS:
        early, late = start + PAGE_CHARACTERS // 2, start + PAGE_CHARACTERS
        end = text.rfind("\n", early, late) + 1 or text.rfind(" ", early, late) + 1 or late
        yield text[start:end]
        start = end
    yield text[start:]


def paged(kind: str, media_type: str, pages: Sequence[str]) -> Contents:
    pages = [clean(page) for page in pages]
    text = "".join(pages)
    if not text.strip():
        raise Unreadable("has no text in it")
    if len(text) > MAX_CHARACTERS:
        raise Unreadable(f"has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}")
    ends = list(itertools.accumulate(map(len, pages)))
    return Contents(kind, media_type, text, ends, tokens=estimate_tokens(text) + 4 * len(ends))
