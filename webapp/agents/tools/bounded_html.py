"""Parses the start of an HTML page into a tree of bounded size.

Neither lxml nor trafilatura can be interrupted, and on some shapes (many attributes, wide spans)
their time grows with the square of the size. The limits leave far more text than a model is given.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from lxml import etree, html

MAX_ELEMENTS = 10_000
MAX_CHARACTERS = 300_000
MAX_DEPTH = 256
MAX_SPAN = 100  # Where trafilatura caps a cell's span and a table's width.
MAX_ATTRIBUTE = 500
PIECE = 32_768

UNSEEN = {"script", "style", "svg", "template"}
# Those by which trafilatura tells content from furniture, and lays it out.
ATTRIBUTES = (
    *("class", "id", "role", "itemprop", "itemtype", "style", "hidden", "aria-hidden"),
    *("href", "lang", "colspan", "rowspan", "start"),
)
TAG = re.compile(r"[a-z][a-z0-9-]{0,50}")
# Neither lxml nor a database takes these, and they mean nothing to a reader.
CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def parse(source: str) -> tuple[html.HtmlElement, bool]:
    """Give the tree, and whether some of the page was left out of it."""
    builder = _Builder()
    parser = etree.HTMLParser(target=builder, encoding="utf-8", huge_tree=True)
    with suppress(_Full):
        # Given all at once, the parser would run to the end after the builder has stopped.
        for start in range(0, len(source) + 1, PIECE):
            parser.feed(source[start : start + PIECE].encode())
        parser.close()
    gave_up = bool(parser.feed_error_log.filter_from_fatals())
    return builder.finish(), builder.is_full or gave_up


class _Full(Exception):
    pass


@dataclass
class _Table:
    rows: int = 0
    width: int = 0
    row_width: int = 0

    def grow(self, tag: str, attributes: Mapping[str, str]) -> int:
        """Count the cells this tag adds, once spans are filled in and rows padded to the widest."""
        before, spanned = self.rows * self.width, 0
        if tag == "tr":
            self.rows, self.row_width = self.rows + 1, 0
        elif tag in ("td", "th"):
            columns = _span(attributes.get("colspan", ""))
            spanned = columns * _span(attributes.get("rowspan", "")) - 1
            self.row_width += columns
            self.width = min(max(self.width, self.row_width), MAX_SPAN)
        return self.rows * self.width - before + spanned


class _Builder:
    """An lxml parser target."""

    def __init__(self) -> None:
        self._tree = etree.TreeBuilder(parser=html.HTMLParser())
        # One body takes everything, since browsers also show what follows </body>.
        self._tree.start("html", {})
        self._tree.start("body", {})
        self._open: list[str | None] = []  # None stands for a tag that was dropped.
        self._tables = [_Table()]
        self._unseen = self._elements = self._characters = 0

    @property
    def is_full(self) -> bool:
        return (
            self._elements > MAX_ELEMENTS
            or self._characters > MAX_CHARACTERS
            or len(self._open) + self._unseen > MAX_DEPTH
        )

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if self._unseen or tag in UNSEEN:
            self._unseen += 1
        else:
            self._elements += 1 + self._tables[-1].grow(tag, attributes)
        if self.is_full:
            raise _Full
        if self._unseen:
            return
        if tag in ("html", "head", "body") or not TAG.fullmatch(tag):
            self._open.append(None)
            return
        self._open.append(tag)
        if tag == "table":
            self._tables.append(_Table())
        kept = {name: attributes[name][:MAX_ATTRIBUTE] for name in ATTRIBUTES if name in attributes}
        self._tree.start(tag, {name: CONTROLS.sub(" ", value) for name, value in kept.items()})

    def end(self, tag: str) -> None:
        if self._unseen:
            self._unseen -= 1
        elif self._open and (opened := self._open.pop()):
            self._tree.end(opened)
            if opened == "table":
                self._tables.pop()

    def data(self, text: str) -> None:
        if not self._unseen:
            self._tree.data(CONTROLS.sub(" ", text[:MAX_CHARACTERS]))
            self._characters += len(text.strip())
            if self.is_full:
                raise _Full

    def close(self) -> None:
        pass

    def finish(self) -> html.HtmlElement:
        for tag in filter(None, [*reversed(self._open), "body", "html"]):
            self._tree.end(tag)
        return self._tree.close()


def _span(value: str) -> int:
    digits = value.strip().lstrip("0")[:9]
    return max(min(int(digits), MAX_SPAN), 1) if digits.isdecimal() else 1
