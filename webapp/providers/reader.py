"""Reads a response as its bytes arrive: server-sent events, or one JSON document."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from webapp.providers.errors import ProviderError, RefusalError, UnavailableError
from webapp.providers.exchange import Completion, Json, ToolCall, Usage
from webapp.providers.text import clean, clean_all, parse_json

MAX_RESPONSE_BYTES = 128 * 2**20
MAX_ARGUMENT_DEPTH = 64
_MAX_COUNT = 2**31 - 1


class Channel:
    """Text that arrives in pieces, and is taken in batches."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.taken = ""

    def take(self, *, final: bool = False) -> str:
        if not self.pieces:
            return ""
        new = "".join(self.pieces)
        self.pieces.clear()
        if not final and "\ud800" <= new[-1:] <= "\udbff":  # Wait for the pair's other half.
            self.pieces.append(new[-1])
            new = new[:-1]
        new = clean(new)
        self.taken += new
        return new

    def whole(self) -> str:
        return self.taken + clean("".join(self.pieces))


class Reader:
    """The framing and the verdict. A subclass reads one API's events into `self.completion`."""

    def __init__(self) -> None:
        self.text = Channel()
        self.reasoning = Channel()
        self.completion = Completion()
        self.done = False  # The provider said that nothing more will come.
        self._is_document: bool | None = None
        self._unread: list[bytes] = []
        self._data = b""
        self._size = 0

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
        if not self._is_document and (b"\n" in data or b"\r" in data):
            lines = b"".join(self._unread).splitlines(keepends=True)
            self._unread = [] if lines[-1].endswith(b"\n") else [lines.pop()]
            self._read(self._events(lines))
        return None

    def finish(self, broken: ProviderError | None = None, *, stopped: bool = False) -> Completion:
        """The whole result. `broken` is how the connection failed, if it did."""
        rest = b"".join(self._unread)
        if not self._is_document:
            self._read(self._events([rest]))
        elif not broken and not stopped:
            self._read_whole(rest)
        result = self.completion
        try:
            self.assemble()
        except (AttributeError, TypeError, ValueError, LookupError, RecursionError) as error:
            result.tool_calls, result.replay, result.raw = [], {}, {}
            self._give_up(_unreadable(error))
        result.text, result.reasoning = self.text.whole(), self.reasoning.whole()
        if not (result.error or stopped or self.done or result.finish_reason):
            result.error = broken or UnavailableError("the reply ended before it was complete")
        if not result.error and (result.refusal or result.finish_reason == "content_filter"):
            result.error = RefusalError(result.refusal or "a content filter stopped the reply")
        return result

    def _events(self, lines: list[bytes]) -> Iterator[Any]:
        for line in lines:
            if line.startswith(b"data:"):
                data = self._data + line[5:]
                try:
                    event = parse_json(data)
                except ValueError:
                    if data.strip() == b"[DONE]":
                        self.done = True
                    else:
                        self._data = data  # An event may go on over several lines.
                    continue
                self._data = b""
                yield event
            elif self._data and line.isspace():
                data, self._data = self._data.strip(), b""
                if data:
                    raise ValueError(f"an event is not JSON: {data[:80]!r}")

    def _read(self, events: Iterator[Any]) -> None:
        try:
            for event in events:
                if self.done:
                    break
                if event is not None:
                    self.read_event(event)
        except (AttributeError, TypeError, ValueError, LookupError, RecursionError) as error:
            self._give_up(_unreadable(error))

    def _read_whole(self, body: bytes) -> None:
        try:
            document = parse_json(body)
            self.read_document(document[0] if isinstance(document, list) else document)
            self.done = True
        except (AttributeError, TypeError, ValueError, LookupError, RecursionError):
            start = clean(body[:80].decode(errors="replace"))
            self._give_up(ProviderError(f"check the base URL: the answer began {start!r}"))

    def _give_up(self, error: ProviderError) -> None:
        self.completion.error = self.completion.error or error
        self.done = True


def _unreadable(error: Exception) -> ProviderError:
    return UnavailableError(clean(f"its reply could not be read: {error}"))


def string(value: object) -> str:
    """A field that must be text if it is there at all."""
    if value is None or isinstance(value, str):
        return value or ""
    raise TypeError(f"expected text, got {type(value).__name__}")


def read_usage(usage: Json, completion: Completion) -> None:
    """Count each token once, whichever names and totals the provider uses."""
    sent = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    made = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
    input_tokens = _count(usage, "prompt_tokens", "input_tokens")
    output_tokens = _count(usage, "completion_tokens", "output_tokens")
    reasoning = _count(made, "reasoning_tokens") or _count(usage, "reasoning_tokens")
    # Gemini and xAI leave thinking out of the output count, but not out of the total.
    if (uncounted := _count(usage, "total_tokens") - input_tokens - output_tokens) > 0:
        output_tokens += uncounted
        reasoning = reasoning or uncounted
    cached = _count(sent, "cached_tokens") or _count(
        usage, "prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens"
    )
    written = _count(sent, "cache_write_tokens") or _count(usage, "cache_creation_input_tokens")
    if input_tokens or output_tokens:  # Some servers send zeros when they did not count.
        cached = min(cached, input_tokens)
        written = min(written, input_tokens - cached)
        reasoning = min(reasoning, output_tokens)
        completion.usage = Usage(input_tokens, output_tokens, cached, written, reasoning)
    if (cost := _dollars(usage.get("cost"))) is not None:
        if usage.get("is_byok"):
            cost += _dollars((usage.get("cost_details") or {}).get("upstream_inference_cost")) or 0
        completion.reported_cost = cost


def _count(fields: Json, *names: str) -> int:
    for name in names:
        if isinstance(value := fields.get(name), int | float) and 0 < value <= _MAX_COUNT:
            return int(value)
    return 0


def _dollars(value: object) -> Decimal | None:
    is_amount = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e6
    return Decimal(str(value)) if is_amount else None


def tool_call(call_id: str, name: str, raw: str, *, cut_short: bool) -> ToolCall:
    """Empty arguments mean none, unless the reply was cut off before they began."""
    raw = clean(raw)
    try:
        arguments = _exact_json(raw) if raw.strip() or cut_short else None
        if isinstance(arguments, str):  # Some models encode the object twice.
            arguments = _exact_json(arguments)
        arguments = {} if arguments is None else arguments
    except (ValueError, RecursionError):
        arguments = None
    usable = isinstance(arguments, dict) and _is_shallow(arguments)
    return ToolCall(clean(call_id), clean(name), clean_all(arguments) if usable else None, raw)


def _exact_json(text: str) -> Any:
    """Unlike orjson, this keeps long integers whole. `int` refuses NaN and Infinity."""
    return json.loads(text, parse_constant=int, strict=False)


def _is_shallow(arguments: Json) -> bool:
    level: list[Any] = [arguments]
    for _ in range(MAX_ARGUMENT_DEPTH):
        children = (c for v in level for c in (v.values() if isinstance(v, dict) else v))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return True
    return False
