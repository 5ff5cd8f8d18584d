"""Markdown that is still being written: each finished block is rendered once."""

import bisect
import re

from markupsafe import Markup

from webapp.rendering.markdown import markdown

_FENCE = re.compile(r"( {0,3})(`{3,}(?!.*`)|~{3,})(.*)")
_LIST_ITEM = re.compile(r" {0,3}(?:[-+*]|\d{1,9}[.)])(?:\s|$)")
_WORTH_A_DIFFERENCE = 2000


class LiveMarkdown:
    """Where blocks end depends only on the text so far, and not on the pieces it came in.

    A page that loads in the middle of a reply can therefore carry on from the next piece.
    """

    def __init__(self) -> None:
        self.open_html = Markup()
        self._open = ""  # The text since the last finished block.
        self._scanned = 0
        self._fence = ""
        self._in_list = self._after_blank = False

    def add(self, text: str) -> Markup:
        """Take more text. Return the blocks that it finished, and update `open_html`."""
        self._open += text
        finished = []
        while (end := self._open.find("\n", self._scanned)) >= 0:
            start, self._scanned = self._scanned, end + 1
            if self._begins_a_block(self._open[start:end]):
                finished.append(markdown(self._open[:start]))
                self._open, self._scanned = self._open[start:], self._scanned - start
        self.open_html = markdown(self._open, growing=True)
        return Markup("".join(finished))

    def _begins_a_block(self, line: str) -> bool:
        fence = _FENCE.match(line)
        if self._fence:
            if fence and fence[2].startswith(self._fence) and not fence[3].strip():
                self._fence = ""
            return False
        after_blank, self._after_blank = self._after_blank, not line.strip()
        indented, is_item = not line or line[0].isspace(), bool(_LIST_ITEM.match(line))
        begins = after_blank and not indented and not (is_item and self._in_list)
        if fence and not (self._in_list and indented):
            self._fence = fence[2]
        self._in_list = is_item or (self._in_list and not begins)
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
