"""Stores a request's messages as a context of its own. Images and files become attachments."""

import base64
from dataclasses import dataclass, field

from sqlalchemy import Connection

from webapp.agentlib import ChatAgent
from webapp.files.contents import Contents
from webapp.files.reading import FilesRefused, read_files
from webapp.providers.exchange import Json
from webapp.providers.text import clean
from webapp.runtime.queueing import MAX_MESSAGE
from webapp.storage import AgentContext, User
from webapp.storage.attachments import attach
from webapp.storage.contexts import title_from
from webapp.storage.database import database
from webapp.web.api.errors import ApiError, unsupported
from webapp.web.api.parameters import Message, Part

MAX_FILES_IN_ALL = 100


@dataclass(slots=True)
class _Said:
    row: Json
    param: str
    uploads: list[tuple[str, bytes]] = field(default_factory=list)
    files: list[Contents] = field(default_factory=list)


class Conversation:
    """The last message of the user is the question, and all else is its history."""

    def __init__(self, messages: list[Message]) -> None:
        said = [_read(message, f"messages[{n}]") for n, message in enumerate(messages)]
        _name_results([one.row for one in said])
        last = next((s for s in reversed(said) if s.row["role"] != "system"), None)
        if last is None or last.row["role"] != "user":
            message = "messages must end with a message from the user, for the agent to answer."
            raise ApiError(message, param="messages")
        if not (last.row["content"].strip() or last.uploads):
            raise ApiError(f"{last.param} is blank.", param=f"{last.param}.content")
        if sum(len(one.uploads) for one in said) > MAX_FILES_IN_ALL:
            message = f"A request can have {MAX_FILES_IN_ALL} images and files."
            raise ApiError(message, 413, param="messages")
        for one in (one for one in said if one.uploads):
            try:
                one.files = read_files(one.uploads)
            except FilesRefused as error:
                status = 413 if error.too_large else 400
                raise ApiError(f"{one.param}: {error}", status, param=one.param) from None
        self._history, self._last = [one for one in said if one is not last], last
        self.question: str = last.row["content"] if last.row["content"].strip() else ""

    def store(
        self, agent: type[ChatAgent], user: User, root: str
    ) -> tuple[AgentContext, list[Json]]:
        """Return the context, which holds the history, and the labels of the question's files."""
        title = title_from(self.question or ", ".join(file.name for file in self._last.files))
        columns = agent.chat_columns(user) | {"is_chat": False, "name": "api", "title": title}
        context = AgentContext(**columns)

        def write(connection: Connection) -> list[Json]:
            with database().session(connection) as session:
                session.add(context)
                session.flush()
            for one in self._history:
                one.row["files"] = attach(connection, context.id, one.files, root) or None
            if self._history:
                context.append(connection, [one.row for one in self._history])
            return attach(connection, context.id, self._last.files, root)

        return context, database().write(write, [id(context)])  # It only adds rows.


def _read(message: Message, param: str) -> _Said:
    role = "system" if message.role == "developer" else message.role
    said, content = _Said({"role": role}, param), message.content
    if isinstance(content, list):
        parts = (_part(part, said, f"{param}.content[{n}]") for n, part in enumerate(content))
        content = "\n\n".join(filter(None, parts))
    text = clean(content or message.refusal or "")
    if len(text) > MAX_MESSAGE:
        problem = f"{param} has {len(text):,} characters, and the limit is {MAX_MESSAGE:,}."
        raise ApiError(problem, 413, "string_above_max_length", param=f"{param}.content")
    # Few providers take a speaker's name as a field.
    named = message.name and role == "user" and text.strip()
    said.row["content"] = f"{message.name}: {text}" if named else text
    if role == "assistant" and message.tool_calls:
        said.row["tool_calls"] = [c.model_dump() | {"type": "function"} for c in message.tool_calls]
    if role == "tool":
        said.row["tool_call_id"] = message.tool_call_id
    return said


def _name_results(rows: list[Json]) -> None:
    """A result that answers no call could not be passed on to the model."""
    names: dict[str, str] = {}
    for index, row in enumerate(rows):
        if row["role"] != "tool":
            names = {call["id"]: call["function"]["name"] for call in row.get("tool_calls", ())}
        elif row["tool_call_id"] in names:
            row["tool_name"] = names[row["tool_call_id"]]
        else:
            param = f"messages[{index}].tool_call_id"
            raise ApiError(f"{param} is not the id of a call just before it.", param=param)


def _part(part: Part, said: _Said, param: str) -> str:
    if (value := getattr(part, part.type)) is None:
        raise ApiError(f"{param} needs its {part.type}.", param=f"{param}.{part.type}")
    if isinstance(value, str):
        return value
    if said.row["role"] != "user":
        raise unsupported(param, "only a message from the user can hold an image or a file")
    if part.type == "file":
        said.uploads.append((value.filename or "file", _decoded(value.file_data, f"{param}.file")))
    elif value.url.startswith("data:"):
        said.uploads.append(("image", _decoded(value.url, f"{param}.image_url.url")))
    else:
        raise unsupported(f"{param}.image_url.url", "no address is fetched, so send a data URL")
    return ""


def _decoded(data: str, param: str) -> bytes:
    try:
        return base64.b64decode("".join(data.rpartition("base64,")[2].split()), validate=True)
    except ValueError:
        raise ApiError(f"{param} is not base64.", param=param) from None
