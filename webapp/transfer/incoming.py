"""A chat on its way in. Our own JSON is read as this, and other products' is made into it."""

from collections import Counter
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from webapp.providers.text import clean

MAX_MESSAGES = 200_000
MAX_DEPTH = 100


def _in_utc(time: datetime) -> datetime:
    if not 1900 < time.year < 9000:
        raise ValueError("this is not a likely date")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def _shallow(value: dict[str, Any]) -> dict[str, Any]:
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        inside = (v.values() if isinstance(v, dict) else v for v in level)
        if not (level := [v for some in inside for v in some if isinstance(v, dict | list)]):
            return value
    raise ValueError(f"this is nested more than {MAX_DEPTH} levels deep")


def _as_text(value: object) -> object:
    return clean(value) if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(_as_text)]
Keyword = Annotated[Text, AfterValidator(lambda word: word.strip().lower())]
Time = Annotated[datetime, AfterValidator(_in_utc)]  # Also from seconds or milliseconds.
Arguments = Annotated[dict[Text, Any], AfterValidator(_shallow)]


class Shape(BaseModel):
    """Unknown keys are ignored, and `null` means the same as a missing key."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if value is not None}
        return given


class Function(Shape):
    name: Text
    arguments: Text = "{}"


class ToolCall(Shape):
    id: Text
    type: Literal["function"] = "function"
    function: Function


class ProgressLine(Shape):
    text: Text
    nested: bool = False


class Details(Shape):
    description: Text | None = None
    cached: bool | None = None
    progress: list[ProgressLine] | None = None
    raw_arguments: Text | None = None
    error: Text | None = None


class File(Shape):
    number: int
    name: Text
    path: Text | None = None  # In the archive.


class Message(Shape):
    id: Text
    parent: Text | None = None
    created_at: Time | None = None
    role: Keyword
    status: Keyword = "done"
    content: Text = ""
    model: Text | None = None
    reasoning: Text | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: Text | None = None
    tool_name: Text | None = None
    tool_arguments: Arguments | None = None
    duration_ms: Annotated[int, Field(ge=0, lt=2**53)] | None = None
    details: Details | None = None
    files: list[File] | None = None


class Chat(Shape):
    id: Text = ""
    title: Text = ""
    agent: Text | None = None
    created_at: Time | None = None
    updated_at: Time | None = None
    pinned: bool = False
    archived: bool = False
    tags: list[Text] = []
    leaf: Text | None = None
    messages: Annotated[list[Message], Field(max_length=MAX_MESSAGES)]  # Parents come first.


Skipped = Counter[str]  # What was left out of one chat, by reason.
SYSTEM = "System prompts and custom instructions: an agent here has its own."
FILES = "Images, audio and attached files: only text is taken from other products."
ONLY_A_FILE = "(A file that was not imported.)"  # Stands for a message that has no text.
TANGLED = "Messages whose parents form a loop."
