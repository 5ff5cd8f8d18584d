"""A conversation from ChatGPT's export: a `mapping` of nodes, each with a parent."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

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

HIDDEN = "Messages that ChatGPT itself does not show."
# Citations and widgets stand in the text between private-use characters.
_MARKER = re.compile("\ue200[^\ue200\ue201]*\ue201|[\ue200-\ue206]")


class _Author(Shape):
    role: Keyword
    name: Text = ""


class _Thought(Shape):
    summary: Text = ""
    content: Text = ""


class _Content(Shape):
    content_type: Text = "text"
    parts: list[Text | dict[str, Any] | None] = []
    thoughts: list[_Thought] = []
    text: Text = ""  # Code, its output, a quoted page or an error.
    result: Text = ""  # A page of search results.


class _Reference(Shape):
    matched_text: Text = ""
    alt: Text = ""  # The same as Markdown.


class _Metadata(Shape):
    is_visually_hidden_from_conversation: bool = False
    model_slug: Text | None = None
    attachments: list[Any] = []
    content_references: list[_Reference] = []


class _Message(Shape):
    author: _Author
    create_time: Time | None = None
    content: _Content = Field(default_factory=_Content)
    metadata: _Metadata = Field(default_factory=_Metadata)
    recipient: Text = "all"


class _Node(Shape):
    parent: Text | None = None
    message: _Message | None = None


class _Conversation(Shape):
    id: Text = ""
    conversation_id: Text = ""
    title: Text = ""
    create_time: Time | None = None
    update_time: Time | None = None
    current_node: Text | None = None
    is_archived: bool = False
    is_starred: bool = False
    mapping: Annotated[dict[Text, _Node], Field(max_length=MAX_MESSAGES)]


def read(given: object, skipped: Skipped) -> Chat:
    theirs = _Conversation.model_validate(given)
    nodes = []
    for key, entry in theirs.mapping.items():
        nodes.append(node := Node(key, entry.parent))
        if message := entry.message:
            node.time, node.model = message.create_time, message.metadata.model_slug
            node.pieces += _pieces(message, skipped)
    messages, leaf = weave(nodes, theirs.current_node, theirs.create_time, skipped)
    return Chat(
        id=theirs.conversation_id or theirs.id,
        title=theirs.title,
        created_at=theirs.create_time,
        updated_at=theirs.update_time,
        pinned=theirs.is_starred,
        archived=theirs.is_archived,
        leaf=leaf,
        messages=messages,
    )


def _pieces(message: _Message, skipped: Skipped) -> Iterator[Piece]:
    role, content, kind = message.author.role, message.content, message.content.content_type
    text, media = _text(message)
    if role == "system" or kind in ("user_editable_context", "model_editable_context"):
        skipped[SYSTEM] += bool(text.strip()) or kind == "user_editable_context"
    elif message.metadata.is_visually_hidden_from_conversation:
        skipped[HIDDEN] += bool(text.strip())
    elif kind == "thoughts":
        for thought in content.thoughts:
            yield Piece("reasoning", f"{thought.summary}\n{thought.content}")
    elif kind != "reasoning_recap":  # It says only how long the model thought.
        skipped[FILES] += (files := max(media, len(message.metadata.attachments)))
        text = text or (ONLY_A_FILE if files else "")
        if role == "tool":
            yield Piece("result", text, message.author.name)
        elif role == "assistant" and message.recipient != "all":
            yield Piece("call", text, message.recipient)
        elif role in ("user", "assistant") and text:
            fenced = f"````\n{text}\n````" if kind == "code" else text
            yield Piece("user" if role == "user" else "assistant", fenced)
        elif text or kind not in ("text", "multimodal_text", "code"):
            skipped[f"Messages of an unknown kind ({role[:40]}, {kind[:40]})."] += 1


def _text(message: _Message) -> tuple[str, int]:
    """Also how many of its parts are not text. What was said aloud comes with its words."""
    content = message.content
    parts = [part.get("text") if isinstance(part, dict) else part or "" for part in content.parts]
    texts = [part for part in parts if isinstance(part, str)]
    text = "\n\n".join(filter(None, [*texts, content.text, content.result]))
    if message.author.role != "user":
        links = {found.matched_text: found.alt for found in message.metadata.content_references}
        text = _MARKER.sub(lambda marker: links.get(marker[0], ""), text)
    return text, len(parts) - len(texts)
