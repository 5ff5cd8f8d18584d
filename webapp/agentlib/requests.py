"""Stores a request as references to what is stored already, and rebuilds it exactly."""

from collections.abc import Sequence
from dataclasses import asdict

from sqlalchemy import Connection, select

from webapp.agentlib.attached import Allowance, Expander, WithFiles, files_of
from webapp.providers.bodies import request_body
from webapp.providers.catalog import preset_named
from webapp.providers.exchange import Json, Message, Options, Request
from webapp.providers.presets import Dialect
from webapp.providers.redaction import without_reasoning
from webapp.storage import Base, GenerationBase
from webapp.storage.blobs import read_blob
from webapp.storage.database import database
from webapp.storage.messages import StoredMessage, read_branch

_CUT = "\n[... {:,} characters left out to fit the model's context window ...]\n"


def clipped(messages: Sequence[Json], limit: int | None) -> Sequence[Json]:
    """With the middle cut out of each text over `limit` characters, except the last question."""
    if limit is None:
        return messages
    question = next((m for m in reversed(messages) if m["role"] == "user"), None)
    return [m if m is question or m["role"] == "system" else _clip(m, limit) for m in messages]


def clip_text(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    tail = limit // 4
    return text[: limit - tail] + _CUT.format(len(text) - limit) + text[len(text) - tail :]


def _clip(message: Json, limit: int) -> Json:
    content = message.get("content")
    if not isinstance(content, str) or len(content) <= limit:
        return message
    shorter = Message(message, content=clip_text(content, limit))
    replay = getattr(message, "replay", None)
    shorter.replay = replay and {k: v for k, v in replay.items() if k != "items"}  # Has the text.
    return shorter


def references(messages: Sequence[Json], *, redact: bool) -> list[Json]:
    """A stretch of a branch becomes its two ends. A message with no row is kept whole."""
    found: list[Json] = []
    stretch: Json = {}
    for sent in messages:
        message = sent.plain if isinstance(sent, WithFiles) else sent
        if not (isinstance(message, StoredMessage) and message.is_as_stored):
            replay = getattr(message, "replay", None)
            found.append(
                {"message": message, "replay": without_reasoning(replay) if redact else replay}
            )
            if files := files_of(message):
                found[-1]["files"] = files
            stretch = {}
        elif stretch and (stretch["to"], stretch["table"]) == (message.parent_id, message.table):
            stretch["to"] = message.id
        else:
            found.append(stretch := {"table": message.table, "from": message.id, "to": message.id})
    return found


def resolve(
    connection: Connection, refs: list[Json], generations: type[GenerationBase]
) -> list[StoredMessage]:
    messages: list[StoredMessage] = []
    while refs and "request" in refs[0]:  # It begins with all that an earlier call sent.
        earlier = select(generations.request).filter_by(id=refs[0]["request"])
        refs = [*connection.execute(earlier).scalar_one()["messages"], *refs[1:]]
    for ref in refs:
        if "table" in ref:
            table = Base.metadata.tables[ref["table"]]
            messages += read_branch(connection, table, ref["to"], ref["from"])
        else:
            messages.append(message := StoredMessage(ref["message"]))
            message.replay, message.files = ref["replay"], ref.get("files")
    return messages


def describe_request(dialect: Dialect, options: Options, **parts: object) -> Json:
    chosen = {name: value for name, value in asdict(options).items() if value not in (None, ())}
    return {"api": dialect.api, "origin": dialect.origin, "options": chosen, **parts}


def request_as_sent(generation: GenerationBase, *, file_names_only: bool = False) -> Json:
    """The body that the provider received. Redacted reasoning comes back empty.

    `file_names_only` leaves out what attached files hold, for a reader who does not own them.
    """
    stored = generation.request
    with database().snapshot() as connection:
        messages: Sequence[Json] = resolve(connection, stored["messages"], type(generation))
        instructions, tools = (read_blob(connection, stored[k]) for k in ("instructions", "tools"))
    if files := stored.get("files"):
        messages = Expander(names_only=file_names_only).expand(messages, Allowance(**files))
    options = Options(**stored["options"])
    request = Request(clipped(messages, stored["clip"]), instructions, tools, options)
    preset = preset_named(generation.provider)
    return request_body(request, Dialect(preset, stored["api"], generation.model, stored["origin"]))
