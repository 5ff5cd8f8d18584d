"""All that a turn was given, in a form that needs no chat. It is also a case's form in a file."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from webapp.providers.exchange import Json
from webapp.providers.text import dump_json, is_shallow

_MOST_BRACKETS = 30  # Which also keeps it within the depth that a file may have.


def _as_text(value: object) -> object:
    """Only a whole number is sure to read as it was typed: 1.50 would become 1.5."""
    return str(value) if type(value) is int else value


Text = Annotated[str, BeforeValidator(_as_text)]
Image = Annotated[str, Field(pattern=r"^data:image/")]  # A provider would fetch any other URL.


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, populate_by_name=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, data: object) -> object:
        """A key with nothing after it is as good as left out."""
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data

    def stored(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude_none=True)


class ToolResult(Part):
    tool: Text
    arguments: Json = {}
    result: Any = ""  # Text, or data that the model reads as JSON.

    @classmethod
    def of(cls, tool: str, arguments: Json, text: str) -> Self:
        """As data, if it is small enough to edit and gives back the very same text."""
        try:
            data = json.loads(text) if text.count("{") + text.count("[") <= _MOST_BRACKETS else None
        except ValueError:
            data = None
        exact = isinstance(data, dict | list) and _as_json(data) == text
        return cls(tool=tool, arguments=arguments, result=data if exact else text)

    @property
    def text(self) -> str:
        return self.result if isinstance(self.result, str) else _as_json(self.result)


def _as_json(value: object) -> str:
    return dump_json(value).decode()


class Earlier(Part):
    """One message of a history."""

    user: Text | None = None
    assistant: Text | None = None
    system: Text | None = None
    images: list[Image] = []
    calls: list[ToolResult] = []

    @model_validator(mode="after")
    def _one_speaker(self) -> Self:
        if sum(text is not None for text in (self.user, self.assistant, self.system)) != 1:
            raise ValueError("A message has one of user, assistant or system. Begin each with `-`.")
        if (self.calls and self.role != "assistant") or (self.images and self.role != "user"):
            raise ValueError("Only the assistant has calls, and only the user has images.")
        return self

    @property
    def role(self) -> Literal["user", "assistant", "system"]:
        if self.user is not None:
            return "user"
        return "system" if self.assistant is None else "assistant"

    @property
    def text(self) -> str:
        return self.user or self.assistant or self.system or ""


class Recording(Part):
    history: list[Earlier] = []
    question: Text
    images: list[Image] = []
    long_files: bool = False  # The tools that search a chat's files were on offer.
    tool_results: list[ToolResult] = []
    reply: Text = ""  # What was answered at the time. It is shown, and never sent.

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not (self.question.strip() or self.images):
            raise ValueError("A case needs a question.")
        return self

    def messages(self) -> list[Json]:
        """The history and the question, for a provider."""
        ids = (f"call{number:05}" for number in itertools.count(1))
        said = [*self.history, Earlier(user=self.question, images=self.images)]
        return [message for earlier in said for message in _messages(earlier, ids)]


def _messages(earlier: Earlier, ids: Iterator[str]) -> Iterator[Json]:
    message: Json = {"role": earlier.role, "content": earlier.text}
    if earlier.images:
        parts: list[Json] = [{"type": "image_url", "image_url": {"url": u}} for u in earlier.images]
        message["content"] = [*parts, {"type": "text", "text": earlier.text or " "}]
    calls = [(next(ids), call) for call in earlier.calls]
    if calls:
        message["tool_calls"] = [
            {
                "id": call_id,
                "type": "function",
                "function": {"name": call.tool, "arguments": _as_json(call.arguments)},
            }
            for call_id, call in calls
        ]
    yield message
    yield from ({"role": "tool", "tool_call_id": n, "content": call.text} for n, call in calls)


def parsed_arguments(written: object) -> Json | None:
    """`None` if they were cut off, or are no object."""
    try:
        value = (
            written if isinstance(written, dict) else json.loads(str(written or "").strip() or "{}")
        )
    except ValueError, RecursionError:
        return None
    return value if isinstance(value, dict) and is_shallow(value) else None


def history_from(messages: Sequence[Json]) -> list[Earlier]:
    history = []
    for index, message in enumerate(messages):
        if (role := message["role"]) == "tool":
            continue
        content = message.get("content") or ""
        parts: list[Json] = [{"text": content}] if isinstance(content, str) else content
        urls = [part["image_url"]["url"] for part in parts if "image_url" in part]
        following = (messages[n] for n in range(index + 1, len(messages)))
        answers = itertools.takewhile(lambda m: m["role"] == "tool", following)
        results = {answer.get("tool_call_id"): answer.get("content") or "" for answer in answers}
        fields = {
            "system" if role == "developer" else role: "\n\n".join(
                part["text"] for part in parts if "text" in part
            ),
            "images": [url for url in urls if url.startswith("data:image/")],
            "calls": [
                ToolResult.of(
                    call["function"]["name"],
                    parsed_arguments(call["function"].get("arguments")) or {},
                    str(results.get(call.get("id"), "")),
                )
                for call in message.get("tool_calls") or ()
            ],
        }
        history.append(Earlier.model_validate(fields))
    return history


def same(one: Any, other: Any) -> bool:
    """Equal as JSON, in which 1 is 1.0 but is not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other, strict=True))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def with_defaults(arguments: Json, schema: Json | None) -> Json:
    """As the tool would get them: to leave one out, or write null, is to give its default."""
    properties = (schema or {}).get("parameters", {}).get("properties", {})
    defaults = {n: p.get("default") for n, p in properties.items() if isinstance(p, dict)}
    given = (*defaults.items(), *arguments.items())
    return {name: value for name, value in given if value is not None}
