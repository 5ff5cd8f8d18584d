"""Turns any history into one that a provider accepts, without changing what is stored."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence

import orjson

from webapp.providers.exchange import Json, Message
from webapp.providers.presets import Dialect

CANCELLED = '{"error": "Cancelled: the turn ended before this call finished."}'
OUTCOME_UNKNOWN = (
    '{"error": "The server stopped during this call, which may or may not have taken effect. '
    'If repeating it could do harm, check first or ask the user."}'
)
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_GO_ON = {"role": "user", "content": "(Go on.)"}
_NO_REPLY = {"role": "assistant", "content": "(No reply was given.)"}


def valid_history(messages: Sequence[Json], dialect: Dialect) -> list[Json]:
    """Pair each call with one result, drop empty messages, and keep only our own `replay`."""
    valid: list[Json] = []
    used_ids: set[str] = set()
    for index, message in enumerate(messages):
        if (role := _ROLES.get(message["role"])) is None:
            continue  # A result is taken along with its call, or not at all.
        replay = getattr(message, "replay", None)
        if replay and replay.get("origin") != dialect.origin:
            replay = None
        if message.get("tool_calls"):
            valid += _exchange(message, _results(messages, index + 1), replay, dialect, used_ids)
        elif (content := message.get("content")) and not _is_blank(content):
            plain: Json = {"role": role, "content": content}
            valid.append(_with_replay(plain, replay) if replay else plain)
    if all(message["role"] == "system" for message in valid):
        valid.append(_GO_ON)
    return list(_alternating(valid)) if dialect.preset.alternates else valid


def _is_blank(content: object) -> bool:
    return isinstance(content, str) and content.isspace()


def _with_replay(fields: Json, replay: Json | None) -> Message:
    message = Message(fields)
    message.replay = replay
    return message


def _results(messages: Sequence[Json], start: int) -> list[Json]:
    end = start
    while end < len(messages) and messages[end]["role"] == "tool":
        end += 1
    return list(messages[start:end])


def _exchange(
    message: Json, results: list[Json], replay: Json | None, dialect: Dialect, used_ids: set[str]
) -> list[Json]:
    calls, answers = [], []
    # A provider gets back even an unusual id of its own: a signature or a template may rely on it.
    own_ids = (replay or {}).get("ids", ())
    for call in message["tool_calls"]:
        given = call.get("id") or ""
        call_id = given
        while call_id in used_ids or not (
            dialect.preset.call_id.fullmatch(call_id) or call_id in own_ids
        ):
            call_id = hashlib.sha256(f"{call_id}{len(used_ids)}".encode()).hexdigest()[:9]
        used_ids.add(call_id)
        function = call["function"]
        name = _NOT_IN_A_NAME.sub("_", function.get("name") or "unnamed")[:64]
        arguments = _object_text(function.get("arguments"))
        calls.append(
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        )
        found = next(
            (n for n, r in enumerate(results) if (r.get("tool_call_id") or given) == given), None
        )
        content = CANCELLED if found is None else results.pop(found).get("content") or "(empty)"
        answers.append({"role": "tool", "tool_call_id": call_id, "content": content})
    text = message.get("content")
    fields = {"role": "assistant", "content": text if text and not _is_blank(text) else None}
    return [_with_replay({**fields, "tool_calls": calls}, replay), *answers]


def _object_text(arguments: object) -> str:
    if isinstance(arguments, dict):
        return json.dumps(arguments)
    try:
        if isinstance(arguments, str) and isinstance(orjson.loads(arguments), dict):
            return arguments
    except orjson.JSONDecodeError:
        pass
    return "{}"


def _alternating(messages: list[Json]) -> Iterator[Json]:
    if rules := [_text(m["content"]) for m in messages if m["role"] == "system"]:
        yield {"role": "system", "content": "\n\n".join(rules)}
    previous = None
    for message in messages:
        if (role := message["role"]) == "system":
            continue
        if role == "user" and previous in ("user", "tool"):
            yield _NO_REPLY
        elif role == "assistant" and previous in (None, "assistant"):
            yield _GO_ON
        previous = role
        yield message
    if previous == "assistant":
        yield _GO_ON


def _text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
