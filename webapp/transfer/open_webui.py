"""A chat from Open WebUI's export: its database row, or only that row's `chat`."""

import html
import json
import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from webapp.rendering.formats import pretty
from webapp.transfer.incoming import (
    FILES,
    MAX_MESSAGES,
    ONLY_A_FILE,
    SYSTEM,
    Chat,
    Keyword,
    Shape,
    Skipped,
    Text,
    Time,
)
from webapp.transfer.weaving import Node, Piece, weave

FAILED = "Replies that failed before any text was written."
# Older versions keep reasoning and tool calls in the reply's text, as HTML.
_OPENING = re.compile(r'<details type="(reasoning|tool_calls)"([^<>]*)>')
_SUMMARY = re.compile(r"\s*<summary>[^<]*</summary>")
_ATTRIBUTE = re.compile(r' (\w+)="([^"]*)"')


class _Part(Shape):
    type: Text = "text"
    text: Any = ""


class _Item(Shape):
    """Newer versions keep a reply as items of the Responses API."""

    type: Text
    content: list[_Part] = []
    summary: list[_Part] = []
    name: Text = ""
    call_id: Text = ""
    arguments: Any = ""
    code: Text = ""
    output: Any = None


class _Message(Shape):
    id: Text = ""
    parent: Text | None = Field(None, alias="parentId")
    role: Keyword = ""
    content: Text | list[_Part] = ""
    output: list[_Item] = []
    timestamp: Time | None = None
    model: Text | None = None
    files: list[Any] = []
    error: Any = None


class _History(Shape):
    messages: Annotated[dict[Text, _Message], Field(max_length=MAX_MESSAGES)] = {}
    current: Text | None = Field(None, alias="currentId")


class _Tag(Shape):
    name: Text


class _Chat(Shape):
    id: Text = ""
    title: Text = ""
    timestamp: Time | None = None
    history: _History = Field(default_factory=_History)
    messages: Annotated[list[Any], Field(max_length=MAX_MESSAGES)] = []  # The active branch again.
    tags: list[Text | _Tag] = []
    params: dict[str, Any] = {}


class _Meta(Shape):
    tags: list[Text] = []


class _Row(Shape):
    id: Text = ""
    title: Text = ""
    chat: _Chat
    created_at: Time | None = None
    updated_at: Time | None = None
    archived: bool = False
    pinned: bool = False
    meta: _Meta = Field(default_factory=_Meta)


def read(given: dict[str, Any], skipped: Skipped) -> Chat:
    row = _Row.model_validate(given if "chat" in given else {"chat": given})
    chat, started = row.chat, row.created_at or row.chat.timestamp
    nodes = [
        Node(key, message.parent, message.timestamp, message.model, list(_pieces(message, skipped)))
        for key, message in (chat.history.messages or _chained(chat.messages)).items()
    ]
    skipped[SYSTEM] += bool(chat.params.get("system"))
    messages, leaf = weave(nodes, chat.history.current, started, skipped)
    return Chat(
        id=row.id or chat.id,
        title=row.title or chat.title,
        created_at=started,
        updated_at=row.updated_at,
        pinned=row.pinned,
        archived=row.archived,
        tags=row.meta.tags or [tag if isinstance(tag, str) else tag.name for tag in chat.tags],
        leaf=leaf,
        messages=messages,
    )


def _chained(listed: list[Any]) -> dict[str, _Message]:
    messages = {str(n): _Message.model_validate(message) for n, message in enumerate(listed)}
    for n, message in enumerate(messages.values()):
        message.parent = str(n - 1)
    return messages


def _pieces(message: _Message, skipped: Skipped) -> Iterator[Piece]:
    text, files = message.content, len(message.files)
    if not isinstance(text, str):
        files = files or sum(not part.text for part in text)
        text = _joined(text)
    skipped[FILES] += files
    if message.role == "user":
        yield Piece("user", text or (ONLY_A_FILE if files else ""))
    elif message.role == "system":
        skipped[SYSTEM] += 1
    elif message.role != "assistant":
        skipped[f"Messages of an unknown kind ({message.role[:40] or 'no role'})."] += 1
    else:
        pieces = [piece for item in message.output for piece in _of_item(item, skipped)]
        written = list(_of_text(text))
        # Editing a reply may change only its text, so where there is text, it has the last word.
        said = [[p.text for p in some if p.kind == "assistant"] for some in (written, pieces)]
        if said[0] and " ".join(said[0]).split() != " ".join(said[1]).split():
            is_plain = all(piece.kind == "assistant" for piece in written)
            pieces = [p for p in pieces if is_plain and p.kind != "assistant"] + written
        skipped[FAILED] += bool(message.error and not (pieces or written))
        yield from pieces or written


def _of_item(item: _Item, skipped: Skipped) -> Iterator[Piece]:
    if item.type == "message":
        yield Piece("assistant", _joined(item.content))
    elif item.type == "reasoning":
        yield Piece("reasoning", _joined(item.summary or item.content))
    elif item.type == "function_call":
        yield Piece("call", _plain(item.arguments), item.name, item.call_id)
    elif item.type == "function_call_output":
        parts = item.output if isinstance(item.output, list) else [{"text": item.output}]
        yield Piece("result", _joined([_Part.model_validate(p) for p in parts]), "", item.call_id)
    elif item.type == "open_webui:code_interpreter":
        yield Piece("call", item.code, "code_interpreter", "code")
        yield Piece("result", _plain(item.output), "", "code")
    else:
        skipped[f"Parts of replies of an unknown kind ({item.type[:40]})."] += 1


def _of_text(text: str) -> Iterator[Piece]:
    at = 0
    while (opening := _OPENING.search(text, at)) and (
        end := text.find("</details>", opening.end())
    ) >= 0:
        if before := text[at : opening.start()].strip():
            yield Piece("assistant", before)
        body = html.unescape(_SUMMARY.sub("", text[opening.end() : end], count=1)).strip()
        if opening[1] == "reasoning":
            yield Piece("reasoning", re.sub(r"(?m)^> ?", "", body))
        else:
            given = {name: html.unescape(value) for name, value in _ATTRIBUTE.findall(opening[2])}
            yield Piece("call", _unquoted(given.get("arguments", "")), given.get("name", ""))
            yield Piece("result", _unquoted(given.get("result", body)))
        at = end + len("</details>")
    if rest := text[at:].strip() if at else text:
        yield Piece("assistant", rest)


def _unquoted(text: str) -> str:
    """Arguments and results are JSON, written once more as a JSON string."""
    try:
        return str(json.loads(text)) if text.startswith('"') else text
    except ValueError:
        return text


def _joined(parts: list[_Part]) -> str:
    return "".join(_plain(part.text) for part in parts)


def _plain(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else pretty(value)
