"""What was said, in the conventions' message format. It is sent only when asked for."""

from typing import Any

from sqlalchemy import Connection

from webapp.agentlib.attached import with_file_names
from webapp.agentlib.requests import clip_text, clipped, resolve
from webapp.providers.exchange import Json
from webapp.providers.text import dump_json
from webapp.storage import GenerationBase
from webapp.storage.blobs import read_blob

MAX_CHARACTERS = 32_000  # Of each message. Cutting the attribute instead would break its JSON.
MAX_MESSAGES = 200  # The newest.


def _json(value: object) -> str:
    return dump_json(value).decode()


def _text(text: str | None) -> list[Json]:
    return [{"type": "text", "content": clip_text(text, MAX_CHARACTERS)}] if text else []


def _call(call: Json) -> Json:
    function = call.get("function", call)
    arguments = clip_text(str(function["arguments"]), MAX_CHARACTERS)
    return {"type": "tool_call", "id": call["id"], "name": function["name"], "arguments": arguments}


def _message(message: Json) -> Json:
    text = message.get("content") or ""
    if not isinstance(text, str):
        text = "\n".join(part.get("text", "[an image]") for part in text)
    if message["role"] == "tool":
        result = {"id": message.get("tool_call_id"), "response": clip_text(text, MAX_CHARACTERS)}
        return {"role": "tool", "parts": [{"type": "tool_call_response", **result}]}
    calls = map(_call, message.get("tool_calls") or ())
    return {"role": message["role"], "parts": [*_text(text), *calls]}


def _reply(text: str | None, calls: list[Json] | None, reason: str | None) -> str:
    message = _message({"role": "assistant", "content": text, "tool_calls": calls})
    return _json([message | {"finish_reason": reason or "error"}])


def of_run(run: Any) -> Json:
    reason = "stop" if run.status == "complete" else None
    return {
        "gen_ai.input.messages": _json([{"role": "user", "parts": _text(run.input_prompt)}]),
        "gen_ai.output.messages": _reply(run.output, None, reason),
    }


def of_generation(connection: Connection, row: Any, model: type[GenerationBase]) -> Json:
    stored = row.request
    sent = with_file_names(resolve(connection, stored["messages"], model), stored)
    messages = clipped(sent, stored["clip"])[-MAX_MESSAGES:]
    return {
        "gen_ai.system_instructions": _json(_text(read_blob(connection, stored["instructions"]))),
        "gen_ai.input.messages": _json(list(map(_message, messages))),
        "gen_ai.output.messages": _reply(row.content, row.tool_calls, row.finish_reason),
    }


def of_call(step: Any) -> Json:
    arguments = step.detail and clip_text(step.detail, MAX_CHARACTERS)
    return {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": step.outcome}
