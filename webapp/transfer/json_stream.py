"""Reads a JSON file of any size one chat at a time.

ijson gives up at half of a surrogate pair, which is what a reply that was cut off inside an emoji
ends with. The standard decoder takes those, so it is run over a moving window.
"""

import codecs
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from webapp.transfer.report import Unusable

MAX_CHAT_CHARACTERS = 100_000_000
_WINDOW = 2**20
_BLANK = re.compile(r"\s*")
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
_LONGEST_TOKEN = 16  # An error nearer than this to the window's end may be only that end.


def items(file: IO[bytes], name: str) -> Iterator[Any]:
    """The items of a list, or the file's one value, or its values if it has one on each line."""
    try:
        yield from _Window(file, name).items()
    except UnicodeError:
        raise Unusable(
            f"{name} is neither a zip nor JSON in UTF-8. Choose the export as it was downloaded."
        ) from None
    except RecursionError:
        raise Unusable(f"{name} is nested hundreds of levels deep, as no export is.") from None


class _Window:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name
        start = file.read(4)
        self._decode = codecs.getincrementaldecoder(json.detect_encoding(start))().decode
        self._text, self._at, self._lines = self._decode(start), 0, 0

    def items(self) -> Iterator[Any]:
        if not self._peek():
            raise Unusable(f"{self._name} is empty.")
        while first := self._peek():
            if first == "[":
                yield from self._list()
            else:
                yield self._value()

    def _list(self) -> Iterator[Any]:
        self._at += 1
        while self._peek() != "]":
            yield self._value()
            if (after := self._peek()) == ",":
                self._at += 1
            elif after != "]":
                raise self._broken("Expecting a comma", self._at)
        self._at += 1

    def _value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                at = len(self._text) if error.msg.startswith("Unterminated") else error.pos
                if at < len(self._text) - _LONGEST_TOKEN or not self._widen():
                    raise self._broken(error.msg, at) from None
            except ValueError:
                raise self._broken("A number has too many digits", self._at) from None
            else:
                if end < len(self._text) - _LONGEST_TOKEN or not self._widen():
                    self._at = end
                    return value

    def _peek(self) -> str:
        """The next character that is not blank, or none at the end."""
        while True:
            blank = _BLANK.match(self._text, self._at)
            self._at = blank.end() if blank else self._at
            if self._at < len(self._text) or not self._widen():
                return self._text[self._at : self._at + 1]

    def _widen(self) -> bool:
        """It doubles, so that a large chat is not decoded many times over."""
        held = len(self._text) - self._at
        if held > MAX_CHAT_CHARACTERS:
            raise Unusable(f"A chat in {self._name} has over {MAX_CHAT_CHARACTERS:,} characters.")
        if data := self._file.read(max(_WINDOW, min(held, MAX_CHAT_CHARACTERS - held))):
            self._lines += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + self._decode(data), 0
        return bool(data)

    def _broken(self, problem: str, at: int) -> Unusable:
        if at >= len(self._text):
            return Unusable(f"{self._name} ends too soon. Download the export again.")
        line = self._lines + self._text.count("\n", 0, at) + 1
        return Unusable(f"{self._name} is not valid JSON at line {line:,}: {problem}.")
