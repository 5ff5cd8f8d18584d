"""Markdown that is still being written: each finished block is rendered once."""

import bisect
import re

from markupsafe import Markup

from webapp.rendering.markdown import markdown

_FENCE = re.compile(r"( {0,3})(`{3,}+(?!.*`)|~{3,})(.*)")
_LIST_ITEM = re.compile(
    r" {0,3}(?!([-*])(?: *\1){2,} *$)(?:[-+*]|\d{1,9}[.)])(?: {1,4}(?=\S)|\s|$)"
)
_WORTH_A_DIFFERENCE = 200


class LiveMarkdown:
    """Where blocks end depends only on the text so far, and not on the pieces it came in.

    A page that loads in the middle of a reply can therefore carry on from the next piece.
    """

    def __init__(self) -> None:
        self.open_html = Markup()
        self._open = ""  # The text since the last finished block.
        self._scanned = 0
        self._fence = ""
        self._item_indent = 0  # How far the text of the open list item is indented, if any is open.
        self._after_blank = False

    def add(self, text: str) -> Markup:
        """Take more text. Return the blocks that it finished, and update `open_html`."""
        self._open += text
        finished, begun = [], 0
        while (end := self._open.find("\n", self._scanned)) >= 0:
            start, self._scanned = self._scanned, end + 1
            if self._begins_a_block(self._open[start:end]):
                finished.append(markdown(self._open[begun:start]))
                begun = start
        self._open, self._scanned = self._open[begun:], self._scanned - begun
        self.open_html = markdown(self._open, growing=True)
        return Markup("".join(finished))

    def _begins_a_block(self, line: str) -> bool:
        fence = _FENCE.match(line)
        if self._fence:
            if fence and fence[2].startswith(self._fence) and not fence[3].strip():
                self._fence = ""
            return False
        after_blank, self._after_blank = self._after_blank, not line.strip()
        if self._after_blank or (self._item_indent and line.startswith(" " * self._item_indent)):
            return False
        item = _LIST_ITEM.match(line)
        begins = after_blank and not line[0].isspace() and not (item and self._item_indent)
        if fence:
            self._fence = fence[2]
        if item or fence or begins:
            self._item_indent = item.end() if item else 0
        return begins


def difference(old: str, new: str) -> tuple[int, str]:
    """How much of `old` to keep, counted as JavaScript does, and what to add to make `new`."""
    if len(new) < _WORTH_A_DIFFERENCE:
        return 0, new
    old, new = str(old), str(new)
    kept = bisect.bisect_left(
        range(1, len(old) + 1), True, key=lambda n: not new.startswith(old[:n])
    )
    return len(old[:kept].encode("utf-16-le")) // 2, new[kept:]
