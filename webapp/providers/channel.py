"""Text that arrives in pieces, and is taken in batches."""

import re
from collections.abc import Sequence

from webapp.providers.text import clean


class Channel:
    """It ends at the first of `stops`, since Responses and reasoning models take none."""

    def __init__(self, stops: Sequence[str] = ()) -> None:
        self.pieces: list[str] = []
        self.taken = ""
        stops = [stop for stop in stops if stop]
        self._stop = re.compile("|".join(map(re.escape, stops))) if stops else None
        self._held_back = max(map(len, stops), default=1) - 1
        self._ended = False

    def take(self, *, final: bool = False) -> str:
        if not self.pieces:
            return ""
        new, self._ended = self._waiting()
        self.pieces.clear()
        if not (final or self._ended):
            cut = max(0, len(new) - self._held_back)
            if "\ud800" <= new[cut - 1 : cut] <= "\udbff":  # Wait for the pair's other half.
                cut -= 1
            if cut < len(new):
                new, self.pieces[:] = new[:cut], [new[cut:]]
        new = clean(new)
        self.taken += new
        return new

    def whole(self) -> str:
        return self.taken + clean(self._waiting()[0])

    def _waiting(self) -> tuple[str, bool]:
        """The text not yet taken, and whether it is the last."""
        new = "" if self._ended else "".join(self.pieces)
        if self._stop and (found := self._stop.search(new)):
            return new[: found.start()], True
        return new, self._ended
