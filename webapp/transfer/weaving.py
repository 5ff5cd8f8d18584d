"""Makes another product's tree of messages into ours, with each tool call beside its result."""

import heapq
import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

from webapp.providers.text import checksum, clean_all, dump_json
from webapp.transfer.incoming import TANGLED, Message, Skipped

_NO_RESULT = "(The export holds no result.)"


@dataclass(frozen=True, slots=True)
class Piece:
    kind: Literal["user", "assistant", "reasoning", "call", "result"]
    text: str
    tool: str = ""
    call_id: str | None = None  # Without one, a result answers the oldest open call.


@dataclass(slots=True)
class Node:
    """One of their messages. It may make several of ours, or none."""

    key: str
    parent: str | None
    time: datetime | None = None
    model: str | None = None
    pieces: list[Piece] = field(default_factory=list)


@dataclass(slots=True)
class _Place:
    """Where a branch has got to, and what still waits for a message to carry it."""

    time: datetime | None
    last: str | None = None
    reasoning: str = ""
    calls: tuple[Piece, ...] = ()


def weave(
    nodes: list[Node], current: str | None, start: datetime | None, skipped: Skipped
) -> tuple[list[Message], str | None]:
    """The messages, oldest first but never before their parent, and the active leaf."""
    keys = {node.key for node in nodes}
    children: defaultdict[str | None, list[int]] = defaultdict(list)
    for index, node in enumerate(nodes):
        children[node.parent if node.parent in keys else None].append(index)
    loom, ends = _Loom(), {}
    ready: list[tuple[float, int, _Place]] = []

    def offer(parent: str | None, place: _Place) -> None:
        for index in children[parent]:
            time = nodes[index].time or place.time
            entry = (time.timestamp() if time else 0, index, replace(place, time=time))
            heapq.heappush(ready, entry)

    offer(None, _Place(start))
    while ready:
        _, index, place = heapq.heappop(ready)
        node = nodes[index]
        for piece in node.pieces:
            loom.add(node, place, piece)
        if len(children[node.key]) != 1 and (place.calls or not children[node.key]):
            loom.close(node, place)
        ends[node.key] = place.last
        offer(node.key, place)
    skipped[TANGLED] += len(nodes) - len(ends)
    return loom.messages, ends.get(current or "")


class _Loom:
    def __init__(self) -> None:
        self.messages: list[Message] = []

    def add(self, node: Node, place: _Place, piece: Piece) -> None:
        if piece.kind == "call":
            place.calls += (piece,)
            if len(place.calls) > 100:
                self._close_calls(node, place)
        elif piece.kind == "result":
            asked = next((c for c in place.calls if piece.call_id in (None, c.call_id)), None)
            place.calls = tuple(call for call in place.calls if call is not asked)
            if asked or piece.text.strip():
                self._exchange(node, place, asked or Piece("call", "", piece.tool), piece.text)
        elif piece.kind == "user":
            self.close(node, place)
            self._append(node, place, role="user", content=piece.text)
        elif piece.text.strip():
            self._close_calls(node, place)
            if piece.kind == "reasoning":
                place.reasoning = f"{place.reasoning}\n\n{piece.text.strip()}".lstrip()
            else:
                self._reply(node, place, content=piece.text)

    def close(self, node: Node, place: _Place) -> None:
        self._close_calls(node, place)
        if place.reasoning:
            self._reply(node, place)

    def _close_calls(self, node: Node, place: _Place) -> None:
        for call in place.calls:
            self._exchange(node, place, call, "")
        place.calls = ()

    def _exchange(self, node: Node, place: _Place, call: Piece, result: str) -> None:
        name, arguments = call.tool or "tool", _arguments(call.text)
        call_id = f"call_{checksum([node.key, name, call.text, call.call_id])[:20]}"
        function = {"name": name, "arguments": dump_json(arguments).decode()}
        self._reply(node, place, tool_calls=[{"id": call_id, "function": function}])
        tool = {"tool_call_id": call_id, "tool_name": name, "tool_arguments": arguments}
        self._append(node, place, role="tool", content=result or _NO_RESULT, **tool)

    def _reply(self, node: Node, place: _Place, **fields: Any) -> None:
        reasoning, place.reasoning = place.reasoning or None, ""
        self._append(node, place, role="assistant", model=node.model, reasoning=reasoning, **fields)

    def _append(self, node: Node, place: _Place, **fields: Any) -> None:
        parent, place.last = place.last, str(len(self.messages))
        self.messages.append(Message(id=place.last, parent=parent, created_at=place.time, **fields))


def _arguments(text: str) -> dict[str, Any]:
    """A provider takes only an object, and some tools were sent plain code."""
    try:
        value = clean_all(json.loads(text or "{}", parse_constant=str))
    except ValueError, RecursionError:
        value = None
    return value if isinstance(value, dict) else {"input": text}
