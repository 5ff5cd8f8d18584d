"""Reads a public web page as text."""

import re
import warnings
from collections.abc import Callable
from typing import Any

from w3lib.encoding import html_to_unicode

from .addresses import FetchError
from .bounded_html import CONTROLS
from .public_http import PublicHttp

MAX_CHARACTERS = 20_000
HTML = {"text/html", "application/xhtml+xml"}
# In example.com:8080/page, what comes before the colon is no scheme.
SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:(?!\d+(/|$))", re.IGNORECASE)

# urllib3 says this when trafilatura imports it, though nothing here downloads through either.
warnings.filterwarnings("ignore", "SOCKS support in urllib3")


def default_http() -> PublicHttp:
    """The client for calls that name none. A test of the whole app replaces this function."""
    return PublicHttp()


def fetch_page(
    url: str,
    progress: Callable[[str], None] = lambda line: None,
    *,
    max_characters: int = MAX_CHARACTERS,
    http: PublicHttp | None = None,
) -> dict[str, Any]:
    """Give `{"url", "title", "text", "truncated"}`, or `{"error"}`.

    `progress` is called on the caller's thread, and whatever it raises ends the fetch.
    """
    try:
        page = (http or default_http()).get(_as_meant(url), _is_readable, progress)
    except FetchError as error:
        return {"error": str(error)}
    progress(f"Reading {max(len(page.body) // 1000, 1):,} KB")
    _, text = html_to_unicode(page.content_type, page.body, url=page.url)
    title, text, cut = "", CONTROLS.sub(" ", text), False
    if page.media_type in HTML:
        from .page_text import read_html

        title, text, cut = read_html(text)
    if not text.strip():
        return {"error": "The page has no text. It may need JavaScript. Try another page."}
    return {
        "url": page.url,
        "title": title,
        "text": text[:max_characters],
        "truncated": page.truncated or cut or len(text) > max_characters,
    }


def _as_meant(url: str) -> str:
    url = url.strip()
    if url[:1] + url[-1:] in ("<>", '""', "''", "``"):
        url = url[1:-1].strip()
    return url if SCHEME.match(url) else f"https://{url.removeprefix('//')}"


def _is_readable(media_type: str) -> bool:
    is_json = media_type == "application/json" or media_type.endswith("+json")
    return is_json or media_type in HTML or media_type.startswith("text/")
