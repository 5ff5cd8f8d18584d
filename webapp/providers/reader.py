"""Reads a response as its bytes arrive: server-sent events, or one JSON document."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from webapp.providers.channel import Channel
from webapp.providers.errors import (
    ProviderError,
    RefusalError,
    UnavailableError,
    WrongAddressError,
    is_error,
    read_error,
)
from webapp.providers.exchange import Completion, Json
from webapp.providers.text import clean, is_shallow, parse_json

MAX_RESPONSE_BYTES = 128 * 2**20
_MALFORMED = (AttributeError, TypeError, ValueError, LookupError, RecursionError)
_OTHER_FIELDS = (b":", b"event:", b"id:", b"retry:")
_USUAL_ID = re.compile(r"[A-Za-z0-9_-]{0,40}")
_OPEN, _CLOSE = "<think>", "</think>"


class Reader:
    """The framing and the verdict. A subclass reads one API's events into `self.completion`."""

    def __init__(self, stops: Sequence[str] = ()) -> None:
        self.text = Channel(stops)
        self.reasoning = Channel()
        self.completion = Completion()
        self.done = False  # The provider said that nothing more will come.
        self._is_document: bool | None = None
        self._unread: list[bytes] = []
        self._data: list[bytes] = []  # An event may go on over several lines.
        self._stray: list[bytes] = []  # Lines that are part of no event.
        self._size = 0
        self._has_events = False
        # A reply may open with a <think> block, so its first characters are held back.
        self._tag: str | None = _OPEN
        self._held = ""

    def read_event(self, event: Json) -> None:
        raise NotImplementedError

    def read_document(self, document: Json) -> None:
        raise NotImplementedError

    def assemble(self) -> None:
        """Fill in the calls, the replay state and the raw payload."""
        raise NotImplementedError

    def feed(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > MAX_RESPONSE_BYTES:
            return self._give_up(ProviderError("the response is larger than 128 MB"))
        self._unread.append(data)
        if self._is_document is None:
            if not (start := b"".join(self._unread).lstrip(b"\xef\xbb\xbf \t\r\n")):
                return None
            self._unread = [start]
            self._is_document = start[:1] in b"{[<"
        if not (self._is_document or self.done) and (b"\n" in data or b"\r" in data):
            lines = b"".join(self._unread).splitlines(keepends=True)
            self._unread = [] if lines[-1].endswith(b"\n") else [lines.pop()]
            self._read(self._events(lines))
        return None

    def finish(self, broken: ProviderError | None = None, *, stopped: bool = False) -> Completion:
        """The whole result. `broken` is how the connection failed, if it did."""
        rest = b"".join(self._unread)
        if self._is_document:
            self._read_whole(rest)
        elif not self.done:
            self._read(self._events(rest.splitlines(keepends=True)))
            with suppress(ValueError, RecursionError):  # The last event may have been cut off.
                self._read(iter([parse_json(b"".join(self._data))]))
        (self.reasoning if self._tag == _CLOSE else self.text).pieces.append(self._held)
        result = self.completion
        try:
            self.assemble()
            if not is_shallow([result.replay, result.raw]):
                raise ValueError("it is nested too deeply")
        except _MALFORMED as error:
            result.tool_calls, result.replay, result.raw = [], {}, {}
            self._give_up(_unreadable(error))
        result.raw.pop("error", None)  # It may quote the key, and `result.error` has its words.
        if ids := [call.id for call in result.tool_calls if not _USUAL_ID.fullmatch(call.id)]:
            result.replay["ids"] = ids
        result.text, result.reasoning = self.text.whole(), self.reasoning.whole()
        if not (result.error or stopped or self.done or result.finish_reason):
            result.error = self._why_unfinished(broken)
        filtered = (result.finish_reason or "").startswith("content_filter")
        if not result.error and (result.refusal or filtered):
            result.error = RefusalError(result.refusal or "a content filter stopped the reply")
        return result

    def _why_unfinished(self, broken: ProviderError | None) -> ProviderError:
        """Some servers report a failure outside any event: bare, or in a field called `error`."""
        stray = b"".join(self._stray).removeprefix(b"error:").strip()
        try:
            said = parse_json(stray)
        except ValueError, RecursionError:
            said = None
        if is_error(said):
            return read_error(said)
        cut_off = self._is_document and said is None and not stray.startswith(b"<")
        if broken or cut_off or self._has_events or not stray:
            return broken or UnavailableError("the reply ended before it was complete")
        start = clean(stray[:80].decode(errors="replace"))
        return WrongAddressError(f"it began {start!r}")

    def _events(self, lines: list[bytes]) -> Iterator[Any]:
        for line in lines:
            if line.startswith(b"data:"):
                if not self._data:
                    try:
                        yield parse_json(line[5:])
                        continue
                    except ValueError:
                        if line[5:].strip() == b"[DONE]":
                            self.done = True
                            return
                if line[5:].strip():
                    self._data.append(line[5:])
            elif not line.isspace():
                if not line.startswith(_OTHER_FIELDS):
                    self._stray.append(line)
            elif self._data:
                data, self._data = b"".join(self._data), []
                yield parse_json(data)

    def _read(self, events: Iterator[Any]) -> None:
        try:
            for event in events:
                if event is not None:
                    self._has_events = True
                    self.read_event(event)
                if self.done:
                    break
        except _MALFORMED as error:
            self._give_up(_unreadable(error))

    def _read_whole(self, body: bytes) -> None:
        try:
            document = parse_json(body)
            self.read_document(document[0] if isinstance(document, list) else document)
            self.done = True
        except _MALFORMED:
            self._stray = [body]

    def _add_text(self, text: str) -> None:
        if self._tag is None:
            self.text.pieces.append(text)
            return
        held = self._held + text
        if self._tag == _OPEN:
            start = held.lstrip()
            if start.startswith(_OPEN):
                self._tag, held = _CLOSE, start.removeprefix(_OPEN)
            elif not _OPEN.startswith(start):
                self._tag = None
        if self._tag == _CLOSE:
            thought, closed, held = held.partition(_CLOSE)
            if closed:
                self._tag = None
            elif (cut := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[cut:]):
                thought, held = thought[:cut], thought[cut:]
            self.reasoning.pieces.append(thought)
        if self._tag is None:
            self.text.pieces.append(held)
            held = ""
        self._held = held

    def _give_up(self, error: ProviderError) -> None:
        self.completion.error = self.completion.error or error
        self.done = True


def _unreadable(error: Exception) -> ProviderError:
    return UnavailableError(clean(f"its reply could not be read: {error}"))
