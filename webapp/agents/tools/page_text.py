"""The readable text of an HTML page, as Markdown."""

from typing import NamedTuple

import trafilatura
from lxml import etree, html
from trafilatura.utils import RE_FILTER

from .bounded_html import parse

MAX_TITLE = 300
FURNITURE = ("nav", "header", "footer", "aside", "noscript", "select")
# Invisible, and kept by trafilatura.
KEEP = "\u200c\u200d\u200c"


class PageText(NamedTuple):
    title: str
    text: str
    truncated: bool


def read_html(source: str) -> PageText:
    page, truncated = parse(source)
    title = " ".join(page.xpath("string((//title)[1])").split())[:MAX_TITLE]
    etree.strip_elements(page, "title", with_tail=False)
    return PageText(title, _text(page).replace(KEEP, ""), truncated)


def _text(page: html.HtmlElement) -> str:
    _protect_names(page)
    main = trafilatura.extract(page, output_format="markdown", favor_recall=True, fast=True) or ""
    everything = trafilatura.html2txt(page, clean=False)
    etree.strip_elements(page, *FURNITURE, with_tail=False)
    content = trafilatura.html2txt(page)
    # trafilatura looks for an article. On an index or a form it keeps the introduction alone.
    return content if len(main) < len(content) / 2 else main or everything


def _protect_names(page: html.HtmlElement) -> None:
    """trafilatura takes a bare "Google" or "Email" for a share button, even in a table's cell."""
    for element in page.iter():
        if element.text and len(element.text) < 200 and RE_FILTER.match(element.text.strip()):
            element.text = element.text.replace(element.text.strip(), element.text.strip() + KEEP)
