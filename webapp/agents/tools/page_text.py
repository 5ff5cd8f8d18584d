"""The readable text of an HTML page, as Markdown."""

from collections import Counter
from typing import NamedTuple

import trafilatura
from lxml import etree, html
from trafilatura.utils import RE_FILTER

# trafilatura cannot be interrupted, and on some shapes its time grows with the square of the
# size, so it sees only the start of a huge page. That is still far more than a model is given.
MAX_ELEMENTS = 10_000
MAX_CHARACTERS = 300_000
MAX_SPAN = 100  # Where trafilatura caps a cell's span and a table's width.
MAX_TITLE = 300

UNSEEN = ("script", "style", "svg", "template")
FURNITURE = ("nav", "header", "footer", "aside", "noscript", "select")
# Invisible, and kept by trafilatura.
KEEP = "\u200c\u200d\u200c"


class PageText(NamedTuple):
    title: str
    text: str
    truncated: bool


def read_html(source: str) -> PageText:
    parser = html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    page = etree.fromstring(source.encode(), parser)
    if page is None:
        return PageText("", "", False)
    # The parser gives up at a depth of 256, and keeps what came before.
    too_deep = bool(parser.error_log.filter_from_fatals())
    etree.strip_elements(page, *UNSEEN, with_tail=False)
    title = " ".join(page.xpath("string((//title)[1])").split())[:MAX_TITLE]
    too_long = _cut(page)
    return PageText(title, _text(page).replace(KEEP, ""), too_deep or too_long)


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


def _cut(page: html.HtmlElement) -> bool:
    """Remove whatever lies past the limits, and say whether anything did."""
    widths: Counter[html.HtmlElement] = Counter()
    for row in page.iter("tr"):
        table = next(row.iterancestors("table"), None)
        widths[table] = max(widths[table], sum(_span(cell, "colspan") for cell in row))
    elements = characters = 0
    for element in page.iter():
        elements += _span(element, "colspan") * _span(element, "rowspan")
        if element.tag == "tr":  # Short rows are padded to the widest.
            width = min(widths[next(element.iterancestors("table"), None)], MAX_SPAN)
            elements += max(width - len(element), 0)
        characters += _size(element.text) + _size(element.tail)
        if elements > MAX_ELEMENTS or characters > MAX_CHARACTERS:
            _end_at(element)
            return True
    return False


def _end_at(last: html.HtmlElement) -> None:
    del last[:]
    last.text = last.text and last.text[:MAX_CHARACTERS]
    last.tail = last.tail and last.tail[:MAX_CHARACTERS]
    for element in (last, *last.iterancestors()):
        if (parent := element.getparent()) is not None:
            del parent[parent.index(element) + 1 :]
            parent.tail = None


def _size(text: str | None) -> int:
    return len(text.strip()) if text else 0


def _span(cell: html.HtmlElement, name: str) -> int:
    value = cell.get(name, "").strip()[:9]
    return max(min(int(value), MAX_SPAN), 1) if value.isdecimal() else 1
