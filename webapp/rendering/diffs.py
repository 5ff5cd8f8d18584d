"""Two texts as one, with what was removed and what was added marked word by word."""

import difflib
import re
from collections.abc import Iterator, Sequence

from markupsafe import Markup

# Matching takes quadratic time at worst. Past this, a changed stretch is marked as a whole.
_MAX_PAIRS = 250_000
_CONTEXT_LINES = 3
_WORDS = re.compile(r"\w+(?:[-./'’]\w+)*|\s+|.")
_Change = tuple[bool, Sequence[str], Sequence[str]]  # Whether the two are the same.


def marked_changes(old: str, new: str) -> Markup:
    """For an element that keeps its white space. Long stretches with no change are left out."""
    parts = []
    for same, before, after in _changes(*(f"{text}\n".splitlines(True) for text in (old, new))):
        if same:
            parts.append(_shortened(before))
        else:
            words = _changes(_WORDS.findall("".join(before)), _WORDS.findall("".join(after)))
            parts += map(_marked, _joined(words))
    return Markup().join(parts)


def _changes(old: Sequence[str], new: Sequence[str]) -> Iterator[_Change]:
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    before, after = old[start : len(old) - end], new[start : len(new) - end]
    yield True, old[:start], new[:start]
    if len(before) * len(after) > _MAX_PAIRS:
        yield False, before, after
    else:
        for kind, a, b, c, d in difflib.SequenceMatcher(None, before, after).get_opcodes():
            yield kind == "equal", before[a:b], after[c:d]
    yield True, old[len(old) - end :], new[len(new) - end :]


def _shared(old: Sequence[str], new: Sequence[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(old), len(new)))


def _joined(changes: Iterator[_Change]) -> list[_Change]:
    """A space that two rewritten phrases share would cut them into single words."""
    found: list[_Change] = []
    for same, old, new in changes:
        if not same and len(found) > 1 and list(found[-1][1]) == [" "]:
            _, (_, before, after) = found.pop(), found.pop()
            old, new = [*before, " ", *old], [*after, " ", *new]
        found.append((same, old, new))
    return found


def _marked(change: _Change) -> Markup:
    same, old, new = change[0], "".join(change[1]), "".join(change[2])
    if same:
        return Markup.escape(old)
    removed = Markup("<del>{}</del>").format(old) if old else Markup()
    return removed + (Markup("<ins>{}</ins>").format(new) if new else "")


def _shortened(lines: Sequence[str]) -> Markup:
    if (hidden := len(lines) - 2 * _CONTEXT_LINES) < 3:
        return Markup.escape("".join(lines))
    return Markup('{}<span class="muted">⋯ {:,} lines are the same</span>\n{}').format(
        "".join(lines[:_CONTEXT_LINES]), hidden, "".join(lines[-_CONTEXT_LINES:])
    )
