"""A PDF's text, page by page."""

import io
import re
import unicodedata

from pypdf import PasswordType, PdfReader

from webapp.files.contents import MAX_PDF_PAGES, Contents, Unreadable
from webapp.files.text import paged

_LIGATURES = re.compile("[\ufb00-\ufb06]")  # Nobody searches for "ﬁle".


def read_pdf(data: bytes) -> Contents:
    reader = PdfReader(io.BytesIO(data))
    # One that only forbids printing or editing has an empty password, and opens in any viewer.
    if reader.is_encrypted and reader.decrypt("") == PasswordType.NOT_DECRYPTED:
        raise Unreadable("is protected by a password. Save a copy without one")
    if (count := len(reader.pages)) > MAX_PDF_PAGES:
        raise Unreadable(f"has {count:,} pages, and the limit is {MAX_PDF_PAGES:,}")
    pages = [_plain(page.extract_text()) for page in reader.pages]
    if not any(pages):
        raise Unreadable(
            "has no text, so it is probably a scan. Run it through OCR, or attach its pages as "
            "images"
        )
    contents = paged("pdf", "application/pdf", pages)
    contents.blank_pages = pages.count("")
    return contents


def _plain(text: str) -> str:
    return _LIGATURES.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text).strip()
