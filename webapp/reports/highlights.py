"""Where a search's words stand in a text, by the same rules as the index."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

from webapp.storage.words import FOLDS, MAX_QUERY, Term, composed, searchable

Marked = list[tuple[str, bool]]  # A text in pieces, each with whether it is a match.
_BEFORE, _LENGTH = 50, 200
_STRIDE = 2000


class Highlighter:
    def __init__(self, terms: Sequence[Term]) -> None:
        patterns = [
            " +".join(map(re.escape, term.words)) + ("[^ ]*" if term.is_open else "(?![^ ])")
            for term in sorted(terms, key=lambda term: -len(term.words))
        ]
        self._longest = max((word for term in terms for word in term.words), key=len, default="")
        self._each = [re.compile(f"(?<![^ ]){pattern}") for pattern in patterns]
        self._any = re.compile(f"(?<![^ ])(?:{'|'.join(patterns) or '(?!)'})")

    def finds_all(self, text: str) -> bool:
        words = searchable(text)
        return self._longest in words and all(pattern.search(words) for pattern in self._each)

    def whole(self, text: str) -> Marked:
        text = composed(text)
        return _marked(text, self._spans(text), 0, len(text))

    def snippet(self, text: str) -> Marked:
        """The words around the first match. A long text is read only that far."""
        for offset in range(0, len(text) or 1, _STRIDE):
            part = composed(" ".join(text[offset : offset + _STRIDE + 2 * MAX_QUERY].split()))
            if spans := self._spans(part):
                break
        else:
            return [(text[:_LENGTH], False)]
        first = spans[0][0]
        start = 0 if first <= _BEFORE else part.find(" ", first - _BEFORE, first) + 1
        start = start or max(0, first - _BEFORE)
        end = start + _LENGTH
        return [
            ("…" if start or offset else "", False),
            *_marked(part, spans, start, end),
            ("…" if end < len(part) else "", False),
        ]

    def _spans(self, text: str) -> list[tuple[int, int]]:
        spans = [match.span() for match in self._any.finditer(text.translate(FOLDS))]
        if not spans or text.isascii():
            return spans
        ends = list(accumulate(len(FOLDS[ord(character)]) for character in text))
        return [(bisect_right(ends, start), bisect_left(ends, end) + 1) for start, end in spans]


def _marked(text: str, spans: list[tuple[int, int]], start: int, end: int) -> Marked:
    pieces: Marked = []
    for first, last in spans:
        first, last = max(first, start), min(last, end)
        if first < last:
            pieces += [(text[start:first], False), (text[first:last], True)]
            start = last
    return [*pieces, (text[start:end], False)]
