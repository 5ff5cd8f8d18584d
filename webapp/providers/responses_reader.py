"""Reads the Responses API."""

from collections.abc import Sequence

from webapp.providers.errors import read_error
from webapp.providers.exchange import Json
from webapp.providers.reader import Reader
from webapp.providers.text import clean
from webapp.providers.values import read_usage, string, tool_call

_REASONING_DELTAS = {"response.reasoning_summary_text.delta", "response.reasoning_text.delta"}
_ENDINGS = {"response.completed", "response.incomplete", "response.failed"}
# A response repeats these parts of the request, which is stored already.
_ECHOED = {"instructions", "tools"}


class ResponsesReader(Reader):
    def __init__(self, stops: Sequence[str] = ()) -> None:
        super().__init__(stops)
        self._response: Json = {}
        self._items: dict[object, Json] = {}
        self._finished: set[object] = set()
        self._streamed: set[object] = set()
        self._arguments: dict[object, list[str]] = {}

    def read_document(self, document: Json) -> None:
        if "output" not in document and not document.get("error"):
            raise ValueError("not a response")
        self._end(document)

    def read_event(self, event: Json) -> None:
        kind, index = event.get("type"), event.get("output_index")
        if index is None:  # Gateways leave it out.
            index = event.get("item_id") or (event.get("item") or {}).get("id")
        if kind == "response.output_text.delta":
            self._streamed.add(index)
            self._add_text(string(event["delta"]))
        elif kind in _REASONING_DELTAS:
            self._streamed.add(index)
            self.reasoning.pieces.append(string(event["delta"]))
        elif kind == "response.function_call_arguments.delta":
            self._arguments.setdefault(index, []).append(string(event["delta"]))
        elif kind == "response.output_item.added":
            self._items[index] = event["item"]
        elif kind == "response.output_item.done":
            self._finish_item(index, event["item"])
        elif kind in _ENDINGS:
            self._end(event["response"])
        elif kind == "error" or event.get("error"):
            self.completion.error = read_error(event)  # `response.failed` may follow, with usage.
        elif kind == "response.created":
            self._response = event["response"]

    def _finish_item(self, index: object, item: Json) -> None:
        self._items[index] = item
        self._finished.add(index)
        for part in [*(item.get("summary") or ()), *(item.get("content") or ())]:
            text = string(part.get("text"))
            if part.get("type") == "refusal":
                self.completion.refusal = clean(string(part.get("refusal")))
            elif index in self._streamed or None in self._streamed:
                continue
            elif item.get("type") == "reasoning":
                self.reasoning.pieces.append(text)
            elif item.get("type") == "message":
                self._add_text(text)

    def _end(self, response: Json) -> None:
        self._response = response
        # The last event's encrypted reasoning differs from each item's own, which is the valid one.
        # It may also leave items out, so an id says more than a position.
        places = {place: place for place in self._streamed}
        places |= {item["id"]: place for place, item in self._items.items() if item.get("id")}
        for position, item in enumerate(response.get("output") or ()):
            index = places.get(item["id"], position) if item.get("id") else position
            if index not in self._finished:
                self._finish_item(index, item)
        result = self.completion
        reason = (response.get("incomplete_details") or {}).get("reason")
        result.finish_reason = clean(string(reason or response.get("status"))) or None
        result.cut_short = reason == "max_output_tokens"
        if response.get("error") or response.get("status") == "failed":
            self._give_up(read_error(response.get("error") or {"code": "server_error"}))
        self.done = True

    def assemble(self) -> None:
        result = self.completion
        result.model = clean(string(self._response.get("model"))) or None
        result.service_tier = string(self._response.get("service_tier")) or None
        if usage := self._response.get("usage"):
            read_usage(usage, result)
        for index, item in self._items.items():
            if item.get("type") == "function_call":
                raw = string(item.get("arguments")) or "".join(self._arguments.get(index, ()))
                whole = index in self._finished and item.get("status") != "incomplete"
                whole &= not (result.cut_short and index == next(reversed(self._items)))
                call_id, name = string(item.get("call_id")), string(item.get("name"))
                result.tool_calls.append(tool_call(call_id, name, raw, cut_short=not whole))
        items = list(self._items.values())
        if items and self._finished >= self._items.keys():
            result.replay["items"] = items
        kept = {name: value for name, value in self._response.items() if name not in _ECHOED}
        result.raw = {**kept, "output": items}
