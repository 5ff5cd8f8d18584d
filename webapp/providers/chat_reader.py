"""Reads Chat Completions as providers really send them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from webapp.providers.errors import UnavailableError, read_error
from webapp.providers.exchange import Json
from webapp.providers.reader import Reader
from webapp.providers.text import clean
from webapp.providers.values import read_usage, string, tool_call

_LENGTH = {"length", "max_tokens", "max_output_tokens", "model_length"}
_FAILED = {"error", "abort", "insufficient_system_resource"}
_DETAIL_TEXT = {"reasoning.text": "text", "reasoning.summary": "summary"}


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json | None = None

    def is_whole(self) -> bool:
        text = "".join(self.arguments)
        return tool_call("", "", text, cut_short=True).arguments is not None

    def is_said_again(self, name: str, arguments: str) -> bool:
        """Some servers end by sending the whole call once more. It must not run twice."""
        repeats = name == self.name and arguments.startswith("{")
        return repeats and arguments == "".join(self.arguments) and self.is_whole()


class ChatReader(Reader):
    def __init__(self, stops: Sequence[str] = ()) -> None:
        super().__init__(stops)
        self._head: Json = {}
        self._usage: Json | None = None
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}
        self._details: list[Json] = []
        self._extra: Json | None = None
        self._reasoning_field: str | None = None
        self._refusal: list[str] = []

    def read_document(self, document: Json) -> None:
        if "choices" not in document and not document.get("error"):
            raise ValueError("not a completion")
        for choice in document.get("choices") or ():
            choice["delta"] = choice.get("message") or {}
            for index, call in enumerate(choice["delta"].get("tool_calls") or ()):
                call["index"] = index
        self.read_event(document)

    def read_event(self, event: Json) -> None:
        if event.get("model") or not self._head:
            self._head = event
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self._usage = usage
        if choices := event.get("choices"):
            choice = choices[0]
            if delta := choice.get("delta"):
                self._read_delta(delta)
            if choice.get("finish_reason") or choice.get("error"):
                self._read_ending(choice)
        elif event.get("object") == "error":
            self._give_up(read_error(event))
        if event.get("error"):
            self._give_up(read_error(event))

    def _read_ending(self, choice: Json) -> None:
        result = self.completion
        result.finish_reason = clean(string(choice.get("finish_reason"))) or result.finish_reason
        self._usage = choice.get("usage") or self._usage
        # OpenRouter calls a cut-off tool call finished, and tells the truth only here.
        native = str(choice.get("native_finish_reason")).lower()
        result.cut_short |= result.finish_reason in _LENGTH or native in _LENGTH
        if choice.get("error"):
            self._give_up(read_error(choice))

    def _read_delta(self, delta: Json) -> None:
        content = delta.get("content")
        if content and type(content) is str:
            self._add_text(content)
            if len(delta) == 1:
                return
        elif content:
            self._read_parts(content)
        for name in ("reasoning_content", "reasoning"):
            if thought := delta.get(name):
                self._reasoning_field = name
                self.reasoning.pieces.append(string(thought))
                break
        for detail in delta.get("reasoning_details") or ():
            self._details.append(detail)
            if not self._reasoning_field:
                self.reasoning.pieces.append(string(detail.get("text") or detail.get("summary")))
        if refusal := delta.get("refusal"):
            self._refusal.append(string(refusal))
        self._extra = delta.get("extra_content") or self._extra
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)

    def _read_parts(self, parts: list[Any]) -> None:
        for part in parts:
            if part.get("type") != "thinking":
                self._add_text(string(part.get("text")))
            elif isinstance(thinking := part.get("thinking") or "", str):
                self.reasoning.pieces.append(thinking)
            else:
                self.reasoning.pieces += [string(inner.get("text")) for inner in thinking]

    def _add_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        call_id, name = str(piece.get("id") or ""), string(function.get("name"))
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        # An index may be missing, or be 0 for every call; an id or a name may be repeated.
        index = piece.get("index")
        call = self._by_index.get(index)
        if index is None and call_id:
            call = next((known for known in self._calls if known.id == call_id), call)
        if call and call_id == call.id != "" and call.is_said_again(name, arguments):
            return
        if call is None or _starts_another(call, call_id, name, arguments, index is not None):
            self._calls.append(call := _Call())
        self._by_index[index] = call
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name
        if arguments.startswith("{") and call.arguments == ["{}"]:
            call.arguments.clear()  # A gateway's placeholder, sent before the real arguments.
        if arguments:
            call.arguments.append(arguments)
        call.extra = piece.get("extra_content") or call.extra

    def assemble(self) -> None:
        result = self.completion
        result.refusal = clean("".join(self._refusal)) or None
        result.model = clean(string(self._head.get("model"))) or None
        result.service_tier = string(self._head.get("service_tier")) or None
        if result.finish_reason in _FAILED:
            self._give_up(UnavailableError(f"it ended the reply with {result.finish_reason!r}"))
        if self._usage:
            read_usage(self._usage, result)
        for call in self._calls:
            cut_short = result.cut_short and call is self._calls[-1]
            parsed = tool_call(call.id, call.name, "".join(call.arguments), cut_short=cut_short)
            parsed.extra = call.extra
            result.tool_calls.append(parsed)

        thought = self.reasoning.whole()
        state = {"reasoning_details": _blocks(self._details), "extra_content": self._extra}
        fields: Json = {name: value for name, value in state.items() if value}
        if self._reasoning_field:
            fields[self._reasoning_field] = thought
        if fields:
            result.replay["fields"] = fields
        if any(call.extra for call in self._calls):
            result.replay["calls"] = [call.extra for call in self._calls]
        result.raw = self._as_document({"reasoning": thought} if thought and not fields else fields)

    def _as_document(self, reasoning: Json) -> Json:
        """The stream as the one document that it stands for."""
        result = self.completion
        message = {"role": "assistant", "content": self.text.whole(), **reasoning}
        if result.refusal:
            message["refusal"] = result.refusal
        if result.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "function": {"name": call.name, "arguments": call.raw_arguments}}
                | ({"extra_content": call.extra} if call.extra else {})
                for call in result.tool_calls
            ]
        choice = {"message": message, "finish_reason": result.finish_reason}
        return {**self._head, "choices": [choice], "usage": self._usage}


def _blocks(details: list[Json]) -> list[Json]:
    """OpenRouter streams a block of reasoning in pieces, and wants it back as one."""
    blocks: list[tuple[Json, str, list[str]]] = []
    for detail in details:
        last = blocks[-1][0] if blocks else {}
        key = _DETAIL_TEXT.get(detail.get("type", ""), "")
        same_block = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if key and same_block and not (last.get("signature") and detail.get(key)):
            last.update({name: value for name, value in detail.items() if value})
        else:
            blocks.append((dict(detail), key, []))
        if text := string(detail.get(key)):
            blocks[-1][2].append(text)
    return [block | {key: "".join(texts)} if texts else block for block, key, texts in blocks]


def _starts_another(call: _Call, call_id: str, name: str, arguments: str, indexed: bool) -> bool:
    if not name or not call.name:
        return False
    if call_id and call.id and call_id != call.id:
        return not indexed or name != call.name or call.is_whole()
    return (name != call.name or arguments.lstrip().startswith("{")) and call.is_whole()
